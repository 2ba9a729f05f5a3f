"""A linear head trained with symmetric InfoNCE and a learned temperature."""

import math

import numpy as np
import torch
from torch.nn.functional import normalize

from probes.device import Device

BATCH = 1024
MAX_STEPS = 3000
_CHECK_EVERY, _PATIENCE = 10, 6
_PROGRESS = 0.005  # the share by which the held-out loss must fall to count
START_TEMPERATURE, _LOWEST_TEMPERATURE = 0.07, 0.01


def infonce_loss(
    outputs: torch.Tensor, targets: torch.Tensor, sentences: torch.Tensor, log_scale: torch.Tensor
) -> torch.Tensor:
    """The mean of both directions. Another trial of the same sentence is not a negative."""
    logits = (
        normalize(outputs) @ normalize(targets).T * log_scale.clamp(max=-math.log(_LOWEST_TEMPERATURE)).exp()
    )
    repeats = (sentences[:, None] == sentences).fill_diagonal_(False)
    logits = logits.masked_fill(repeats, -torch.inf)
    return -(logits.log_softmax(0).diagonal() + logits.log_softmax(1).diagonal()).mean() / 2


def train_head(
    inputs: np.ndarray,
    targets: np.ndarray,
    sentences: np.ndarray,
    held: np.ndarray,
    start: np.ndarray,
    seed: int,
    device: Device,
) -> tuple[np.ndarray, float]:
    """Improve the weights `start` (p + 1, q; the last row is the intercept) with Adam.

    Returns the weights and the temperature that had the least loss on the `held` trials.
    """
    where = device.torch_name
    x = torch.tensor(np.column_stack([inputs, np.ones(len(inputs))]), dtype=torch.float32, device=where)
    y, ids = torch.tensor(targets, dtype=torch.float32, device=where), torch.tensor(sentences, device=where)
    # Cosines ignore the size of the weights, so set it to suit one learning rate.
    weights = torch.tensor(
        start / (np.sqrt(np.mean(start**2)) or 1), dtype=torch.float32, device=where, requires_grad=True
    )
    log_scale = torch.tensor(-math.log(START_TEMPERATURE), device=where, requires_grad=True)
    optimiser = torch.optim.Adam([weights, log_scale], lr=0.02)
    random = np.random.default_rng(seed)
    fitted, checked = np.flatnonzero(~held), random.permutation(np.flatnonzero(held))

    def loss(trials: np.ndarray) -> torch.Tensor:
        return infonce_loss(x[trials] @ weights, y[trials], ids[trials], log_scale)

    least, waited, best = math.inf, 0, (start, START_TEMPERATURE)
    for step in range(MAX_STEPS):
        if step % _CHECK_EVERY == 0:
            with torch.no_grad():
                current = sum(
                    float(loss(part)) for part in np.array_split(checked, math.ceil(len(checked) / BATCH))
                )
            waited += 1
            if current < least * (1 - _PROGRESS):
                temperature = max(math.exp(-log_scale.item()), _LOWEST_TEMPERATURE)
                least, waited, best = current, 0, (weights.numpy(force=True).astype(float), temperature)
            if waited == _PATIENCE:
                break
        optimiser.zero_grad()
        with torch.enable_grad():
            loss(random.permutation(fitted)[:BATCH]).backward()
        optimiser.step()
    return best
