"""Forced alignment and phone recognition with any `transformers` CTC model."""

from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from actstore.align.alignment import MISFIT, Alignment
from actstore.align.silence import RATE, loud_frames
from actstore.align.textgrid import Interval, without_pauses
from actstore.corpus.base import Utterance
from actstore.errors import UtteranceError
from actstore.models.ctc import CtcModel
from actstore.signals import ANALYSIS_RATE

_MOST_CELLS = 500_000_000  # frames times states, a byte each: about ten minutes of speech
_WORST_LOSS = 4.0  # nats for each token, against the model's own best path
_REACH = 0.2  # seconds that a word may extend beyond its first and last token


@dataclass(frozen=True)
class _Ctc:
    model: CtcModel

    @property
    def memory(self) -> int:
        return self.model.memory

    def identity(self) -> str:
        return self.model.identity()


class CtcAligner(_Ctc):
    def align(self, utterance: Utterance, samples: np.ndarray) -> Alignment:
        model = self.model
        spelt = [
            (model.spell(utterance.text[start:end]), (start, end)) for start, end in utterance.word_spans()
        ]
        spelt = [(tokens, span) for tokens, span in spelt if tokens]
        if not spelt:
            raise UtteranceError(f"it has no transcript in the alphabet of {model.network.id}")
        tokens = [token for word, _ in spelt for token in (*word, *model.separator)]
        scores, times = model.log_probabilities(utterance)
        states, score = best_path(scores, np.array(tokens), model.blank)
        if scores.max(axis=1).sum() - score > _WORST_LOSS * len(tokens):
            raise UtteranceError(MISFIT)
        starts = np.cumsum([0, *(len(word) + len(model.separator) for word, _ in spelt)])[:-1]
        lasts = starts + [len(word) - 1 for word, _ in spelt]
        half = model.hop / 2
        cores = np.array(
            [
                times[np.searchsorted(states, 2 * starts + 1)] - half,
                times[np.searchsorted(states, 2 * lasts + 1, "right") - 1] + half,
            ]
        ).T
        bounds = _widened(cores, loud_frames(samples)).clip(0, len(samples) / ANALYSIS_RATE).round(4).tolist()
        words = [(start, end, *span) for (start, end), (_, span) in zip(bounds, spelt, strict=True)]
        return Alignment(len(samples) / ANALYSIS_RATE, words, speech=bounds)


class CtcRecogniser(_Ctc):
    def recognise(self, utterance: Utterance, samples: np.ndarray) -> list[Interval]:
        """Each phone covers the frames at which the model emits it, which are often just one."""
        model = self.model
        scores, times = model.log_probabilities(utterance)
        phones, first = [], 0
        for token, run in groupby(scores.argmax(axis=1)):
            last = first + len(list(run))
            if token not in model.unspoken:
                start, end = times[first] - model.hop / 2, times[last - 1] + model.hop / 2
                phones.append((round(max(0, start), 4), round(end, 4), model.labels[token]))
            first = last
        return without_pauses(phones)


def best_path(scores: np.ndarray, tokens: np.ndarray, blank: int) -> tuple[np.ndarray, float]:
    """Viterbi over log probabilities (frames, classes). State 2i + 1 is token i; the rest are blanks."""
    classes = np.full(2 * len(tokens) + 1, blank)
    classes[1::2] = tokens
    if len(scores) * len(classes) > _MOST_CELLS:
        raise UtteranceError("it is too long for CTC alignment; cut it into segments of under ten minutes")
    leap = np.full(len(classes), -np.inf)  # a blank can be left out between differing tokens
    leap[3::2] = np.where(tokens[1:] != tokens[:-1], 0, -np.inf)
    best = np.full(len(classes) + 2, -np.inf)  # with two states of margin in front
    best[2:4] = scores[0, classes[:2]]
    steps = np.zeros((len(scores), len(classes)), np.int8)
    for frame in range(1, len(scores)):
        ways = np.array([best[2:], best[1:-1], best[:-2] + leap])
        steps[frame] = ways.argmax(axis=0)
        best[2:] = ways.max(axis=0) + scores[frame, classes]
    state = len(classes) - 2 + int(best[-2:].argmax())
    score, states = float(best[state + 2]), np.empty(len(scores), int)
    if not np.isfinite(score):
        raise UtteranceError(MISFIT)
    for frame in reversed(range(len(scores))):
        states[frame] = state
        state -= int(steps[frame, state])
    return states, score


def _widened(cores: np.ndarray, loud: np.ndarray) -> np.ndarray:
    """A model emits a word in part of its time. The sound between two words is shared out between them."""
    quiet = np.concatenate([[-np.inf], (np.flatnonzero(~loud) + 0.5) / RATE, [np.inf]])
    starts, ends = cores.T
    before, after = quiet[np.searchsorted(quiet, starts) - 1], quiet[np.searchsorted(quiet, ends)]
    wide = np.array([np.maximum(starts - _REACH, before), np.minimum(ends + _REACH, after)]).T
    for left, right in pairwise(range(len(cores))):
        if wide[left, 1] > wide[right, 0]:
            wide[left, 1] = wide[right, 0] = (ends[left] + starts[right]) / 2
    return wide
