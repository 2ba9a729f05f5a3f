"""What the spaCy sources share: loading a pipeline, and finding each row's token."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from actstore.align.alignment import containing
from actstore.errors import InputError

DEFAULT_PIPELINE = "en_core_web_md"


@cache
def load_pipeline(name: str) -> Any:
    if not Path(name).is_dir() and not (name.isidentifier() and find_spec(name)):
        raise InputError(
            f"The spaCy pipeline {name!r} is not installed. Check the name, or run "
            f"`python -m spacy download {name}`."
        )
    import spacy

    return spacy.load(name, exclude=["ner", "lemmatizer"])


def pipeline_identity(name: str) -> str:
    return "spaCy {lang}_{name} {version}".format(**load_pipeline(name).meta)


def token_indices(doc: Any, characters: np.ndarray) -> np.ndarray:
    """The index of the token that holds each character offset, or -1."""
    return containing([(token.idx, token.idx + len(token)) for token in doc], characters)
