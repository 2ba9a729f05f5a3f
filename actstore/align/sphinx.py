"""Forced alignment of English with PocketSphinx."""

from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
from pocketsphinx import Decoder

from actstore.align.alignment import SILENCE, Alignment
from actstore.align.pronounce import guess_phones
from actstore.corpus.base import Utterance
from actstore.errors import UtteranceError
from actstore.signals import ANALYSIS_RATE, clipped, is_array, read_array, read_audio

FRAMES_PER_SECOND = 100
PIECE_SECONDS = 60  # the phone pass needs memory for every frame times every phone
_HOP = ANALYSIS_RATE // FRAMES_PER_SECOND
_MISFIT = "its transcript does not fit its audio"


class SphinxAligner:
    """An utterance's result does not depend on those aligned before it."""

    @staticmethod
    def identity() -> str:
        return f"PocketSphinx {version('pocketsphinx')}"

    def __init__(self) -> None:
        self._guessed: set[str] = set()

    @cached_property
    def _decoder(self) -> Decoder:
        # The lattice pass (bestpath) can give word times that the phone pass cannot fill.
        return Decoder(samprate=ANALYSIS_RATE, lm=None, bestpath=False, loglevel="FATAL")

    def align(self, utterance: Utterance) -> Alignment:
        try:
            if is_array(utterance):
                return Alignment(problem="it is an array, not audio", steps=len(read_array(utterance)))
            samples = read_audio(utterance)
        except UtteranceError as error:
            return Alignment(problem=str(error))
        duration = len(samples) / ANALYSIS_RATE
        try:
            return self._align(utterance, samples, duration)
        except UtteranceError as error:
            return Alignment(duration, problem=str(error))

    def _align(self, utterance: Utterance, samples: np.ndarray, duration: float) -> Alignment:
        entries = [(self._entry(utterance.text[slice(*span)]), span) for span in utterance.word_spans()]
        spoken = [(word, span) for word, span in entries if word]
        if not spoken:
            raise UtteranceError("it has no transcript in Latin letters to align")
        audio, names = (clipped(samples) * 32768).astype("<i2"), [word for word, _ in spoken]
        times: list[tuple[float, float]] = []
        phones = []
        for start, stop, piece in self._pieces(audio, names):
            self._find_words(audio[start * _HOP : stop * _HOP], piece)
            self._listen(audio[start * _HOP : stop * _HOP], self._decoder.set_alignment)
            for entry in self._decoder.get_alignment():
                if _is_word(entry.name):
                    times.append(_seconds(start, entry))
                    phones += [(*_seconds(start, each), each.name) for each in entry if each.name != SILENCE]
        words = [(*time, *span) for time, (_, span) in zip(times, spoken, strict=True)]
        return Alignment(duration, words, phones, [word for word in names if word in self._guessed])

    def _pieces(self, audio: np.ndarray, words: list[str]) -> Iterator[tuple[int, int, list[str]]]:
        """Frames and their words. A long recording is cut at its longest pauses, found by a word pass."""
        start, first, frames = 0, 0, len(audio) // _HOP + 1
        if frames > PIECE_SECONDS * FRAMES_PER_SECOND:
            starts, ends = np.array(self._find_words(audio, words)).T
            while frames - start > PIECE_SECONDS * FRAMES_PER_SECOND and first < len(words) - 1:
                last = int(np.searchsorted(starts, start + PIECE_SECONDS * FRAMES_PER_SECOND))
                options = np.arange(
                    max(first + 1, min((first + last) // 2, len(words) - 1)),
                    min(max(last, first + 2), len(words)),
                )
                cut = int(options[(starts[options] - ends[options - 1]).argmax()])
                stop = int(starts[cut] + ends[cut - 1] + 1) // 2
                yield start, stop, words[first:cut]
                start, first = stop, cut
        yield start, frames, words[first:]

    def _find_words(self, audio: np.ndarray, words: list[str]) -> list[tuple[int, int]]:
        """Each word's first and last frame. It also readies the decoder to find the phones inside them."""
        self._listen(audio, lambda: self._decoder.set_align_text(" ".join(words)))
        found = [
            (each.start_frame, each.end_frame) for each in self._decoder.seg() or () if _is_word(each.word)
        ]
        if len(found) != len(words):
            raise UtteranceError(_MISFIT)
        return found

    def _listen(self, audio: np.ndarray, set_search: Callable[[], None]) -> None:
        decoder = self._decoder
        try:
            set_search()
            decoder.reinit_feat()  # forget the last utterance's noise and channel
            decoder.start_utt()
            try:
                decoder.process_raw(audio.tobytes(), full_utt=True)
            finally:
                decoder.end_utt()
        except RuntimeError:
            raise UtteranceError(_MISFIT) from None

    def _entry(self, word: str) -> str:
        """The word's dictionary entry, added if need be; "" if it cannot be pronounced."""
        word = word.lower().replace("’", "'")
        for form in (word, word.strip("'")):
            if self._listed(form):
                return form
        if word not in self._guessed:
            phones = guess_phones(word, self._listed)
            if not phones:
                return ""
            self._decoder.add_word(word, " ".join(phones), update=False)
            self._guessed.add(word)
        return word

    def _listed(self, word: str) -> str | None:
        return None if word in self._guessed else self._decoder.lookup_word(word)


def _is_word(name: str) -> bool:
    return name[0] not in "<[("  # silence, noise, or an empty step


def _seconds(offset: int, entry: Any) -> tuple[float, float]:
    start = offset + entry.start
    return start / FRAMES_PER_SECOND, (start + entry.duration) / FRAMES_PER_SECOND
