"""Forced alignment of English with PocketSphinx."""

from importlib.metadata import version
from typing import Any

import numpy as np
from pocketsphinx import Decoder

from actstore.align.alignment import SILENCE, Alignment
from actstore.align.pronounce import guess_phones
from actstore.audio import ANALYSIS_RATE, clipped, read_audio
from actstore.corpus.base import Utterance
from actstore.errors import UtteranceError

FRAMES_PER_SECOND = 100
LONGEST_SECONDS = 120  # the phone pass needs memory for every frame times every phone


class SphinxAligner:
    """An utterance's result does not depend on those aligned before it."""

    @staticmethod
    def identity() -> str:
        return f"PocketSphinx {version('pocketsphinx')}"

    def __init__(self) -> None:
        # The lattice pass (bestpath) can give word times that the phone pass cannot fill.
        self._decoder = Decoder(samprate=ANALYSIS_RATE, lm=None, bestpath=False, loglevel="FATAL")
        self._guessed: set[str] = set()

    def align(self, utterance: Utterance) -> Alignment:
        try:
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
        if duration > LONGEST_SECONDS:
            raise UtteranceError(
                f"it lasts {duration:.0f} s, over the aligner's {LONGEST_SECONDS} s; split it"
            )
        words: list[tuple[float, float, int, int]] = []
        phones = []
        for entry in self._decode([word for word, _ in spoken], samples):
            if entry.name[0] in "<[":  # silence or noise
                continue
            words.append((*_seconds(entry), *spoken[len(words)][1]))
            phones += [(*_seconds(phone), phone.name) for phone in entry if phone.name != SILENCE]
        if len(words) != len(spoken):
            raise UtteranceError("its transcript does not fit its audio")
        return Alignment(duration, words, phones, [word for word, _ in spoken if word in self._guessed])

    def _decode(self, words: list[str], samples: np.ndarray) -> Any:
        """One pass finds the words, and a second the phones inside them."""
        decoder = self._decoder
        audio = (clipped(samples) * 32768).astype("<i2").tobytes()

        def listen() -> None:
            decoder.reinit_feat()  # forget the last utterance's noise and channel
            decoder.start_utt()
            try:
                decoder.process_raw(audio, full_utt=True)
            finally:
                decoder.end_utt()

        try:
            decoder.set_align_text(" ".join(words))
            listen()
            decoder.set_alignment()
            listen()
        except RuntimeError:
            raise UtteranceError("its transcript does not fit its audio") from None
        return decoder.get_alignment()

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


def _seconds(entry: Any) -> tuple[float, float]:
    return entry.start / FRAMES_PER_SECOND, (entry.start + entry.duration) / FRAMES_PER_SECOND
