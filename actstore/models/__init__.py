"""Model families, chosen by a checkpoint's `model_type`."""

from collections.abc import Callable

from actstore.errors import InputError
from actstore.models.base import Model
from actstore.models.bert import Bert
from actstore.models.checkpoint import Checkpoint, read_config
from actstore.models.wav2vec2 import Wav2Vec2

FAMILIES: dict[str, Callable[[str, Checkpoint], Model]] = {"wav2vec2": Wav2Vec2, "bert": Bert}


def find_family(model_id: str) -> Callable[[str, Checkpoint], Model]:
    model_type = read_config(model_id).get("model_type")
    if model_type not in FAMILIES:
        raise InputError(f"{model_id!r} is a {model_type} model. actstore runs: {', '.join(FAMILIES)}.")
    return FAMILIES[model_type]


def find_model(model_id: str) -> Model:
    """Describe a model, downloading it if need be. Its weights are not loaded."""
    return find_family(model_id)(model_id, Checkpoint.fetch(model_id))
