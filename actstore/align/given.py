"""A user's own alignment, tied to the characters of the transcript and checked against it and the audio."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from actstore.align.alignment import Alignment
from actstore.align.textgrid import Interval, read_tiers, spoken_tiers, without_pauses
from actstore.corpus.base import Utterance
from actstore.errors import UtteranceError
from actstore.signals import ANALYSIS_RATE, read_checked

_LEAST_MATCHED = 0.8  # of the letters
_SLACK = 0.25  # seconds by which an alignment's length may differ from its audio's


@dataclass(frozen=True)
class GivenAligner:
    word_tier: str | None = None
    phone_tier: str | None = None
    memory = 0

    def identity(self) -> str:
        tiers = ", ".join(f"{kind} {name!r}" for kind, name in vars(self).items() if name)
        return "supplied" + (f" ({tiers})" if tiers else "")

    def align(self, utterance: Utterance, samples: np.ndarray) -> Alignment:
        duration = len(samples) / ANALYSIS_RATE
        if utterance.ctm:
            words, phones = (without_pauses(json.loads(utterance.ctm)[kind]) for kind in ("words", "phones"))
            phones = [
                (start, end, re.sub("_[BIES]$", "", label)) for start, end, label in phones
            ]  # Kaldi's places
            length = max([duration, *(end for _, end, _ in words + phones)])
        elif utterance.textgrid_digest:
            tiers = read_tiers(read_checked(utterance.textgrid, utterance.textgrid_digest), utterance)
            words, phones = spoken_tiers(tiers, self.word_tier, self.phone_tier)
            length = max(tier.end for tier in tiers.values())
        else:
            raise UtteranceError("it has no alignment among those supplied")
        if duration and abs(length - duration) > _SLACK:
            raise UtteranceError(f"its alignment lasts {length:.2f} s and its audio {duration:.2f} s")
        if not words and not phones:
            raise UtteranceError("its alignment has no words or phones")
        if any(after[0] < before[1] - 0.011 for tier in (words, phones) for before, after in pairwise(tier)):
            raise UtteranceError("its alignment has intervals that overlap")
        speech = [interval[:2] for interval in words or phones]
        return Alignment(duration, place_words(words, utterance) if words else [], phones, speech)


def place_words(words: Sequence[Interval], utterance: Utterance) -> list[tuple[float, float, int, int]]:
    """Each word's times with its span in the text, whatever the case, punctuation and splitting of either."""
    text = utterance.text
    letters = [(index, letter) for index, character in enumerate(text) for letter in _plain(character)]
    spelt = [_plain(label) if label[0] not in "<[" else "" for *_, label in words]
    theirs, ours = "".join(spelt), "".join(letter for _, letter in letters)
    starts = np.cumsum([0, *map(len, spelt)]).tolist()
    pairs = list(pairwise(starts)) if theirs == ours else _nearest_pairs(spelt, utterance)
    whole = {index: span for span in utterance.word_spans() for index in range(*span)}
    placed = []
    for (start, end, _), (first, last) in zip(words, pairs, strict=True):
        if last > first:
            left, right = letters[first][0], letters[last - 1][0] + 1
            # Take in the apostrophes and marks at the edges of the text's own word.
            outer_left, outer_right = whole.get(left, (left,))[0], whole.get(right - 1, (right,))[-1]
            left = left if _plain(text[outer_left:left]) else outer_left
            placed.append((start, end, left, right if _plain(text[right:outer_right]) else outer_right))
    return placed


def _nearest_pairs(spelt: list[str], utterance: Utterance) -> list[tuple[int, int]]:
    """For each aligned word, its range of the text's letters. Words such as <unk> take what lies there."""
    own = [_plain(utterance.text[start:end]) for start, end in utterance.word_spans()]
    starts = np.cumsum([0, *map(len, own)]).tolist()
    pairs, matched = [(0, 0)] * len(spelt), 0
    for kind, first, last, own_first, own_last in SequenceMatcher(
        None, spelt, own, len(own) > 2000
    ).get_opcodes():
        theirs, ours = spelt[first:last], own[own_first:own_last]
        if "".join(theirs) == "".join(ours):
            pairs[first:last] = pairwise((starts[own_first] + np.cumsum([0, *map(len, theirs)])).tolist())
            matched += sum(map(len, ours))
        elif kind == "replace" and len(theirs) == len(ours):
            pairs[first:last] = pairwise(starts[own_first : own_last + 1])
            matched += sum(len(word) for word, label in zip(ours, theirs, strict=True) if not label)
    if matched < _LEAST_MATCHED * max(starts[-1], sum(map(len, spelt))):
        raise UtteranceError("its alignment's words are not those of its transcript")
    return pairs


def _plain(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", text.casefold()) if letter.isalnum())
