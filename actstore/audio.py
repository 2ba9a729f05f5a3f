"""Audio files as mono float32 at a chosen rate."""

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr

from actstore.corpus.base import Utterance
from actstore.digest import bytes_digest
from actstore.errors import InputError, UtteranceError

ANALYSIS_RATE = 16000  # what the aligner and openSMILE hear


def read_audio(utterance: Utterance, rate: int = ANALYSIS_RATE) -> np.ndarray:
    """The samples, checked against the digest that the file had when the corpus was read."""
    if not utterance.audio_digest:
        raise UtteranceError("it has no readable audio file")
    try:
        data = Path(utterance.audio).read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {utterance.audio}: {error.strerror}. If the corpus has moved, run the extraction "
            "again with its new path; nothing is recomputed."
        ) from None
    if bytes_digest(data) != utterance.audio_digest:
        raise InputError(
            f"{utterance.audio} has changed since it was extracted. Restore it or extract again."
        )
    try:
        samples, native_rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UtteranceError(f"its audio cannot be decoded ({error.error_string})") from None
    if not samples.size or not np.isfinite(samples).all():
        raise UtteranceError("its audio is empty or holds values that are not numbers")
    mono = samples.mean(axis=1)
    return np.asarray(mono if native_rate == rate else soxr.resample(mono, native_rate, rate))


def clipped(samples: np.ndarray) -> np.ndarray:
    """Samples that survive a cast to 16 bits."""
    return np.clip(samples, -1, 32767 / 32768)
