"""The rows of a dataset, fixed before any model runs.

An utterance's rows follow from its own content, its id and the seed, so they are the same for any
worker count and in any subset of the corpus.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actstore.align.alignment import Alignment, containing
from actstore.corpus import Utterance
from actstore.digest import digest, random_keys
from actstore.errors import InputError, UtteranceError, some, unknown_name
from actstore.models.base import Model
from actstore.store.group import Recipe
from actstore.units import LEVELS, POOLS, find_units

Rows = dict[str, np.ndarray]
"""Row labels by name, all of one length."""

ROW_LABELS = (
    "utterance",
    "speaker",
    "sentence",
    "position",
    "time",
    "word",
    "phone",
    "char_start",
    "char_end",
)
MEMBERS = "_members"  # beside the labels of averaged rows, and not stored: each row's positions


@dataclass(frozen=True, kw_only=True)
class Sampling:
    level: str = "frame"
    pool: str = "mean"
    per_utterance: int | Literal["all"] | None = None
    keep_silence: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        count = self.per_utterance
        if count not in (None, "all") and not (isinstance(count, int) and count > 0):
            raise InputError(f"per_utterance must be a positive whole number or 'all', not {count!r}.")
        for kind, name, known in (("level", self.level, LEVELS), ("pool", self.pool, POOLS)):
            if name not in known:
                raise unknown_name(kind, name, known)

    def recipe(self, model: Model) -> Recipe:
        """The sampling as it applies to this model."""
        modality = model.input.modality
        if (self.level, modality) in {("phone", "text"), ("phone", "array"), ("word", "array")}:
            raise InputError(
                f"{model.network.id} takes {modality} input, which has no {self.level}s. Use another level."
            )
        is_pooled = self.level not in ("frame", "token")
        return {
            "level": self.level if is_pooled else "token" if modality == "text" else "frame",
            "pool": self.pool if is_pooled else "none",
            "per_utterance": self.per_utterance or ("all" if is_pooled else 10 if modality == "text" else 15),
            "keep_silence": self.keep_silence,
            "seed": self.seed,
        }


@dataclass(frozen=True)
class Plan:
    rows: Rows
    skipped: dict[str, str]  # why each missing utterance has no rows

    def __len__(self) -> int:
        return len(self.rows["position"])

    @property
    def labels(self) -> Rows:
        return {name: values for name, values in self.rows.items() if name != MEMBERS}

    @property
    def digest(self) -> str:
        return digest(*(self.rows[name] for name in sorted(self.rows)))


def plan_rows(
    model: Model, utterances: Iterable[Utterance], alignments: Iterable[Alignment], sampling: Sampling
) -> Plan:
    parts, skipped, recipe = [], {}, sampling.recipe(model)
    for utterance, alignment in zip(utterances, alignments, strict=True):
        try:
            parts.append(_utterance_rows(model, utterance, alignment, recipe))
        except UtteranceError as error:
            skipped[utterance.id] = str(error)
    if not parts:
        reasons = some(f"{name}: {reason}" for name, reason in skipped.items())
        raise InputError(f"No utterance gives rows for {model.network.id}. {reasons}.")
    return Plan({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, skipped)


def _utterance_rows(model: Model, utterance: Utterance, alignment: Alignment, recipe: Recipe) -> Rows:
    options = {key: recipe[key] for key in ("level", "pool", "keep_silence")}
    units = find_units(model.input, utterance, alignment, **options)
    if recipe["per_utterance"] != "all":
        # Words and phones are drawn by their order, so that every model gets the same ones.
        numbers = units.positions if recipe["pool"] == "none" else np.arange(len(units.positions))
        keys = random_keys(int(numbers[-1]) + 1, recipe["seed"], utterance.id)[numbers]
        units = units[np.sort(np.argsort(keys)[: recipe["per_utterance"]])]

    constants = {"utterance": utterance.id, "speaker": utterance.speaker, **utterance.columns}
    constants["sentence"] = digest(utterance.text)[:16] if utterance.text else ""  # shared by equal texts
    rows = {
        name: np.array([value], dtype=object).repeat(len(units.times)) for name, value in constants.items()
    }
    rows |= {
        "position": units.positions.astype(np.int32),
        "time": units.times,
        "word": _words_at(utterance, units.spans),
        "phone": units.phones,
        "char_start": units.spans[:, 0].astype(np.int32),
        "char_end": units.spans[:, 1].astype(np.int32),
    }
    return rows if units.members is None else rows | {MEMBERS: units.members}


def _words_at(utterance: Utterance, spans: np.ndarray) -> np.ndarray:
    """The word that each span starts in. Punctuation is its own word, and silence has none."""
    words = utterance.word_spans()
    found = containing(words, spans[:, 0])
    bounds = (words[index] if index >= 0 else span for index, span in zip(found, spans, strict=True))
    return np.array([utterance.text[start:end] for start, end in bounds], dtype=object)
