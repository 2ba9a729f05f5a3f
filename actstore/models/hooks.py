"""The plain forward pass, with hooks at the places that define the layers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from actstore.corpus import Utterance


class _Done(Exception):
    """Later blocks need not run."""


@dataclass(frozen=True)
class HookedRunner:
    """Layer 0 is the input to the first block and layer k the output of block k, before any final norm."""

    network: torch.nn.Module
    blocks: torch.nn.ModuleList
    inputs: Callable[[Utterance], Any]  # keyword arguments for the network
    device: str

    def run(self, utterance: Utterance, positions: np.ndarray, layers: Sequence[int]) -> np.ndarray:
        inputs = {name: tensor.to(self.device) for name, tensor in self.inputs(utterance).items()}
        index = torch.tensor(positions, dtype=torch.long, device=self.device)
        states: dict[int, torch.Tensor] = {}

        def keep(layer: int, output: Any) -> None:
            states[layer] = (output[0] if isinstance(output, tuple) else output)[0, index]
            if len(states) == len(layers):
                raise _Done

        def hook(layer: int) -> Any:
            if layer == 0:
                return self.blocks[0].register_forward_pre_hook(lambda _, arguments: keep(0, arguments))
            return self.blocks[layer - 1].register_forward_hook(lambda _, __, output: keep(layer, output))

        with ExitStack() as hooks, torch.inference_mode(), _full_precision(), suppress(_Done):
            for layer in layers:
                hooks.enter_context(hook(layer))
            self.network(**inputs)
        return torch.stack([states[layer] for layer in layers]).cpu().numpy()


def _full_precision() -> Any:
    """cuDNN rounds convolutions to TF32 by default, which is far outside our tolerance."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
