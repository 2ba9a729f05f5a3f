"""What a row can stand for: a frame or token, or the frames or tokens of a word, phone or utterance."""

from dataclasses import dataclass, replace

import numpy as np

from actstore.align.alignment import Alignment, containing
from actstore.corpus.base import Utterance
from actstore.errors import UtteranceError
from actstore.models.inputs import Signal, Text

LEVELS = ("frame", "token", "word", "phone", "utterance")
POOLS = ("mean", "first", "last", "centre")


@dataclass(frozen=True)
class Units:
    """An utterance's candidate rows, in order."""

    positions: np.ndarray  # for each, its position; for a mean, the first
    times: np.ndarray
    spans: np.ndarray  # (n, 2) characters, or -1
    phones: np.ndarray
    members: np.ndarray | None = None  # for each, an array of the positions to average

    def __getitem__(self, chosen: np.ndarray) -> "Units":
        return replace(self, **{name: each[chosen] for name, each in vars(self).items() if each is not None})


def words_of(utterance: Utterance, alignment: Alignment) -> list[tuple[int, int]]:
    """The words' character spans. An alignment's own, such as "well-known" as one, outrank the text's."""
    spans, aligned = utterance.word_spans(), [(word[2], word[3]) for word in alignment.words]
    if not aligned or aligned == spans:
        return spans
    is_free = (containing(aligned, np.array(spans, int).reshape(-1, 2) - [0, 1]) < 0).all(axis=1)
    return sorted(
        [*aligned, *(span for span, free in zip(spans, np.atleast_1d(is_free), strict=True) if free)]
    )


def find_units(
    source: Signal | Text,
    text: str,
    words: list[tuple[int, int]],
    alignment: Alignment,
    *,
    level: str,
    pool: str,
    keep_silence: bool,
) -> Units:
    every = _tokens(source, text, alignment) if isinstance(source, Text) else _frames(source, alignment)
    is_silent = np.zeros(len(every.times), bool)
    if source.modality == "speech" and not keep_silence:
        is_silent = alignment.is_silent(every.times)
    if (
        alignment.problem
        and isinstance(source, Signal)
        and ((source.modality == "speech" and not keep_silence) or level in ("word", "phone"))
    ):
        raise UtteranceError(alignment.problem)
    if is_silent.all():
        raise UtteranceError("it has no token or non-silent frame")
    if level in ("frame", "token"):
        return every[~is_silent]

    if level == "utterance":
        groups = [np.flatnonzero(~is_silent)]
        whole = Units(np.zeros(1), np.array([np.nan]), np.array([[-1, -1]]), np.array([""], dtype=object))
    else:
        groups, whole = _words(every, words) if isinstance(source, Text) else _spoken(every, alignment, level)
    if pool != "mean":
        picks = np.array(
            [group[{"first": 0, "last": -1, "centre": len(group) // 2}[pool]] for group in groups]
        )
        return replace(
            every[picks], spans=whole.spans, phones=whole.phones if level == "phone" else every.phones[picks]
        )
    members = np.fromiter((every.positions[group] for group in groups), object)
    return replace(whole, positions=np.array([each[0] for each in members]), members=members)


def _frames(source: Signal, alignment: Alignment) -> Units:
    times = source.frame_times(alignment)
    return Units(np.arange(len(times)), times, alignment.spans_at(times), alignment.phones_at(times))


def _tokens(source: Text, text: str, alignment: Alignment) -> Units:
    positions, spans = source.tokens(text)
    times = alignment.midpoints_at(spans[:, 0])
    return Units(positions, times, spans, alignment.phones_at(times))


def _words(tokens: Units, spans: list[tuple[int, int]]) -> tuple[list[np.ndarray], Units]:
    """Each word's tokens: those that end in it or start in it. Punctuation between words has no row."""
    words = np.array(spans, int).reshape(-1, 2)
    firsts = np.searchsorted(tokens.spans[:, 1], words[:, 0], "right")
    ends = np.searchsorted(tokens.spans[:, 0], words[:, 1])
    has_tokens = ends > firsts
    if not has_tokens.any():
        raise UtteranceError("it has no word")
    groups = [np.arange(first, end) for first, end in zip(firsts[has_tokens], ends[has_tokens], strict=True)]
    return groups, replace(tokens[ends[has_tokens] - 1], spans=words[has_tokens])


def _spoken(frames: Units, alignment: Alignment, level: str) -> tuple[list[np.ndarray], Units]:
    """Each word's or phone's frames: those centred in it, or else the nearest one."""
    bounds = np.array(
        [each[:2] for each in (alignment.words if level == "word" else alignment.phones)], float
    )
    if not len(bounds):
        remedy = "a transcript" if level == "word" else "an alignment with phones, or --phones"
        raise UtteranceError(f"no {level} was found in it; {level}s come from {remedy}")
    middles, edges = bounds.mean(1).round(6), np.searchsorted(frames.times, bounds)
    groups = [
        np.arange(first, end) if end > first else np.abs(frames.times - middle).argmin(keepdims=True)
        for (first, end), middle in zip(edges, middles, strict=True)
    ]
    return groups, Units(edges[:, 0], middles, alignment.spans_at(middles), alignment.phones_at(middles))
