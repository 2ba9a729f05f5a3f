"""Feature sources, by name."""

from dataclasses import fields
from typing import Any

from actstore.errors import unknown_name
from actstore.features.acoustics import Acoustics
from actstore.features.base import FeatureSource, Variable
from actstore.features.labels import Phonetics, Speaker
from actstore.features.lexicon import Lexicon
from actstore.features.syntax import Syntax

__all__ = ["SOURCES", "Acoustics", "FeatureSource", "Lexicon", "Phonetics", "Speaker", "Syntax", "Variable"]

SOURCES: dict[str, Any] = {source.name: source for source in (Acoustics, Phonetics, Speaker, Syntax, Lexicon)}


def find_source(name: str, **options: Any) -> FeatureSource:
    if name not in SOURCES:
        raise unknown_name("feature", name, SOURCES)
    known = [option.name for option in fields(SOURCES[name])]
    for option in options.keys() - set(known):
        raise unknown_name(f"option of {name}", option, known)
    source: FeatureSource = SOURCES[name](**options)
    return source
