"""From an utterance to what a network takes: frames of a signal or tokens of a text, in windows if long."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from actstore.align.alignment import Alignment
from actstore.corpus.base import Utterance
from actstore.errors import InputError, UtteranceError
from actstore.signals import read_array, read_audio

WINDOW_SECONDS = 60  # for models of audio that have no limit of their own

Inputs = dict[str, np.ndarray]
"""A network's arguments, for a batch of one."""


@dataclass(frozen=True)
class Window:
    """One forward pass, which gives the utterance's positions in `keep`."""

    make_inputs: Callable[[], Inputs]
    length: int  # in the network's positions
    offset: int  # the utterance's position of the window's position 0
    keep: range


def windows(total: int, capacity: int, *, causal: bool = False) -> Iterator[tuple[range, range]]:
    """Each window's positions, and those that it answers for.

    Windows are full and overlap by a quarter or more. An overlap is cut in the middle, or at its end for
    a causal model, which has no use for what follows.
    """
    starts = [*range(0, total - capacity, capacity - capacity // 4), max(0, total - capacity)]
    cuts = [
        start + capacity if causal else (start + capacity + after) // 2 for start, after in pairwise(starts)
    ]
    for start, kept in zip(starts, pairwise([0, *cuts, total]), strict=True):
        yield range(start, min(start + capacity, total)), range(*kept)


@dataclass(frozen=True)
class Grid:
    """Frame i needs `field + i * hop` samples, and is centred at `centre + i * hop`."""

    hop: int
    field: int
    centre: float

    def frames(self, samples: int) -> int:
        return max(0, (samples - self.field) // self.hop + 1)


@dataclass(frozen=True)
class Signal:
    """Audio, or an array of time by channel if `channels` is set."""

    rate: float
    grid: Grid
    prepare: Callable[[np.ndarray], Inputs]
    window_seconds: float | None
    channels: int | None = None
    is_padded: bool = False  # `prepare` fills every input up to a whole window

    @property
    def modality(self) -> str:
        return "speech" if self.channels is None else "array"

    def frame_times(self, alignment: Alignment) -> np.ndarray:
        """The centre of each frame's receptive field, in seconds."""
        samples = alignment.steps if self.channels else round(alignment.duration * self.rate)
        if samples < self.grid.field:
            raise UtteranceError(
                alignment.problem
                if not samples and alignment.problem
                else f"it has {samples} samples, and one frame takes {self.grid.field}"
            )
        return (np.arange(self.grid.frames(samples)) * self.grid.hop + self.grid.centre) / self.rate

    def windows(self, utterance: Utterance, last_position: int) -> Iterator[Window]:
        grid, samples = self.grid, self._read(utterance)
        if short := max(0, grid.field + last_position * grid.hop - len(samples)):
            samples = np.pad(samples, (0, short))  # resampling to another rate can lose a sample
        total = grid.frames(len(samples))
        capacity = (
            max(1, grid.frames(round(self.window_seconds * self.rate))) if self.window_seconds else total
        )
        for span, keep in windows(total, capacity):
            stop = None if span.stop == total else (span.stop - 1) * grid.hop + max(grid.field, grid.hop)
            part = samples[span.start * grid.hop : stop]
            yield Window(
                partial(self.prepare, part), capacity if self.is_padded else len(span), span.start, keep
            )

    def example(self, size: int) -> Window:
        """Seeded noise, `size` fiftieths of a second long."""
        return self.example_of(max(self.grid.field, round(size * self.rate / 50)))

    def example_of(self, samples: int) -> Window:
        shape = (samples,) if self.channels is None else (samples, self.channels)
        noise = np.random.default_rng(samples).normal(0.01, 0.1, shape).astype(np.float32)
        frames = self.grid.frames(samples)
        length = self.grid.frames(round((self.window_seconds or 0) * self.rate)) if self.is_padded else frames
        return Window(partial(self.prepare, noise), length, 0, range(frames))

    def _read(self, utterance: Utterance) -> np.ndarray:
        if self.channels is None:
            return read_audio(utterance, int(self.rate))
        values = read_array(utterance)
        if values.shape[1] != self.channels:
            raise InputError(
                f"{utterance.audio} has shape {values.shape}, and the model takes (time, {self.channels})."
            )
        return values


@dataclass(frozen=True)
class Text:
    """Tokens between the special ones of `prefix` and `suffix`, which every window gets."""

    tokenize: Callable[[str], Any]
    prefix: list[int]
    suffix: list[int]
    longest: int
    is_causal: bool
    modality = "text"

    def tokens(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """The positions (n,) and character spans (n, 2) of the tokens that are not special."""
        spans = [
            (end - len(text[start:end].lstrip() or text[start:end]), end)  # some tokens own the space before
            for start, end in self.tokenize(text)["offset_mapping"]
        ]
        return len(self.prefix) + np.arange(len(spans)), np.array(spans, int).reshape(-1, 2)

    def windows(self, utterance: Utterance, last_position: int) -> Iterator[Window]:
        return self._windows(self.tokenize(utterance.text)["input_ids"])

    def example(self, size: int) -> Window:
        """Up to `size` tokens of seeded nonsense."""
        letters = np.random.default_rng(size).choice(list("etaoinshrd"), (size, 3))
        return next(self._windows(self.tokenize(" ".join(map("".join, letters)))["input_ids"][:size]))

    def _windows(self, ids: list[int]) -> Iterator[Window]:
        before = len(self.prefix)
        for span, keep in windows(len(ids), self.longest - before - len(self.suffix), causal=self.is_causal):
            framed = np.array([[*self.prefix, *ids[span.start : span.stop], *self.suffix]])
            kept = range(keep.start + before, keep.stop + before)
            yield Window(partial(dict, input_ids=framed), framed.size, span.start, kept)
