"""An audit of whether a module's outputs depend on how its inputs are batched."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from actstore.errors import InputError
from actstore.models.loading import TOLERANCE
from actstore.models.plain import OUTPUT, exact_inference, watching_submodules

Forward = Callable[[torch.nn.Module, torch.Tensor, torch.Tensor], Any]


def audit(
    module: torch.nn.Module,
    examples: Sequence[Any],
    layers: Sequence[str] = (OUTPUT,),
    *,
    forward: Forward | None = None,
    pad_value: float = 0,
) -> pd.DataFrame:
    """How much each layer changes when an example is padded, has neighbours, or simply runs again.

    examples: two or more inputs, each with time as its first axis.
    forward: how your code runs a batch, as `forward(module, batch, lengths)`; by default `module(batch)`.

    Each figure is the largest change of any frame, relative to the example's typical frame. `leaks` says
    whether padding or neighbours change more than rounding would. The module is copied and audited in
    the mode that it is in, so call `eval()` first unless you mean to audit training.
    """
    if len(examples) < 2:
        raise InputError("The audit needs two or more examples, to be each other's neighbours.")
    module, layers = copy.deepcopy(module), [layers] if isinstance(layers, str) else list(layers)
    like = next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))
    inputs = [torch.as_tensor(each, device=like.device) for each in examples]
    inputs = [each.to(like.dtype) if each.is_floating_point() else each for each in inputs]
    longest = max(map(len, inputs))

    def run(batch: list[torch.Tensor], lengths: list[int]) -> list[torch.Tensor]:
        seen: dict[int, torch.Tensor] = {}
        watching = watching_submodules(
            module, dict(enumerate(layers)), lambda layer, out: seen.update({layer: out.clone()})
        )
        with watching, exact_inference():
            (forward or _whole_batch)(module, torch.stack(batch), torch.tensor(lengths))
        for layer in set(range(len(layers))).difference(seen):
            raise InputError(f"{layers[layer]} did not run. Name a submodule that does.")
        return [seen[layer].double().cpu() for layer in range(len(layers))]

    changes = []
    for example, other in zip(inputs, [*inputs[1:], inputs[0]], strict=True):
        length = len(example)
        padding = example.new_full((2 * longest - length, *example.shape[1:]), pad_value)
        neighbour = other[torch.arange(length) % len(other)]  # of the same length, so that nothing is padded
        alone, padded = run([example], [length]), run([torch.cat([example, padding])], [length])
        trials = (padded, run([example, neighbour], [length, length]), run([example], [length]))
        changes.append(
            [[_change(alone[i], trial[i], padded[i]) for trial in trials] for i in range(len(layers))]
        )
    table = pd.DataFrame(
        np.max(changes, axis=0), pd.Index(layers, name="layer"), ["padding", "neighbours", "repeat"]
    )
    return table.assign(leaks=~(table[["padding", "neighbours"]] < TOLERANCE).all(axis=1))


def _whole_batch(module: torch.nn.Module, batch: torch.Tensor, lengths: torch.Tensor) -> Any:
    return module(batch)


def _change(alone: torch.Tensor, changed: torch.Tensor, padded: torch.Tensor) -> float:
    """The example comes first along the batch and time axes. Time is whichever axes padding lengthens."""
    difference = changed[tuple(map(slice, alone.shape))] - alone
    time_axes = [axis for axis, size in enumerate(alone.shape) if size != padded.shape[axis]]
    frames = difference.movedim(time_axes[0], 0).flatten(1) if time_axes else difference.reshape(1, -1)
    typical = alone.norm() / len(frames) ** 0.5
    return float(frames.norm(dim=1).max() / typical.clamp(min=1e-30))
