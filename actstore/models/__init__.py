"""From what a user names to the models that extraction runs."""

from collections.abc import Sequence

from actstore.errors import InputError
from actstore.models.base import Model, Network
from actstore.models.checkpoint import Checkpoint, read_config
from actstore.models.speech import Speech
from actstore.models.text import LanguageModel

LOG_MEL, TORCHAUDIO, MODULE = "log-mel", "torchaudio:", "module:"


def is_checkpoint(model: str | Network) -> bool:
    return isinstance(model, str) and model != LOG_MEL and not model.startswith((TORCHAUDIO, MODULE))


def check_exists(model: str | Network) -> None:
    """Quickly, and without fetching weights."""
    if is_checkpoint(model):
        read_config(str(model))


def find_models(
    model: str | Network, modules: Sequence[str] = (), random_weights: int | None = None
) -> list[Model]:
    """Describe a model, downloading it if need be: once for each width and grid among its layers."""
    if random_weights is not None and not is_checkpoint(model):
        raise InputError("Random weights are for `transformers` models. Initialise your own module yourself.")
    network = find_network(model, random_weights) if isinstance(model, str) else model
    if names := list(dict.fromkeys(modules or network.modules)):
        from actstore.models.survey import survey

        return survey(network, names, always_suffix=bool(network.depth))
    return [Model(network, network.input, network.width)]


def find_network(model_id: str, random_weights: int | None = None) -> Network:
    if not is_checkpoint(model_id):
        from actstore.models import custom

        if model_id.startswith(MODULE):
            return custom.from_file(model_id.removeprefix(MODULE))
        return custom.log_mel(model_id) if model_id == LOG_MEL else custom.torchaudio_pipeline(model_id)
    from transformers.models.auto.feature_extraction_auto import FEATURE_EXTRACTOR_MAPPING_NAMES

    checkpoint = Checkpoint.fetch(model_id, random_weights)
    config = checkpoint.load("AutoConfig")
    family = Speech if config.model_type in FEATURE_EXTRACTOR_MAPPING_NAMES else LanguageModel
    return family(model_id, checkpoint, config)
