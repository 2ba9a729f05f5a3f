"""A `transformers` checkpoint, from the Hugging Face Hub or a folder, identified by its content."""

import json
import threading
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError

from actstore.digest import digest, file_digest
from actstore.errors import InputError, some
from actstore.models.base import Network

_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
_SMALL_PATTERNS = ["*.json", "*.txt", "*.model"]
# Training-only or head parameters, which no stored layer depends on.
_UNUSED_WEIGHTS = ("masked_spec_embed", "pooler.")
_SEEDING = threading.Lock()  # torch has one generator for all threads


def _locate(model_id: str) -> tuple[Path | str, str | None]:
    """A folder, or a hub id and the revision after its "@"."""
    folder = Path(model_id).expanduser()
    repository, _, revision = model_id.partition("@")
    return (folder.resolve(), None) if folder.is_dir() else (repository, revision or None)


def read_config(model_id: str) -> dict[str, Any]:
    """Fetch only the configuration, so that a wrong name fails before any weights are downloaded."""
    source, revision = _locate(model_id)
    try:
        if isinstance(source, Path):
            return dict(json.loads((source / "config.json").read_bytes()))
        return dict(
            json.loads(
                Path(huggingface_hub.hf_hub_download(source, "config.json", revision=revision)).read_bytes()
            )
        )
    except (OSError, ValueError, HfHubHTTPError) as error:
        raise InputError(
            f"Cannot find the model {model_id!r}: it is neither a folder with a config.json nor a model that "
            f"the Hugging Face Hub serves to you. Check the name, your access and your connection. "
            f"({type(error).__name__})"
        ) from None


@dataclass(frozen=True)
class Checkpoint:
    source: str  # an absolute folder or a hub id
    revision: str | None  # the hub commit, so that every worker loads the same one
    random_seed: int | None  # if set, the weights are drawn afresh
    weights: str
    weight_bytes: int
    config_digest: str
    files_digest: str  # keeps parts that were loaded before a folder changed from being reused

    @classmethod
    def fetch(cls, model_id: str, random_seed: int | None = None) -> "Checkpoint":
        config = read_config(model_id)
        config.pop("transformers_version", None)
        source, revision = _locate(model_id)
        patterns = _WEIGHT_PATTERNS if random_seed is None else ("config.json",)
        for pattern in patterns:
            folder = source if isinstance(source, Path) else _download(source, revision, pattern)
            if files := sorted(folder.glob(pattern)):
                break
        else:
            raise InputError(f"The model {model_id!r} has no model.safetensors or pytorch_model.bin.")
        weights = digest([file_digest(file) for file in files])
        if random_seed is not None:  # what a seed draws is up to these libraries
            weights = f"random, seed {random_seed}, {software('torch', 'transformers')}"
        small = digest(
            [file_digest(file) for pattern in _SMALL_PATTERNS for file in sorted(folder.glob(pattern))]
        )
        commit = None if isinstance(source, Path) else folder.name
        return cls(
            str(source),
            commit,
            random_seed,
            weights,
            sum(file.stat().st_size for file in files),
            digest(config),
            small,
        )

    def load_weights(self, auto_class: str) -> Any:
        """The network in float32. Weights that are absent, or not those that were digested, are refused."""
        import torch

        if self.revision is None and Checkpoint.fetch(self.source) != self:
            raise InputError(f"{self.source} has changed since the run began, or differs between nodes.")
        module, report = self.load(auto_class, dtype=torch.float32, output_loading_info=True)
        unused = (*_UNUSED_WEIGHTS, *(["decoder."] if module.config.is_encoder_decoder else []))
        names = (key.removeprefix(f"{module.base_model_prefix}.") for key in report["missing_keys"])
        if missing := sorted(name for name in names if not name.startswith(unused)):
            raise InputError(
                f"{self.source} lacks weights for {some(missing)}, which would be random. "
                "Save the checkpoint again with `save_pretrained`."
            )
        return module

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


@cache
def shared_part(checkpoint: Checkpoint, auto_class: str, **options: Any) -> Any:
    """A tokenizer or feature extractor, loaded once in each process rather than sent with each job."""
    return checkpoint.load(auto_class, **options)


class Pretrained(Network):
    """What all `transformers` families share. Of an encoder and a decoder, the encoder is taken."""

    def __init__(self, model_id: str, checkpoint: Checkpoint, config: Any) -> None:
        self.id, self.checkpoint, self.weight_bytes = model_id, checkpoint, checkpoint.weight_bytes
        self.recipe = {"weights": checkpoint.weights, "config": checkpoint.config_digest}
        self.notes = {
            "revision": checkpoint.revision or "",
            "software": software("actstore", "torch", "transformers"),
        }
        try:
            self.depth, self.width = config.num_hidden_layers, config.hidden_size
        except AttributeError:
            raise InputError(
                f"{model_id!r} is a {config.model_type} model, which is not one stack of blocks. "
                "Wrap the part you want in actstore.Module."
            ) from None
        self.weight_bytes = max(self.weight_bytes, 48 * self.depth * self.width**2)

    def build(self) -> Any:
        import torch
        from transformers import AutoModel

        checkpoint = self.checkpoint
        if checkpoint.random_seed is None:
            module = checkpoint.load_weights("AutoModel")
        else:
            with _SEEDING, torch.random.fork_rng([]):
                torch.default_generator.manual_seed(checkpoint.random_seed)
                module = AutoModel.from_config(checkpoint.load("AutoConfig"), dtype=torch.float32)
        module.config.use_cache = False
        return (module.get_encoder() if module.config.is_encoder_decoder else module).eval()


@cache
def hub_file(repository: str, name: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except (OSError, ValueError, HfHubHTTPError) as error:
        raise InputError(
            f"Cannot fetch {name} of {repository} from the Hugging Face Hub "
            f"({type(error).__name__}). Check the "
            "name, your access and your connection, or give the path of a copy."
        ) from None


def software(*packages: str) -> str:
    return ", ".join(f"{name} {version(name).partition('+')[0]}" for name in packages)


def _download(repository: str, revision: str | None, weights: str) -> Path:
    class _QuietCount(huggingface_hub.utils.tqdm):  # hides "Fetching 5 files" unless it takes a while
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    patterns = [*_SMALL_PATTERNS, weights]
    return Path(
        huggingface_hub.snapshot_download(
            repository, revision=revision, allow_patterns=patterns, tqdm_class=_QuietCount
        )
    )
