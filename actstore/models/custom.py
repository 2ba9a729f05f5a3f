"""Networks from outside `transformers`: a user's own module, the log-mel baseline, torchaudio's pipelines."""

import copy
import inspect
import pickle
import re
import runpy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from actstore.digest import digest
from actstore.errors import InputError, unknown_name
from actstore.models.base import Network
from actstore.models.checkpoint import software
from actstore.models.inputs import WINDOW_SECONDS, Grid, Inputs, Signal
from actstore.models.plain import OUTPUT, find_blocks
from actstore.models.survey import block_grid


class Module(Network):
    """Your own `torch.nn.Module` as a model. It is copied, and sees one utterance at a time.

    layers: names from `named_modules()`, whose outputs are stored; by default, the module's own output.
    rate: samples or time steps in a second.
    channels: if given, the input is an array (1, time, channels); otherwise audio (1, samples).
    window: longer input runs in windows of this many seconds; by default 60 for audio and none for arrays.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        layers: Sequence[str] = (OUTPUT,),
        *,
        rate: float = 16000,
        channels: int | None = None,
        window: float | None = None,
    ) -> None:
        if not isinstance(module, torch.nn.Module) or rate <= 0 or (window is not None and window <= 0):
            raise InputError("actstore.Module takes a torch.nn.Module, and a rate and a window above 0.")
        self._module = copy.deepcopy(module).cpu().float().eval()
        self._options: dict[str, Any] = {"rate": rate, "channels": channels, "window": window}
        self.id, self.modules = type(module).__name__, [layers] if isinstance(layers, str) else list(layers)
        self.input = Signal(
            rate, Grid(1, 1, 0), _batch_of_one, window or (None if channels else WINDOW_SECONDS), channels
        )
        tensors = {**dict(self._module.named_parameters()), **dict(self._module.named_buffers())}
        self.weight_bytes = sum(tensor.nbytes for tensor in tensors.values())
        self.recipe = {
            "weights": digest({name: digest(tensor.numpy(force=True)) for name, tensor in tensors.items()}),
            "config": digest([_describe(part) for part in self._module.modules()]),
            "preprocessing": digest(rate, channels),
        }
        self.notes = {"software": software("actstore", "torch")}

    def build(self) -> torch.nn.Module:
        return copy.deepcopy(self._module)

    def with_weights(self, weights: Mapping[str, torch.Tensor]) -> "Module":
        """The same module with another `state_dict`."""
        module = self.build()
        module.load_state_dict(weights)
        return Module(module, self.modules, **self._options)

    def call(self, module: torch.nn.Module, inputs: dict[str, Any]) -> Any:
        return module(*inputs.values())


def from_file(text: str) -> Module:
    """FILE.py:NAME, perhaps with @WEIGHTS. The file is run with PyTorch seeded, so its weights repeat."""
    if not (parts := re.fullmatch(r"(.+\.py):(\w+)(?:@(.+))?", text)) or not Path(parts[1]).is_file():
        raise InputError(
            f"{text!r} must be FILE.py:NAME, where the file exists and defines an actstore.Module."
        )
    file, name, weights = parts.groups()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        modules = {key: each for key, each in runpy.run_path(file).items() if isinstance(each, Module)}
    if name not in modules:
        raise unknown_name(f"actstore.Module in {file}", name, modules)
    try:
        load = (
            load_file
            if str(weights).endswith(".safetensors")
            else partial(torch.load, map_location="cpu", weights_only=True)
        )
        module = modules[name].with_weights(load(weights)) if weights else modules[name]
    except (OSError, RuntimeError, TypeError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(f"{weights} is not a `state_dict` of {name}: {error}") from None
    module.id = f"{Path(file).name}:{name}" + (f"@{Path(weights).name}" if weights else "")
    return module


def _batch_of_one(samples: np.ndarray) -> Inputs:
    return {"samples": samples[None]}


def _describe(part: torch.nn.Module) -> list[str]:
    """A submodule's class, its plain settings and, unless it is a library's, its code."""
    kind = type(part)
    settings = {
        name: value for name, value in vars(part).items() if isinstance(value, bool | int | float | str)
    }
    found = [kind.__name__, part.extra_repr(), repr(sorted(settings.items()))]
    found += [
        digest(value.numpy(force=True)) for value in vars(part).values() if isinstance(value, torch.Tensor)
    ]
    if kind.__module__.partition(".")[0] not in ("torch", "torchaudio", "transformers", "actstore"):
        with suppress(OSError, TypeError):  # typed at a prompt
            found.append(inspect.getsource(kind.forward))
    return found


class _LogMel(torch.nn.Module):
    """80 bands of 25 ms Hann windows, every 10 ms."""

    def __init__(self) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        filters = mel_filter_bank(201, 80, 0, 8000, 16000, norm="slaney", mel_scale="slaney")
        # Rounded, so that the last bits of some machine's logarithm do not change the fingerprint.
        self.bands = torch.nn.Buffer(torch.tensor(filters.round(7), dtype=torch.float32))

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        frames = samples.float().unfold(1, 400, 160) * torch.hann_window(400, device=samples.device)
        return (torch.fft.rfft(frames).abs().square() @ self.bands.float()).clamp(min=1e-10).log()


def log_mel(model_id: str) -> Network:
    network = Module(_LogMel())
    network.id = model_id
    return network


def torchaudio_pipeline(model_id: str) -> Network:
    """`torchaudio:WAV2VEC2_BASE` and its kin, with the same layers as the `transformers` families."""
    try:
        from torchaudio import pipelines
    except (ImportError, OSError) as error:
        raise InputError(
            f"{model_id} needs a torchaudio that matches your torch: `pip install torchaudio`. ({error})"
        ) from None
    bundles = {
        name: each for name, each in vars(pipelines).items() if isinstance(each, pipelines.Wav2Vec2Bundle)
    }
    name = model_id.partition(":")[2]
    if name not in bundles:
        raise unknown_name("torchaudio pipeline", name, bundles)
    module = bundles[name].get_model()
    network, blocks = Module(module, (), rate=bundles[name].sample_rate), find_blocks(module, 0)
    network.id, network.depth, network.width = model_id, len(blocks), blocks[0].attention.embed_dim
    assert isinstance(network.input, Signal)
    network.input = replace(network.input, grid=block_grid(network))
    return network
