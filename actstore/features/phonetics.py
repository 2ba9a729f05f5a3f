"""Phones at each row's time: the alignment's own, or the posteriors of `ppgs` or of a CTC phone model."""

import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from actstore.corpus.base import Utterance
from actstore.digest import file_digest
from actstore.errors import InputError, UtteranceError, installed, unknown_name
from actstore.features.base import Context, Lookup, Source, Values, Variable, nearest_frames
from actstore.jobs import Rows
from actstore.models.checkpoint import hub_file
from actstore.models.ctc import CTC, CtcModel
from actstore.signals import ANALYSIS_RATE, read_audio
from actstore.store.group import Recipe

_PPGS_INSTALL = (
    "pip install --no-deps ppgs==0.0.9 espnet==202511 && "
    "pip install torchaudio yapecs pypar torchutil librosa 'moviepy>=2' opencv-python-headless"
)
_PPGS_HOP, _PPGS_SHORTEST = 160, 433  # samples


@dataclass(frozen=True)
class Phonetics(Lookup):
    source: str = "alignment"  # or "ppgs", "ppgs:CHECKPOINT", "ctc:MODEL"
    name: str = "phonetics"
    label = "phone"

    def bind(self, context: Context) -> Source:
        if self.source == "alignment":
            require_phones(context, self.name)
            return self
        context.require("audio", "phone posteriors")
        if self.source.startswith(CTC):
            return _Posteriors(self.name, _CtcPosteriors(CtcModel.find(self.source)))
        kind, _, checkpoint = self.source.partition(":")
        if kind != "ppgs":
            raise unknown_name("source of phonetics", self.source, ["alignment", "ppgs", f"{CTC}MODEL"])
        return _Posteriors(self.name, _Ppgs(checkpoint and str(Path(checkpoint).expanduser().resolve())))

    def recipe(self) -> Recipe:
        return {"source": "the alignment's phones"}

    def variables(self) -> dict[str, Variable]:
        return {self.name: Variable(labels=True)}

    def look_up(self, labels: list[str]) -> Values:
        return {self.name: labels}


def require_phones(context: Context, feature: str) -> None:
    if list(context.counts("phone")) == [""] or not any(map(context.has, ("audio", "textgrid", "ctm"))):
        raise InputError(
            f"These rows have no phones, so they cannot have {feature}. Extract speech with an "
            "alignment that has phones, or with a recogniser such as --phones pocketsphinx."
        )


@dataclass(frozen=True)
class _CtcPosteriors:
    model: CtcModel

    def identity(self) -> str:
        return self.model.identity()

    def describe(self) -> tuple[list[str], int]:
        return self.model.labels, self.model.memory

    def frames(self, utterance: Utterance) -> tuple[np.ndarray, float, float]:
        scores, times = self.model.log_probabilities(utterance)
        return np.exp(scores), times[0], self.model.hop


@dataclass(frozen=True)
class _Ppgs:
    checkpoint: str

    def identity(self) -> str:
        version = installed("ppgs", "ppgs", _PPGS_INSTALL)
        return f"ppgs {version}, weights {file_digest(self._weights())[:12]}"

    def describe(self) -> tuple[list[str], int]:
        return list(_import_ppgs().PHONEMES), 2**30

    def frames(self, utterance: Utterance) -> tuple[np.ndarray, float, float]:
        import torch

        samples = read_audio(utterance)
        if len(samples) < _PPGS_SHORTEST:
            raise UtteranceError("it is too short for ppgs")
        with warnings.catch_warnings(action="ignore"):  # about its own use of PyTorch
            gpu = 0 if torch.cuda.is_available() else None
            found = _import_ppgs().from_audio(
                torch.tensor(samples)[None, None], ANALYSIS_RATE, checkpoint=self._weights(), gpu=gpu
            )
        return found[0].T.float().cpu().numpy(), _PPGS_HOP / 2 / ANALYSIS_RATE, _PPGS_HOP / ANALYSIS_RATE

    def _weights(self) -> Path:
        if self.checkpoint and not Path(self.checkpoint).is_file():
            raise InputError(f"There is no ppgs checkpoint at {self.checkpoint}. Check the path.")
        return Path(self.checkpoint) if self.checkpoint else hub_file("CameronChurchwell/ppgs", "mel-800k.pt")


@cache
def _import_ppgs() -> Any:
    try:
        with mock.patch.object(sys, "argv", sys.argv[:1]):  # it would run the file after any --config
            import ppgs
    except (ImportError, OSError) as error:
        raise InputError(
            f"ppgs does not import ({error}). It needs a torchaudio that matches your torch: "
            f"`{_PPGS_INSTALL}`."
        ) from None
    return ppgs


@dataclass(frozen=True)
class _Posteriors(Source):
    """Each row takes the frame whose centre is nearest to its time."""

    name: str
    model: _CtcPosteriors | _Ppgs

    @property
    def memory(self) -> int:
        return self.model.describe()[1]

    def recipe(self) -> Recipe:
        return {"source": f"posteriors of {self.model.identity()}"}

    def variables(self) -> dict[str, Variable]:
        return {self.name: Variable(columns=self.model.describe()[0])}

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        values = np.full((len(rows["time"]), len(self.model.describe()[0])), np.nan, np.float32)
        if (timed := np.isfinite(rows["time"])).any():
            frames, first, hop = self.model.frames(utterance)
            values[timed] = frames[nearest_frames(rows["time"][timed], first, hop, len(frames))]
        return {self.name: values}
