"""Praat TextGrids, in any of their saved forms, and which of their tiers hold words and phones."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from praatio import textgrid
from praatio.utilities.errors import PraatioException

from actstore.corpus.base import Utterance
from actstore.corpus.paths import stem
from actstore.errors import UtteranceError, some
from actstore.tables import column_name

Interval = tuple[float, float, str]

_USUAL_NAMES = {
    "word": ("words", "word", "ort_mau", "ort", "tokensalign", "wrd"),
    "phone": ("phones", "phone", "mau", "phonalign", "phonemes", "phoneme", "phn", "segments"),
}
_PAUSE = re.compile(
    r"<(p:?|eps|sil|s|/s)>|\{(pause|sil|sp|sl)\}|!?SIL(_[BIES])?|sp|sil|pau|h#|epi|#|_+|\.\.\."
)


@dataclass(frozen=True)
class Tier:
    entries: list[Interval]  # the labelled ones; a point starts and ends at its time
    is_points: bool
    end: float


def read_tiers(data: bytes, utterance: Utterance | None = None) -> dict[str, Tier]:
    """A grid that is named after a whole recording is cut down to the utterance's segment of it."""
    with tempfile.TemporaryDirectory() as scratch:  # praatio opens paths only
        Path(scratch, "grid").write_bytes(data)
        try:
            grid = textgrid.openTextgrid(f"{scratch}/grid", False, "silence", "rename")
        except (PraatioException, ValueError, LookupError, AttributeError) as error:
            raise UtteranceError(
                f"its TextGrid cannot be read ({error}); save it from Praat as text"
            ) from None
    is_part = utterance and utterance.segment and stem(utterance.textgrid) != utterance.id.rpartition("/")[2]
    first, last = utterance.bounds() if utterance and is_part else (0, float("inf"))
    return {
        tier.name: Tier(
            [
                (round(max(0, entry[0] - first), 6), round(min(entry[-2], last) - first, 6), entry[-1])
                for entry in tier.entries
                if first <= (entry[0] + entry[-2]) / 2 < last
            ],
            tier.tierType != textgrid.INTERVAL_TIER,
            min(grid.maxTimestamp, last) - first,
        )
        for tier in grid.tiers
    }


def find_tier(tiers: dict[str, Tier], name: str) -> Tier:
    for known in (name, *(each for each in tiers if column_name(each) == column_name(name))):
        if known in tiers:
            return tiers[known]
    raise UtteranceError(f"its TextGrid has no tier {name!r}, only {some(map(repr, tiers), 10)}")


def spoken_tiers(
    tiers: dict[str, Tier], word_tier: str | None, phone_tier: str | None
) -> tuple[list[Interval], list[Interval]]:
    """The words and the phones, without pauses. A grid may lack one of the two."""
    found = [
        find_tier(tiers, name) if name else _usual_tier(tiers, kind)
        for kind, name in (("word", word_tier), ("phone", phone_tier))
    ]
    if not any(found) or any(tier.is_points for tier in found if tier):
        raise UtteranceError(
            f"its TextGrid has the tiers {some(map(repr, tiers), 10)}; name the interval tiers of words and "
            "phones with --word-tier and --phone-tier"
        )
    words, phones = (without_pauses(tier.entries) if tier else [] for tier in found)
    return words, phones


def without_pauses(intervals: list[Interval]) -> list[Interval]:
    return [
        (start, end, label) for start, end, label in intervals if end > start and not _PAUSE.fullmatch(label)
    ]


def _usual_tier(tiers: dict[str, Tier], kind: str) -> Tier | None:
    """By the names that aligners give them, perhaps after a speaker's, as in "anna - words"."""
    for usual in _USUAL_NAMES[kind]:
        names = [
            name
            for name, tier in tiers.items()
            if not tier.is_points and re.fullmatch(rf"(.*_)?{usual}(_\d+)?", column_name(name))
        ]
        if len(names) > 1:
            raise UtteranceError(
                f"its TextGrid has several {kind} tiers, {some(map(repr, names))}; name one with "
                f"--{kind}-tier"
            )
        if names:
            return tiers[names[0]]
    return None
