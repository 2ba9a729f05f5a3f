"""Telling speech from silence by loudness alone, for audio without a transcript."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from actstore.align.alignment import Alignment
from actstore.corpus.base import Utterance
from actstore.signals import ANALYSIS_RATE

RATE = 100  # frames a second
_SHORTEST_SOUND, _SHORTEST_PAUSE = 3, 15  # frames; a stop's closure is no pause
_QUIETEST = -75  # dB below full scale


def loud_frames(samples: np.ndarray) -> np.ndarray:
    """Whether each 10 ms is 15 dB above the recording's noise, within 15 to 35 dB below its peaks."""
    hop = ANALYSIS_RATE // RATE
    frames = np.pad(samples, (0, -len(samples) % hop), "edge").reshape(-1, hop)
    levels = 10 * np.log10(frames.var(axis=1) + 1e-12)
    noise, peak = np.percentile(levels, [5, 97])
    loud = np.pad(levels > max(_QUIETEST, np.clip(noise + 15, peak - 35, peak - 15)), _SHORTEST_PAUSE)
    loud = ndimage.binary_closing(
        ndimage.binary_opening(loud, np.ones(_SHORTEST_SOUND)), np.ones(_SHORTEST_PAUSE)
    )
    return np.asarray(loud[_SHORTEST_PAUSE:-_SHORTEST_PAUSE])


def unexplained_share(alignment: Alignment, samples: np.ndarray) -> float:
    """The share of loud frames that the alignment takes for silence."""
    times = (np.flatnonzero(loud_frames(samples)) + 0.5) / RATE
    return float(alignment.is_silent(times).mean()) if len(times) else 0.0


@dataclass(frozen=True)
class SilenceFinder:
    """Stands in for an aligner: it finds no words, only where there is sound."""

    memory = 0

    def identity(self) -> str:
        return "none; silence by loudness"

    def align(self, utterance: Utterance, samples: np.ndarray) -> Alignment:
        edges = np.flatnonzero(np.diff(loud_frames(samples), prepend=False, append=False)) / RATE
        return Alignment(len(samples) / ANALYSIS_RATE, speech=edges.reshape(-1, 2).tolist())
