"""What the spaCy sources share: choosing and loading a pipeline."""

from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from actstore.errors import InputError
from actstore.features.base import Context

DEFAULT_PIPELINE = "en_core_web_md"
BATCH = 256  # utterances, as in spaCy's own pipelines
BLOCK_ROWS = 1024
_LEAST_STOP_WORDS = 0.25  # English text has about half, and other languages under a sixth


@cache
def load_pipeline(name: str) -> Any:
    if not Path(name).is_dir() and not (name.isidentifier() and find_spec(name)):
        raise InputError(
            f"The spaCy pipeline {name!r} is not installed. Check the name, or run "
            f"`python -m spacy download {name}`."
        )
    import spacy

    return spacy.load(name, exclude=["ner", "lemmatizer"])


@cache
def pipeline_identity(name: str) -> str:
    return "spaCy {lang}_{name} {version}".format(**load_pipeline(name).meta)


def english_pipeline(context: Context, feature: str) -> str:
    """The default pipeline, which would quietly give nonsense for another language."""
    known = load_pipeline(DEFAULT_PIPELINE).Defaults.stop_words
    spans = ((each.text, span) for each in context.utterances() for span in each.word_spans())
    words = [text[start:end].lower() for text, (start, end) in islice(spans, 5000)]
    if len(words) >= 20 and sum(word in known for word in words) < _LEAST_STOP_WORDS * len(words):
        raise InputError(
            f"The corpus does not read like English sentences. Name a spaCy pipeline for its language, as in "
            f"{feature}:pipeline=de_core_news_md, or {DEFAULT_PIPELINE} if it is English."
        )
    return DEFAULT_PIPELINE
