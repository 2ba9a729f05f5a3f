"""Loading a model on a device. Its fast path is used only once it has matched the plain forward pass."""

import warnings

import numpy as np
import torch

from actstore.models import kernels
from actstore.models.base import Model
from actstore.models.inputs import Signal
from actstore.models.packed import PackedRunner
from actstore.models.plain import Call, PlainRunner

TOLERANCE = 2e-4  # each layer's error, relative to its size
_CHECK_SIZES = (9, 140, 9)  # frames or tokens: equal neighbours, two tiles, and beyond a sliding window


class SlowPathWarning(UserWarning):
    """A fast path failed its check, so the plain one runs instead."""


def load(model: Model, device: str, precision: str) -> PlainRunner:
    dtype = getattr(torch, precision)

    def plain(dtype: torch.dtype) -> PlainRunner:
        return PlainRunner(model, model.network.build().to(device, dtype), device, dtype)

    if model.taps or not model.network.packing:
        return plain(dtype)
    # Whisper pads every input to its whole window, so one costs as much as three of another model's.
    sizes = _CHECK_SIZES[:2] if isinstance(model.input, Signal) and model.input.is_padded else _CHECK_SIZES
    calls = [
        Call(each.make_inputs(), each.length, np.array(each.keep)[::2])
        for each in map(model.input.example, sizes)
    ]
    runner = plain(torch.float32)
    expected = runner.run(calls, model.layers)
    try:
        runner = _sped_up(runner)
        error = float(
            ((runner.run(calls, model.layers) - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))).max()
        )
        if error < TOLERANCE:
            return runner if dtype == torch.float32 else _sped_up(plain(dtype))
        fault = f"is off by {error:.1e}"
    except Exception as raised:  # it leans on libraries' internals, which may change in any way
        fault = f"fails here ({raised!r})"
    del runner
    message = f"The fast path of {model.network.id} {fault}, so the slower plain forward pass is used."
    warnings.warn(message, SlowPathWarning, stacklevel=1)
    return plain(dtype)


def _sped_up(runner: PlainRunner) -> PlainRunner:
    """Changes the runner's module."""
    model = runner.model
    kernels.replace_linears(runner.blocks)
    if isinstance(model.input, Signal) and hasattr(runner.module, "feature_extractor"):
        kernels.replace_front_end(runner.module, model.input.grid)
    if model.network.packing == "single":
        return runner
    return PackedRunner(model, runner.module, runner.device, runner.dtype)
