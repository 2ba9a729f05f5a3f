"""An utterance's words and phones in time."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

SILENCE = "SIL"
MISFIT = "its transcript does not fit its audio"


@dataclass(frozen=True)
class Alignment:
    duration: float = 0.0  # seconds
    words: Sequence[tuple[float, float, int, int]] = ()  # start, end, first character, end character
    phones: Sequence[tuple[float, float, str]] = ()  # start, end, label; silence is left out
    speech: Sequence[Sequence[float]] = ()  # start and end of each stretch that is not silent
    guessed: list[str] = field(default_factory=list)  # words that the dictionary lacks
    problem: str = ""  # why a speech model cannot use it
    steps: int = 0  # of an array, which has no duration of its own

    def to_json(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Alignment":
        return cls(**json.loads(text))

    def is_silent(self, times: np.ndarray) -> np.ndarray:
        return containing(self.speech, times) < 0

    def spans_at(self, times: np.ndarray) -> np.ndarray:
        """The character span (n, 2) of the word spoken at each time, or -1."""
        spans = np.array([*(word[2:] for word in self.words), (-1, -1)])
        return spans[containing([word[:2] for word in self.words], times)]

    def midpoints_at(self, characters: np.ndarray) -> np.ndarray:
        """The middle, in seconds, of the word that holds each character offset, or NaN."""
        midpoints = np.array([*((word[0] + word[1]) / 2 for word in self.words), np.nan])
        return midpoints[containing([word[2:] for word in self.words], characters)].round(6)

    def phones_at(self, times: np.ndarray) -> np.ndarray:
        """The phone at each time: `SILENCE` where it is silent, and "" where it is unknown."""
        labels = np.array([*(phone[2] for phone in self.phones), ""], dtype=object)
        if not self.phones:
            return labels.repeat(len(times))
        index = containing([phone[:2] for phone in self.phones], times)
        return np.where((index < 0) & np.isfinite(times) & self.is_silent(times), SILENCE, labels[index])


def containing(intervals: Sequence[Sequence[float]] | np.ndarray, points: np.ndarray) -> np.ndarray:
    """The index of the sorted, half-open interval that holds each point, or -1."""
    starts, ends = np.append(intervals, (np.inf, -np.inf)).reshape(-1, 2).T
    index = np.searchsorted(starts, points, side="right") - 1
    return np.where(points < ends[index], index, -1)
