"""Which rows an utterance gives.

They follow from its own content, its id and the seed, so they are the same for any worker count and in any
subset of the corpus.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actstore.align.alignment import Alignment, containing
from actstore.corpus.base import Utterance
from actstore.digest import digest, random_keys
from actstore.errors import InputError, UtteranceError, unknown_name
from actstore.jobs import Rows
from actstore.models.base import Model
from actstore.models.inputs import Signal, Text
from actstore.store.group import Recipe
from actstore.units import LEVELS, POOLS, find_units, words_of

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
MEMBERS = "members"  # a label of averaged rows only: their positions, as in "3-10 14-20"


@dataclass(frozen=True, kw_only=True)
class Sampling:
    level: str = "frame"
    pool: str = "mean"
    per_utterance: int | Literal["all"] | None = None
    share: float = 1.0
    keep_silence: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        count = self.per_utterance
        if count not in (None, "all") and not (isinstance(count, int) and count > 0):
            raise InputError(f"per_utterance must be a positive whole number or 'all', not {count!r}.")
        if not 0 < self.share <= 1:
            raise InputError(f"The share of utterances must be above 0 and at most 1, not {self.share!r}.")
        for kind, name, known in (("level", self.level, LEVELS), ("pool", self.pool, POOLS)):
            if name not in known:
                raise unknown_name(kind, name, known)

    def recipe(self, model: Model) -> Recipe:
        """The sampling as it applies to this model."""
        modality = model.input.modality
        if (self.level, modality) == ("phone", "text"):
            raise InputError(
                f"{model.network.id} takes {modality} input, which has no {self.level}s. Use another level."
            )
        is_pooled = self.level not in ("frame", "token")
        return {
            "level": self.level if is_pooled else "token" if modality == "text" else "frame",
            "pool": self.pool if is_pooled else "none",
            "per_utterance": self.per_utterance or ("all" if is_pooled else 10 if modality == "text" else 15),
            "share": float(self.share),
            "keep_silence": self.keep_silence,
            "seed": self.seed,
        }


def sample_rows(
    source: Signal | Text, recipe: Recipe, utterances: Sequence[Utterance], alignments: Sequence[Alignment]
) -> tuple[Rows, dict[str, str]]:
    """The labels of all their rows, and why each utterance that should have rows has none."""
    kept, parts, skipped = [], [], {}
    for utterance, alignment in zip(utterances, alignments, strict=True):
        if (
            recipe["share"] < 1
            and int(digest("share", recipe["seed"], utterance.id), 16) / 2**128 >= recipe["share"]
        ):
            continue
        try:
            parts.append(_utterance_rows(source, utterance, alignment, recipe))
            kept.append(utterance)
        except UtteranceError as error:
            skipped[utterance.id] = str(error)
    if not kept:
        return {}, skipped
    constants = {
        "utterance": [each.id for each in kept],
        "speaker": [each.speaker for each in kept],
        **{name: [each.columns[name] for each in kept] for name in sorted(kept[0].columns)},
        "sentence": [each.text and digest(each.text)[:16] for each in kept],  # shared by equal texts
    }
    counts = [len(part["position"]) for part in parts]
    rows = {name: np.array(values, dtype=object).repeat(counts) for name, values in constants.items()}
    return rows | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, skipped


def _utterance_rows(
    source: Signal | Text, utterance: Utterance, alignment: Alignment, recipe: Recipe
) -> Rows:
    options, words = (
        {key: recipe[key] for key in ("level", "pool", "keep_silence")},
        words_of(utterance, alignment),
    )
    units = find_units(source, utterance.text, words, alignment, **options)
    if recipe["per_utterance"] != "all" and len(units.positions) > recipe["per_utterance"]:
        # Words and phones are drawn by their order, so that every model gets the same ones.
        numbers = units.positions if recipe["pool"] == "none" else np.arange(len(units.positions))
        keys = random_keys(int(numbers[-1]) + 1, recipe["seed"], utterance.id)[numbers]
        units = units[np.sort(np.argsort(keys)[: recipe["per_utterance"]])]
    # A row's word is the one that it starts in. Punctuation is its own word, and silence has none.
    found = containing(words, units.spans[:, 0]).tolist()
    bounds = (
        words[index] if index >= 0 else span for index, span in zip(found, units.spans.tolist(), strict=True)
    )
    rows = {
        "position": units.positions.astype(np.int32),
        "time": units.times,
        "word": np.array([utterance.text[start:end] for start, end in bounds], dtype=object),
        "phone": units.phones,
        "char_start": units.spans[:, 0].astype(np.int32),
        "char_end": units.spans[:, 1].astype(np.int32),
    }
    if units.members is not None:
        rows[MEMBERS] = np.array([_as_runs(positions) for positions in units.members], dtype=object)
    return rows


def _as_runs(positions: np.ndarray) -> str:
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    return " ".join(f"{run[0]}-{run[-1]}" for run in runs)


def member_positions(runs: str) -> np.ndarray:
    return np.concatenate(
        [np.arange(int(first), int(last) + 1) for first, last in (run.split("-") for run in runs.split())]
    )
