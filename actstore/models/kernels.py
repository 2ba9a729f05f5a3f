"""Faster equivalents of a network's parts. The self-check in `loading` vouches for them."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

from actstore.models.inputs import Grid

_GELUS = {"GELUActivation": "none", "GELU": "none", "NewGELUActivation": "tanh"}  # with their approximation
# A linear layer, and the activation that its parent applies to it straight away.
_FOLLOWED_BY = {
    "dense": "intermediate_act_fn",
    "intermediate_dense": "intermediate_act_fn",
    "fc1": "activation_fn",
    "c_fc": "act",
}
# With AVX-512, oneDNN is up to twice as fast as PyTorch's default. Without, it is a fifth slower.
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_TYPICAL_ROWS = 1024
_TILE_FRAMES = {"cpu": 64, "cuda": 3072}

only_positions: ContextVar[torch.Tensor | None] = ContextVar("only_positions", default=None)
"""Set once nothing mixes positions any more: linear layers then leave all others at 0."""


class Linear(nn.Module):
    """A linear layer and perhaps its GELU."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, gelu: str | None = None) -> None:
        super().__init__()
        self._is_packed = weight.is_cpu and _ONEDNN_PAYS
        self._weight = weight.detach().contiguous()
        self._bias = bias if bias is None else bias.detach()
        self._gelu = gelu
        if self._is_packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _TYPICAL_ROWS)

    def forward(self, inputs: torch.Tensor) -> Any:
        wanted = only_positions.get()
        if wanted is None:
            return self._apply_to(inputs)
        outputs = self._apply_to(inputs[:, wanted])
        return outputs.new_zeros(1, inputs.shape[1], outputs.shape[2]).index_copy_(1, wanted, outputs)

    def _apply_to(self, inputs: torch.Tensor) -> Any:
        if self._is_packed:
            after: tuple[Any, ...] = ("gelu", [], self._gelu) if self._gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), self._weight, self._bias, *after)
        outputs = functional.linear(inputs, self._weight, self._bias)
        return torch.ops.aten.gelu_(outputs, approximate=self._gelu) if self._gelu else outputs


def replace_linears(blocks: nn.Module) -> None:
    for parent in list(blocks.modules()):
        if type(parent).__name__ == "WavLMAttention":  # it reads its layers' weights instead of calling them
            continue
        for name, child in list(parent.named_children()):
            is_transposed = type(child).__name__ == "Conv1D"  # GPT-2's linear layer
            if isinstance(child, nn.Linear) or is_transposed:
                gelu = _GELUS.get(type(getattr(parent, _FOLLOWED_BY.get(name, ""), None)).__name__)
                if gelu:
                    setattr(parent, _FOLLOWED_BY[name], nn.Identity())
                part: Any = child
                setattr(
                    parent, name, Linear(part.weight.T if is_transposed else part.weight, part.bias, gelu)
                )


def replace_front_end(module: Any, grid: Grid) -> None:
    module.feature_extractor = FrontEnd(module.feature_extractor.conv_layers, grid)
    convolution = module.encoder.pos_conv_embed.conv
    if parametrize.is_parametrized(convolution):  # its weight would be normalised again for each utterance
        parametrize.remove_parametrizations(convolution, "weight")


class FrontEnd(nn.Module):
    """wav2vec2's convolutions as linear layers over patches, in tiles that stay in the CPU's cache."""

    def __init__(self, layers: Any, grid: Grid) -> None:
        super().__init__()
        self._layers, self._grid = list(layers), grid
        self._steps = [self._step(layer, layer.conv.weight, layer.conv.bias) for layer in layers]

    def _step(self, layer: Any, weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Module:
        weight = weight.transpose(1, 2).flatten(1)  # a patch runs over time, then channels
        norm = getattr(layer, "layer_norm", None)
        if isinstance(norm, nn.LayerNorm):
            return nn.Sequential(Linear(weight, bias), norm, layer.activation)
        gelu = _GELUS.get(type(layer.activation).__name__)
        return Linear(weight, bias, gelu) if gelu else nn.Sequential(Linear(weight, bias), layer.activation)

    def _first_step(self, samples: torch.Tensor) -> nn.Module:
        """A norm over time needs the whole utterance, but its statistics follow from the patches' own."""
        layer = self._layers[0]
        norm, convolution = getattr(layer, "layer_norm", None), layer.conv
        if not isinstance(norm, nn.GroupNorm):
            return self._steps[0]
        patches = samples.double().unfold(0, convolution.kernel_size[0], convolution.stride[0]).contiguous()
        weight, mean = convolution.weight[:, 0].double(), patches.mean(0)
        covariance = patches.T @ patches / len(patches) - mean[:, None] * mean
        gain = norm.weight * (((weight @ covariance) * weight).sum(1) + norm.eps).rsqrt()
        bias = norm.bias - gain * (weight @ mean)
        return self._step(layer, (gain[:, None] * weight)[:, None].to(samples.dtype), bias.to(samples.dtype))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        (samples,), grid = batch, self._grid
        steps, frames = [self._first_step(samples), *self._steps[1:]], grid.frames(len(samples))
        size, tiles = _TILE_FRAMES[samples.device.type], []
        for start in range(0, frames, size):
            states = samples[start * grid.hop : (min(start + size, frames) - 1) * grid.hop + grid.field, None]
            for layer, step in zip(self._layers, steps, strict=True):
                channels = states.shape[1]
                states = step(
                    states.flatten().unfold(
                        0, layer.conv.kernel_size[0] * channels, layer.conv.stride[0] * channels
                    )
                )
            tiles.append(states)
        return torch.cat(tiles).T[None]
