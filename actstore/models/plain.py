"""The plain forward pass, one utterance at a time, with hooks at the places that define the layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

from actstore.errors import InputError, unknown_name
from actstore.models.base import Model
from actstore.models.inputs import Inputs

OUTPUT = "output"  # as a layer's name: what the whole module returns


@dataclass(frozen=True)
class Call:
    """A window that is ready to run, and the positions in it that are wanted."""

    inputs: Inputs
    length: int
    positions: np.ndarray


class Done(Exception):
    """Raised from a hook, when the rest of the network need not run."""


def first_tensor(output: Any) -> torch.Tensor:
    while not isinstance(output, torch.Tensor):
        if not isinstance(output, Mapping | tuple | list) or not output:
            raise InputError(
                f"A layer returned {type(output).__name__}, not a tensor. Name another submodule."
            )
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output


def find_blocks(module: torch.nn.Module, depth: int) -> Any:
    """The largest list of `depth` submodules; failing that the largest list, whose members are reused."""
    lists = [part for part in module.modules() if isinstance(part, torch.nn.ModuleList)]
    if not lists:
        raise InputError(f"{type(module).__name__} has no list of blocks. Name the submodules to store.")
    return max(lists, key=lambda part: (len(part) == depth, sum(each.numel() for each in part.parameters())))


def find_submodule(module: torch.nn.Module, name: str) -> torch.nn.Module:
    known = {OUTPUT: module} | {
        key: part for key, part in module.named_modules(remove_duplicate=False) if key
    }
    if name not in known:
        raise unknown_name("submodule", name, known)
    return known[name]


@contextmanager
def watching_blocks(blocks: Any, see: Callable[[int, torch.Tensor], None]) -> Iterator[None]:
    """Layer 0 is the input to the first block and layer k the output of block k, before any final norm."""
    entered, left = count(), count(1)

    def before(_: Any, arguments: Any, keywords: Any) -> None:
        if not next(entered):
            see(0, first_tensor(arguments or keywords["hidden_states"]))

    with ExitStack() as hooks:
        hooks.enter_context(blocks[0].register_forward_pre_hook(before, with_kwargs=True))
        for block in set(blocks):
            hooks.enter_context(
                block.register_forward_hook(lambda _, __, output: see(next(left), first_tensor(output)))
            )
        yield


@contextmanager
def watching_submodules(
    module: torch.nn.Module, names: Mapping[int, str], see: Callable[[int, torch.Tensor], None]
) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer, name in names.items():
            part = find_submodule(module, name)
            hooks.enter_context(
                part.register_forward_hook(
                    lambda _, __, output, layer=layer: see(layer, first_tensor(output))
                )
            )
        yield


@contextmanager
def exact_inference() -> Iterator[None]:
    """cuDNN rounds convolutions to TF32 by default, which is far outside our tolerance."""
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class PlainRunner:
    def __init__(self, model: Model, module: torch.nn.Module, device: str, dtype: torch.dtype) -> None:
        self.model, self.module, self.device, self.dtype = model, module, device, dtype
        self.blocks: Any = None if model.taps else find_blocks(module, model.network.depth)

    def run(self, calls: Sequence[Call], layers: Sequence[int]) -> torch.Tensor:
        """The states (layers, all the calls' positions, units), still on the device."""
        forward = self.model.network.call
        return torch.cat(
            [
                self.collect(partial(forward, self.module, self.tensors(call.inputs)), call.positions, layers)
                for call in calls
            ],
            dim=1,
        )

    def tensors(self, inputs: Inputs) -> dict[str, torch.Tensor]:
        return {
            name: torch.tensor(
                values, device=self.device, dtype=self.dtype if values.dtype.kind == "f" else None
            )
            for name, values in inputs.items()
        }

    def collect(
        self, forward: Callable[[], Any], positions: np.ndarray, layers: Sequence[int]
    ) -> torch.Tensor:
        """Run `forward` only as far as the last wanted layer, keeping only the wanted positions."""
        model, index = self.model, torch.tensor(positions, dtype=torch.long, device=self.device)
        states, waiting = torch.empty(len(layers), len(index), model.width, device=self.device), set(layers)

        def see(layer: int, output: torch.Tensor) -> None:
            if layer in waiting:
                # Blocks give (1, time, units), or in a few families (time, 1, units).
                frames = (
                    output.movedim(model.taps[layer].time_axis, 0) if model.taps else output.flatten(0, -2)
                )
                if len(frames) <= positions.max() or frames[0].numel() != model.width:
                    raise InputError(
                        f"Layer {model.layers[layer]} of {model.network.id} has shape {tuple(output.shape)}, "
                        f"which lacks position {positions.max()} of {model.width} units. Its frames do not "
                        "follow one regular grid; store other submodules."
                    )
                states[layers.index(layer)] = frames[index].reshape(len(index), -1)
                waiting.remove(layer)
                if not waiting:
                    raise Done

        names = {layer: model.taps[layer].name for layer in layers} if model.taps else {}
        watching = (
            watching_submodules(self.module, names, see) if names else watching_blocks(self.blocks, see)
        )
        with watching, exact_inference(), suppress(Done):
            forward()
        if waiting:
            raise InputError(f"{model.network.id} never ran layer {model.layers[min(waiting)]}.")
        return states
