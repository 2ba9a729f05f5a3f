"""The rows of a dataset, fixed before any model runs.

An utterance's rows follow from its own content, its id and the seed, so they are the same for any
worker count and in any subset of the corpus.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actstore.align.alignment import SILENCE, Alignment, containing
from actstore.corpus import Utterance
from actstore.digest import digest, random_keys
from actstore.errors import InputError, UtteranceError, some
from actstore.models.base import Model, SpeechModel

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
DEFAULT_ROWS_PER_UTTERANCE = {"speech": 15, "text": 10}


@dataclass(frozen=True, kw_only=True)
class Sampling:
    per_utterance: int | Literal["all"] | None = None
    keep_silence: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        count = self.per_utterance
        if count not in (None, "all") and not (isinstance(count, int) and count > 0):
            raise InputError(f"per_utterance must be a positive whole number or 'all', not {count!r}.")

    def count_for(self, model: Model) -> int | Literal["all"]:
        return self.per_utterance or DEFAULT_ROWS_PER_UTTERANCE[model.modality]


@dataclass(frozen=True)
class Plan:
    rows: Rows
    skipped: dict[str, str]  # why each missing utterance has no rows

    def __len__(self) -> int:
        return len(self.rows["position"])

    @property
    def digest(self) -> str:
        return digest(*(self.rows[name] for name in sorted(self.rows)))


def plan_rows(
    model: Model, utterances: Iterable[Utterance], alignments: Iterable[Alignment], sampling: Sampling
) -> Plan:
    parts, skipped = [], {}
    for utterance, alignment in zip(utterances, alignments, strict=True):
        try:
            parts.append(_utterance_rows(model, utterance, alignment, sampling))
        except UtteranceError as error:
            skipped[utterance.id] = str(error)
    if not parts:
        reasons = some(f"{name}: {reason}" for name, reason in skipped.items())
        raise InputError(f"No utterance gives rows for {model.id}. {reasons}.")
    return Plan({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, skipped)


def _utterance_rows(model: Model, utterance: Utterance, alignment: Alignment, sampling: Sampling) -> Rows:
    if isinstance(model, SpeechModel):
        if alignment.problem and not (sampling.keep_silence and alignment.duration):
            raise UtteranceError(alignment.problem)
        times = model.frame_times(alignment.duration)
        positions, spans = np.arange(len(times)), alignment.spans_at(times)
        if not sampling.keep_silence:
            positions = positions[spans[:, 0] >= 0]
            times, spans = times[positions], spans[positions]
    else:
        positions, spans = model.tokens(utterance.text)
        times = alignment.midpoints_at(spans[:, 0])
    if not len(positions):
        raise UtteranceError("it has no token or non-silent frame")

    count = sampling.count_for(model)
    if count != "all":
        keys = random_keys(int(positions[-1]) + 1, sampling.seed, utterance.id)[positions]
        chosen = np.sort(np.argsort(keys)[:count])
        positions, times, spans = positions[chosen], times[chosen], spans[chosen]

    constants = {"utterance": utterance.id, "speaker": utterance.speaker, **utterance.columns}
    constants["sentence"] = digest(utterance.text)[:16] if utterance.text else ""  # shared by equal texts
    phones = alignment.phones_at(times)
    return {
        name: np.array([value], dtype=object).repeat(len(positions)) for name, value in constants.items()
    } | {
        "position": positions.astype(np.int32),
        "time": times,
        "word": _words_at(utterance, spans),
        "phone": np.where((phones == SILENCE) & bool(alignment.problem), "", phones),
        "char_start": spans[:, 0].astype(np.int32),
        "char_end": spans[:, 1].astype(np.int32),
    }


def _words_at(utterance: Utterance, spans: np.ndarray) -> np.ndarray:
    """The word that each span starts in. Punctuation is its own word, and silence has none."""
    words = utterance.word_spans()
    found = containing(words, spans[:, 0])
    bounds = (words[index] if index >= 0 else span for index, span in zip(found, spans, strict=True))
    return np.array([utterance.text[start:end] for start, end in bounds], dtype=object)
