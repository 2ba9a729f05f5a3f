"""The 25 eGeMAPSv02 low-level descriptors, from openSMILE."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from actstore.corpus.base import Utterance
from actstore.errors import installed
from actstore.features.base import Context, Source, Variable, nearest_frames
from actstore.jobs import Rows
from actstore.signals import ANALYSIS_RATE, clipped, read_audio
from actstore.store.group import Recipe

HOP = 0.010
LONG_WINDOW = 0.060
# openSMILE stamps a window with its start. These descriptors use 60 ms windows, and the rest 20 ms.
_FROM_LONG_WINDOW = ("F0semitone", "jitter", "shimmer", "HNR", "LogRelF0", "logRelF0")


@dataclass(frozen=True)
class Acoustics(Source):
    """Each descriptor comes from the window whose centre is nearest to the row's time."""

    name = "acoustics"

    def bind(self, context: Context) -> Source:
        context.require("audio", self.name)
        return self

    def recipe(self) -> Recipe:
        version = installed(
            "opensmile", "openSMILE, whose licence allows research use only,", "pip install opensmile"
        )
        return {"source": f"openSMILE {version}, eGeMAPSv02 low-level descriptors"}

    def variables(self) -> dict[str, Variable]:
        return {"acoustics": Variable(columns=_smile().feature_names)}

    def compute(self, utterance: Utterance, rows: Rows) -> dict[str, np.ndarray]:
        names = _smile().feature_names
        values = np.full((len(rows["time"]), len(names)), np.nan, np.float32)
        timed = np.isfinite(rows["time"])
        samples = read_audio(utterance) if timed.any() else np.empty(0)
        if len(samples) >= LONG_WINDOW * ANALYSIS_RATE:
            windows = _smile()(clipped(samples), ANALYSIS_RATE)[0].T
            is_long = [any(part in name for part in _FROM_LONG_WINDOW) for name in names]
            first_centres = np.where(is_long, LONG_WINDOW / 2, HOP)
            nearest = nearest_frames(rows["time"][timed, None], first_centres, HOP, len(windows))
            values[timed] = np.take_along_axis(windows, nearest, axis=0)
        return {"acoustics": values}


@cache
def _smile() -> Any:
    import opensmile

    return opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02, opensmile.FeatureLevel.LowLevelDescriptors)
