"""A `transformers` checkpoint, from the Hugging Face Hub or a folder, identified by its content."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HFValidationError

from actstore.digest import digest, file_digest
from actstore.errors import InputError, some

_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
_SMALL_PATTERNS = ["*.json", "*.txt", "*.model"]
# Training-only or head parameters, which no stored layer depends on.
_UNUSED_WEIGHTS = ("masked_spec_embed", "pooler.")


def read_config(model_id: str) -> dict[str, Any]:
    """Fetch only the configuration, so that a wrong name fails before any weights are downloaded."""
    try:
        folder = Path(model_id).expanduser()
        path = (
            folder / "config.json"
            if folder.is_dir()
            else huggingface_hub.hf_hub_download(model_id, "config.json")
        )
        return dict(json.loads(Path(path).read_bytes()))
    except (OSError, ValueError, HFValidationError, huggingface_hub.errors.HfHubHTTPError) as error:
        raise InputError(
            f"Cannot find the model {model_id!r}: it is neither a folder with a config.json nor a model that "
            f"the Hugging Face Hub serves to you. Check the name, your access and your connection. "
            f"({type(error).__name__})"
        ) from None


@dataclass(frozen=True)
class Checkpoint:
    source: str  # an absolute folder or a hub id
    revision: str | None  # the hub commit, so that every worker loads the same one
    weights_digest: str
    weight_bytes: int
    config_digest: str

    @classmethod
    def fetch(cls, model_id: str) -> "Checkpoint":
        folder, revision = Path(model_id).expanduser(), None
        if folder.is_dir():
            model_id = str(folder.resolve())
        else:
            for pattern in _WEIGHT_PATTERNS:
                folder = _download(model_id, [*_SMALL_PATTERNS, pattern])
                if any(folder.glob(pattern)):
                    break
            revision = folder.name
        weights = next(
            (files for pattern in _WEIGHT_PATTERNS if (files := sorted(folder.glob(pattern)))), None
        )
        if not weights:
            raise InputError(f"The model {model_id!r} has no model.safetensors or pytorch_model.bin.")
        config = json.loads((folder / "config.json").read_bytes())
        config.pop("transformers_version", None)
        size = sum(file.stat().st_size for file in weights)
        return cls(model_id, revision, digest([file_digest(file) for file in weights]), size, digest(config))

    @property
    def recipe(self) -> dict[str, str]:
        return {"weights": self.weights_digest, "config": self.config_digest}

    @property
    def notes(self) -> dict[str, str]:
        libraries = ", ".join(f"{name} {version(name)}" for name in ("actstore", "torch", "transformers"))
        return {"revision": self.revision or "", "software": libraries}

    def load(self, auto_class: str, **options: Any) -> Any:
        """Load a part of the checkpoint, never running code that comes with it."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            loader = getattr(transformers, auto_class).from_pretrained
            return loader(self.source, revision=self.revision, trust_remote_code=False, **options)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load {self.source} with {auto_class}: {error}") from None

    def load_network(self, device: str) -> Any:
        import torch

        network, report = self.load("AutoModel", dtype=torch.float32, output_loading_info=True)
        missing = sorted(key for key in report["missing_keys"] if not key.startswith(_UNUSED_WEIGHTS))
        if missing:
            raise InputError(
                f"{self.source} lacks weights for {some(missing)}, which would be random. "
                "Save the checkpoint again with `save_pretrained`."
            )
        return network.to(device).eval()


def _download(model_id: str, patterns: list[str]) -> Path:
    class _QuietCount(huggingface_hub.utils.tqdm):  # hides "Fetching 5 files"
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    return Path(huggingface_hub.snapshot_download(model_id, allow_patterns=patterns, tqdm_class=_QuietCount))
