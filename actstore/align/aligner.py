"""Choosing how a corpus gets its words and phones, and running that on its utterances."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from actstore.align.alignment import Alignment
from actstore.align.allosaurus import Allosaurus
from actstore.align.ctc import CtcAligner, CtcRecogniser
from actstore.align.given import GivenAligner
from actstore.align.silence import SilenceFinder
from actstore.align.sphinx import SphinxAligner, SphinxRecogniser
from actstore.align.textgrid import Interval
from actstore.corpus.base import Utterance
from actstore.corpus.reading import Corpus
from actstore.errors import UtteranceError, unknown_name
from actstore.models.ctc import CTC, CtcModel
from actstore.signals import ANALYSIS_RATE, is_array, read_array, read_audio


class _Tool(Protocol):
    @property
    def memory(self) -> int:
        """The bytes of a neural network that is worth a worker of its own, or 0."""

    def identity(self) -> str:
        """Everything that shapes its output. Raises an error that says what to install."""


class WordAligner(_Tool, Protocol):
    def align(self, utterance: Utterance, samples: np.ndarray) -> Alignment: ...


class PhoneRecogniser(_Tool, Protocol):
    def recognise(self, utterance: Utterance, samples: np.ndarray) -> list[Interval]: ...


@dataclass(frozen=True)
class Aligner:
    words: WordAligner
    phones: PhoneRecogniser | None = None  # replaces the phones that came with the words

    @property
    def memory(self) -> int:
        return self.words.memory + (self.phones.memory if self.phones else 0)

    def identity(self) -> str:
        return self.words.identity() + (f"; phones by {self.phones.identity()}" if self.phones else "")

    def align(self, utterance: Utterance) -> Alignment:
        """What cannot be aligned gets an alignment that says why."""
        try:
            if is_array(utterance):
                return self._array_alignment(utterance)
            samples, problem = read_audio(utterance), ""
        except UtteranceError as error:
            samples, problem = np.empty(0, np.float32), str(error)
        try:
            if problem and not isinstance(
                self.words, GivenAligner
            ):  # which still times a text model's tokens
                return Alignment(problem=problem)
            alignment = replace(self.words.align(utterance, samples), problem=problem)
            if self.phones and not problem:
                return replace(alignment, phones=self.phones.recognise(utterance, samples))
            return alignment
        except UtteranceError as error:
            return Alignment(len(samples) / ANALYSIS_RATE, problem=problem or str(error))

    def _array_alignment(self, utterance: Utterance) -> Alignment:
        """An array has words and phones only if they were supplied."""
        steps = len(read_array(utterance))
        try:
            if isinstance(self.words, GivenAligner):
                return replace(self.words.align(utterance, np.empty(0)), steps=steps)
            return Alignment(problem="it is an array, not audio", steps=steps)
        except UtteranceError as error:
            return Alignment(problem=str(error), steps=steps)


def choose_aligner(corpus: Corpus) -> Aligner:
    options = corpus.options
    phones = _recogniser(options.phones) if options.phones else None
    if options.aligner is None and (corpus.has("textgrid") or corpus.has("ctm")):
        return Aligner(GivenAligner(options.word_tier, options.phone_tier), phones)
    has_speech = corpus.has("audio") and not corpus.table["audio"].str.endswith(".npy").any()
    name = options.aligner or ("pocketsphinx" if corpus.has("text") and has_speech and not phones else "none")
    if name.startswith(CTC):
        return Aligner(CtcAligner(CtcModel.find(name)), phones)
    if name not in ("pocketsphinx", "none"):
        raise unknown_name("aligner", name, ["pocketsphinx", f"{CTC}MODEL", "none"])
    return Aligner(SphinxAligner() if name == "pocketsphinx" else SilenceFinder(), phones)


def _recogniser(name: str) -> PhoneRecogniser:
    if name.startswith(CTC):
        return CtcRecogniser(CtcModel.find(name))
    kind, *settings = name.split(":", 2)
    if kind == "allosaurus":
        return Allosaurus(*settings)
    if name != "pocketsphinx":
        raise unknown_name("phone recogniser", name, ["allosaurus[:LANGUAGE]", f"{CTC}MODEL", "pocketsphinx"])
    return SphinxRecogniser()
