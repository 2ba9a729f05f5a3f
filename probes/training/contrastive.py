"""Aligning a user's encoder to fixed sentence targets, with symmetric InfoNCE and a learned temperature."""

import copy
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch.utils.checkpoint import checkpoint

from actstore.corpus.base import Utterance
from actstore.corpus.reading import Corpus, read_corpus
from actstore.errors import InputError, UtteranceError
from actstore.labels import row_label
from actstore.models.custom import Module
from actstore.models.plain import OUTPUT, watching_submodules
from actstore.models.survey import survey
from actstore.work import progress
from probes.device import Device
from probes.infonce import BATCH, START_TEMPERATURE, infonce_loss
from probes.retrieval import sentences_of, target_vectors
from probes.sample import draw_sample
from probes.split import Split
from probes.variables import Numbers

log = logging.getLogger("actstore")


@dataclass(frozen=True)
class Aligned:
    encoder: Module  # as it was after the epoch with the least validation loss
    training: list[str]  # utterances, with those that validated
    test: list[str]
    losses: pd.DataFrame  # by epoch

    def split(self, dataset: xr.Dataset) -> Split:
        """For probes on a dataset of the encoder: they test only on utterances that it never saw."""
        present = set(row_label(dataset, "utterance").columns)
        training, test = (sorted(present.intersection(side)) for side in (self.training, self.test))
        return Split(train_on={"utterance": training}, test_on={"utterance": test})


def align_encoder(
    encoder: Module,
    corpus: Any,
    targets: xr.Dataset,
    *,
    target_layer: int | str | None = None,
    split: Split | None = None,
    epochs: int = 30,
    batch_size: int = BATCH,
    learning_rate: float = 1e-3,
    device: str = "cpu",
) -> Aligned:
    """Train a copy of the encoder, and a linear head on its mean output, to pick each utterance's target.

    targets: a dataset of the same utterances, whose `target_layer` (by default the middle one) is averaged.

    Every utterance runs through the encoder alone, so its length can leak through no padding. The
    split's first fold validates, and its test side is never read.
    """
    if not isinstance(encoder, Module) or epochs < 1 or batch_size < 2:
        raise InputError("Give an actstore.Module, at least one epoch, and batches of at least two.")
    split, where = split or Split(), Device(device).torch_name
    corpus = (corpus if isinstance(corpus, Corpus) else read_corpus(corpus)).digested()
    trials, utterances = corpus.labels(), corpus.utterances()
    names = row_label(trials, "utterance")
    vectors = target_vectors(trials, targets, target_layer, names, split.seed)[0][names.codes]
    fold = draw_sample(trials, split, [Numbers.of("target", vectors)]).fold
    fitted, checked, known = np.flatnonzero(fold > 0), np.flatnonzero(fold == 0), vectors[fold >= 0]
    scaled = (vectors - known.mean(0)) / np.where(known.std(0), known.std(0), 1)
    wanted = torch.tensor(scaled, dtype=torch.float32, device=where)
    said = sentences_of(trials, "sentence", np.arange(len(vectors)), vectors)
    sentences = torch.tensor(said.codes, device=where)

    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(split.seed)
        model = _Summary(encoder, vectors.shape[1]).to(where)
        optimiser, random = (
            torch.optim.AdamW(model.parameters(), learning_rate),
            np.random.default_rng(split.seed),
        )

        def losses(order: np.ndarray, *, training: bool) -> float:
            found = []
            for batch in np.array_split(order, math.ceil(len(order) / batch_size)):
                with torch.set_grad_enabled(training):
                    outputs = model.train(training)([utterances[index] for index in batch])
                    loss = infonce_loss(outputs, wanted[batch], sentences[batch], model.log_scale)
                if training:
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
                found.append(loss.item())
            return float(np.mean(found))

        history, least, best, checked = [], math.inf, None, random.permutation(checked)
        with progress("Training epochs", epochs) as bar:
            for _ in range(epochs):
                history.append(
                    (losses(random.permutation(fitted), training=True), losses(checked, training=False))
                )
                if history[-1][1] < least:
                    least, best = history[-1][1], copy.deepcopy(model.module.state_dict())
                bar.update()
    if best is None:
        raise InputError("The loss is not finite. Lower the learning rate, or check the encoder's outputs.")
    table = pd.DataFrame(history, pd.RangeIndex(1, epochs + 1, name="epoch"), ["training", "validation"])
    log.info(
        "Kept epoch %d of %d, with a validation loss of %.3f", table["validation"].idxmin(), epochs, least
    )
    ids = trials["utterance"].values
    return Aligned(encoder.with_weights(best), ids[fold >= 0].tolist(), ids[fold == -1].tolist(), table)


class _Summary(torch.nn.Module):
    """From utterances to one vector each."""

    def __init__(self, encoder: Module, width: int) -> None:
        super().__init__()
        self.encoder, self.module = encoder, encoder.build()
        if not any(each.requires_grad for each in self.module.parameters()):
            raise InputError(f"{encoder.id} has no weights to train.")
        (self.output,) = survey(encoder, [OUTPUT], always_suffix=False)
        self.head = torch.nn.Linear(self.output.width, width)
        self.log_scale = torch.nn.Parameter(torch.tensor(-math.log(START_TEMPERATURE)))

    def forward(self, utterances: list[Utterance]) -> torch.Tensor:
        # Each pass is run again for its gradient, so a batch of 1,024 takes the memory of one utterance.
        means = [checkpoint(self._mean, each, self.log_scale, use_reentrant=False) for each in utterances]
        return torch.as_tensor(self.head(torch.stack(means)))

    def _mean(self, utterance: Utterance, like: torch.Tensor) -> torch.Tensor:
        """`like` tells `checkpoint` whose random state to keep."""
        frames = []
        seen: dict[int, torch.Tensor] = {}
        try:
            for window in self.output.input.windows(utterance, 0):
                inputs = {
                    name: torch.tensor(each, device=like.device)
                    for name, each in window.make_inputs().items()
                }
                with watching_submodules(self.module, {0: OUTPUT}, seen.__setitem__):
                    self.encoder.call(self.module, inputs)
                states = seen[0].movedim(self.output.taps[0].time_axis, 0).flatten(1)
                frames.append(states[window.keep.start - window.offset : window.keep.stop - window.offset])
        except UtteranceError as error:
            raise InputError(
                f"Cannot train on {utterance.id}: {error}. Leave it out of the corpus."
            ) from None
        return torch.cat(frames).mean(0)
