"""Forced alignment and phone recognition of English with PocketSphinx."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from pocketsphinx import Decoder, get_model_path

from actstore.align.alignment import MISFIT, SILENCE, Alignment
from actstore.align.pronounce import guess_phones
from actstore.align.silence import unexplained_share
from actstore.align.textgrid import Interval
from actstore.corpus.base import Utterance
from actstore.errors import UtteranceError
from actstore.signals import ANALYSIS_RATE, clipped

FRAMES_PER_SECOND = 100
PIECE_SECONDS = 60  # the phone pass needs memory for every frame times every phone
_HOP = ANALYSIS_RATE // FRAMES_PER_SECOND
# Acoustic scores for each frame. Read English gets -8 to -15 in its words, learners and children -12 to -28,
# and another utterance's transcript mostly under -35, with many phones as short as the model allows.
_WORST_IN_WORDS, _WORST_IF_SQUEEZED, _WORST_OVERALL = -35, -26, -15
_SQUEEZED_SECONDS, _MOST_SQUEEZED = 0.035, 0.25
_MOST_UNEXPLAINED = 0.4  # of the sound, outside all words

_decoders = threading.local()  # loading one takes as long as aligning several utterances


@dataclass(frozen=True)
class _Sphinx:
    memory = 0

    def identity(self) -> str:
        return f"PocketSphinx {version('pocketsphinx')}"


class SphinxAligner(_Sphinx):
    def align(self, utterance: Utterance, samples: np.ndarray) -> Alignment:
        if not hasattr(_decoders, "words"):
            _decoders.words = WordDecoder()
        decoder: WordDecoder = _decoders.words
        return decoder.align(utterance, samples)


class SphinxRecogniser(_Sphinx):
    def recognise(self, utterance: Utterance, samples: np.ndarray) -> list[Interval]:
        if not hasattr(_decoders, "phones"):
            model = get_model_path("en-us/en-us-phone.lm.bin")
            _decoders.phones = Decoder(
                allphone=model, lm=None, lw=2.0, beam=1e-20, pbeam=1e-20, loglevel="FATAL"
            )
        _listen(_decoders.phones, _pcm(samples), lambda: None)
        return [
            (each.start_frame / FRAMES_PER_SECOND, (each.end_frame + 1) / FRAMES_PER_SECOND, each.word)
            for each in _decoders.phones.seg() or ()
            if each.word != SILENCE and each.word[0] != "+"  # noise
        ]


class WordDecoder:
    """An utterance's result does not depend on those aligned before it."""

    def __init__(self) -> None:
        self._guessed: set[str] = set()
        # The lattice pass (bestpath) can give word times that the phone pass cannot fill.
        self._decoder = Decoder(samprate=ANALYSIS_RATE, lm=None, bestpath=False, loglevel="FATAL")

    def align(self, utterance: Utterance, samples: np.ndarray) -> Alignment:
        entries = [(self._entry(utterance.text[slice(*span)]), span) for span in utterance.word_spans()]
        spoken = [(word, span) for word, span in entries if word]
        names = [word for word, _ in spoken]
        guessed = [word for word in names if word in self._guessed]
        if not entries:
            raise UtteranceError("it has no transcript")
        if not names or (len(entries) >= 4 and len(names) - len(guessed) < len(entries) / 2):
            raise UtteranceError("its transcript is not English; use --aligner ctc:MODEL or --aligner none")
        audio, score, word_score = _pcm(samples), 0, 0
        times: list[tuple[float, float]] = []
        phones = []
        for start, stop, piece in self._pieces(audio, names):
            self._find_words(audio[start * _HOP : stop * _HOP], piece)
            _listen(self._decoder, audio[start * _HOP : stop * _HOP], self._decoder.set_alignment)
            for entry in self._decoder.get_alignment():
                score += entry.score
                if _is_word(entry.name):
                    word_score += entry.score
                    times.append(_seconds(start, entry))
                    phones += [(*_seconds(start, each), each.name) for each in entry if each.name != SILENCE]
        words = [(*time, *span) for time, (_, span) in zip(times, spoken, strict=True)]
        alignment = Alignment(len(samples) / ANALYSIS_RATE, words, phones, times, guessed)
        in_words = word_score / FRAMES_PER_SECOND / sum(end - start for start, end in times)
        squeezed = np.mean([end - start < _SQUEEZED_SECONDS for start, end, _ in phones])
        if in_words < (_WORST_IN_WORDS if squeezed < _MOST_SQUEEZED else _WORST_IF_SQUEEZED):
            raise UtteranceError(MISFIT)
        if (
            score < _WORST_OVERALL * len(audio) / _HOP
            and unexplained_share(alignment, samples) > _MOST_UNEXPLAINED
        ):
            raise UtteranceError("its transcript covers only part of its speech")
        return alignment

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
        _listen(self._decoder, audio, lambda: self._decoder.set_align_text(" ".join(words)))
        found = [
            (each.start_frame, each.end_frame) for each in self._decoder.seg() or () if _is_word(each.word)
        ]
        if len(found) != len(words):
            raise UtteranceError(MISFIT)
        return found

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


def _pcm(samples: np.ndarray) -> np.ndarray:
    return (clipped(samples) * 32768).astype("<i2")


def _listen(decoder: Decoder, audio: np.ndarray, set_search: Callable[[], None]) -> None:
    try:
        set_search()
        decoder.reinit_feat()  # forget the last utterance's noise and channel
        decoder.start_utt()
        try:
            decoder.process_raw(audio.tobytes(), full_utt=True)
        finally:
            decoder.end_utt()
    except RuntimeError:
        raise UtteranceError(MISFIT) from None


def _is_word(name: str) -> bool:
    return name[0] not in "<[("  # silence, noise, or an empty step


def _seconds(offset: int, entry: Any) -> tuple[float, float]:
    start = offset + entry.start
    return start / FRAMES_PER_SECOND, (start + entry.duration) / FRAMES_PER_SECOND
