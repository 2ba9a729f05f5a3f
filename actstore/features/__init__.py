"""Feature sources, by name."""

from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any

from actstore.errors import InputError, unknown_name
from actstore.features.acoustics import Acoustics
from actstore.features.articulation import Articulation
from actstore.features.base import FeatureSource, Source, Variable
from actstore.features.lexicon import Lexicon
from actstore.features.own import Function, UsersSource
from actstore.features.phonetics import Phonetics
from actstore.features.spans import Spans, Tier
from actstore.features.speaker import Speaker
from actstore.features.syntax import Morphology, Syntax

__all__ = [
    "SOURCES",
    "Acoustics",
    "Articulation",
    "FeatureSource",
    "Function",
    "Lexicon",
    "Morphology",
    "Phonetics",
    "Spans",
    "Speaker",
    "Syntax",
    "Tier",
    "Variable",
]

SOURCES: dict[str, Any] = {
    source.__name__.lower(): source
    for source in (Acoustics, Phonetics, Articulation, Speaker, Syntax, Morphology, Lexicon, Spans, Tier)
}

Feature = str | FeatureSource | Callable[..., Any]


def find_source(kind: str, /, **options: Any) -> Source:
    if kind not in SOURCES:
        raise unknown_name("feature", kind, SOURCES)
    known = {option.name: option for option in fields(SOURCES[kind]) if option.name[0] != "_"}
    for option in options.keys() - known:
        raise unknown_name(f"option of {kind}", option, known)
    for option in (name for name, each in known.items() if each.default is MISSING and name not in options):
        raise InputError(f"The feature {kind} needs its option `{option}`, as in {kind}:{option}=VALUE.")
    source: Source = SOURCES[kind](**options)
    return source


def as_source(feature: Feature) -> Source:
    """Text is a name, perhaps with options: "lexicon:vectors=cc.de.300.bin,name=fasttext"."""
    if isinstance(feature, str):
        kind, _, settings = feature.partition(":")
        pairs = [setting.partition("=") for setting in settings.split(",") if setting]
        return find_source(kind, **{key: value for key, _, value in pairs})
    if isinstance(feature, Source):
        return feature
    if hasattr(feature, "compute"):
        return UsersSource(feature)  # type: ignore[arg-type]
    if callable(feature):
        return Function(feature)
    raise InputError(f"A feature is a name, a function or a source, not a {type(feature).__name__}.")
