"""Training the encoders that a study aligns. Their weights are kept, so a rerun trains nothing."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from actstore.corpus.reading import Corpus
from actstore.digest import digest
from actstore.errors import InputError
from actstore.models import find_network
from actstore.request import Request
from actstore.store.store import Store
from cluster.study import Alignment, Study

log = logging.getLogger("actstore")

Sides = dict[str, str]
"""Whether each utterance was for "training" or for "test"."""


def train_encoders(study: Study, corpus: Corpus, store: Store, folder: Path) -> tuple[list[Request], Sides]:
    """The requests for the trained encoders, and the split that they all kept to."""
    requests, splits = [], []
    for request, entry in zip(study.requests(), study.models, strict=True):
        if entry.align:
            path = folder / f"{request.dataset}.safetensors"
            splits.append(_train(study, entry.id, entry.align, corpus, store, path))
            requests.append(
                replace(request, name=request.dataset, model=f"{entry.id.partition('@')[0]}@{path}")
            )
    if any(each != splits[0] for each in splits):
        raise InputError(
            "The aligned encoders' targets cover different utterances. Align them to one dataset."
        )
    return requests, splits[0] if splits else {}


def _train(study: Study, model: str, options: Alignment, corpus: Corpus, store: Store, path: Path) -> Sides:
    from safetensors.torch import save_file

    from actstore.models.custom import Module
    from probes.training.contrastive import align_encoder

    encoder, targets = find_network(model), store.dataset_group(options.targets)
    assert isinstance(encoder, Module)
    numbers = [targets.manifest().recipe, vars(targets.array("activations").record())]
    key = digest(encoder.recipe, options.model_dump(), study.split.model_dump(), numbers)
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as saved:
        if (saved.metadata() or {}).get("key") == key:
            log.info("%s is trained already", path.stem)
            return dict(json.loads(saved.metadata()["sides"]))
    settings = options.model_dump(exclude={"targets"})
    aligned = align_encoder(encoder, corpus, store[options.targets], split=study.split.build(), **settings)
    sides = dict.fromkeys(aligned.training, "training") | dict.fromkeys(aligned.test, "test")
    weights = {name: each.clone() for name, each in aligned.encoder.build().state_dict().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    aligned.losses.to_csv(path.with_suffix(".csv"))
    save_file(weights, path, {"key": key, "sides": json.dumps(sides)})
    return sides


def describe_training(study: Study) -> list[str]:
    return [
        f"{request.dataset} was trained on the training side of the split to pick its utterance's mean in "
        f"{options.targets}, through a linear head on its mean output: symmetric InfoNCE with a learned "
        "temperature, "
        f"AdamW at {options.learning_rate:g}, batches of up to {options.batch_size:,}, and the best of "
        f"{options.epochs} "
        "epochs by the loss on the first fold."
        for request, entry in zip(study.requests(), study.models, strict=True)
        if (options := entry.align)
    ]
