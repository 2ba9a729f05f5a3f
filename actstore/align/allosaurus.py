"""Universal phone recognition with Allosaurus, which is GPL-3.0 and so an extra."""

import tempfile
from argparse import Namespace
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from actstore.align.textgrid import Interval
from actstore.corpus.base import Utterance
from actstore.digest import digest, file_digest
from actstore.errors import InputError, UtteranceError, installed
from actstore.signals import ANALYSIS_RATE, clipped

_SHORTEST = 0.1  # seconds; it normalises over an utterance's frames


@dataclass(frozen=True)
class Allosaurus:
    language: str = "ipa"  # an ISO 639-3 code limits the phones to that language's
    model: str = ""  # a model's folder; by default its latest, fetched on first use
    memory = 2**30

    def identity(self) -> str:
        version = installed("allosaurus", "Allosaurus, which is GPL-3.0,", "pip install allosaurus")
        recogniser = _recogniser(self.model)
        if self.language != "ipa" and not recogniser.is_available(self.language):
            raise InputError(
                f"Allosaurus has no language {self.language!r}. Give an ISO 639-3 code, such as cmn."
            )
        weights = digest(file_digest(recogniser.lm.model_path / "model.pt"))[:12]
        return f"Allosaurus {version}, weights {weights}, inventory {self.language}"

    def recognise(self, utterance: Utterance, samples: np.ndarray) -> list[Interval]:
        """Its times are the frames at which it emits a phone, and its durations are all the same."""
        if len(samples) < _SHORTEST * ANALYSIS_RATE or not samples.any():
            raise UtteranceError("it is too short or too quiet for Allosaurus")
        with tempfile.TemporaryDirectory() as scratch:  # it reads 16-bit WAV files only
            soundfile.write(f"{scratch}/audio.wav", clipped(samples), ANALYSIS_RATE, "PCM_16")
            lines = _recogniser(self.model).recognize(f"{scratch}/audio.wav", self.language, timestamp=True)
        found = [
            (float(start), float(length), phone)
            for start, length, phone in map(str.split, lines.splitlines())
        ]
        return [
            (start, round(min(start + length, following), 4), phone)
            for (start, length, phone), (following, *_) in pairwise([*found, (np.inf, 0.0, "")])
        ]


@cache
def _recogniser(model: str) -> Any:
    from allosaurus import app

    try:
        if not model:
            return app.read_recognizer()
        # `read_recognizer` would download its default model even so.
        folder, settings = Path(model), Namespace(device_id=-1, lang="ipa", approximate=False, prior=None)
        return app.Recognizer(
            *(read(folder, settings) for read in (app.read_pm, app.read_am, app.read_lm)), settings
        )
    except OSError as error:
        raise InputError(
            f"Cannot load the Allosaurus model ({error}). Fetch it with `python -m "
            "allosaurus.bin.download_model`, "
            "or name its folder as allosaurus:LANGUAGE:FOLDER."
        ) from None
