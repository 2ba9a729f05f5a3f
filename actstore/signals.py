"""An utterance's file as float32: audio as mono at a chosen rate, or an array of time by channel."""

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr

from actstore.corpus.base import Utterance
from actstore.digest import bytes_digest
from actstore.errors import InputError, UtteranceError

ANALYSIS_RATE = 16000  # what the aligner and openSMILE hear


def _read_checked(utterance: Utterance) -> io.BytesIO:
    """The file, checked against the digest that it had when the corpus was read."""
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
    return io.BytesIO(data)


def is_array(utterance: Utterance) -> bool:
    return utterance.audio.endswith(".npy")


def read_array(utterance: Utterance) -> np.ndarray:
    """(time, channels)"""
    try:
        values = np.load(_read_checked(utterance), allow_pickle=False).astype(np.float32, casting="same_kind")
    except (ValueError, EOFError, TypeError, AttributeError):
        raise UtteranceError("its file is not an array of numbers") from None
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise UtteranceError(f"its array, of shape {values.shape}, is not finite numbers of time by channel")
    return np.asarray(values)


def read_extent(utterance: Utterance) -> tuple[float, int]:
    """The seconds of audio or the steps of an array, as the file's header says; 0 if it cannot be read."""
    try:
        if is_array(utterance):
            return 0, len(np.load(utterance.audio, mmap_mode="r", allow_pickle=False))
        return soundfile.info(utterance.audio).duration, 0
    except (OSError, ValueError, EOFError, TypeError, soundfile.LibsndfileError):
        return 0, 0


def read_audio(utterance: Utterance, rate: int = ANALYSIS_RATE) -> np.ndarray:
    try:
        samples, native_rate = soundfile.read(_read_checked(utterance), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UtteranceError(f"its audio cannot be decoded ({error.error_string})") from None
    if not samples.size or not np.isfinite(samples).all():
        raise UtteranceError("its audio is empty or holds values that are not numbers")
    mono = samples.mean(axis=1) if samples.shape[1] > 1 else samples[:, 0]
    return np.asarray(mono if native_rate == rate else soxr.resample(mono, native_rate, rate))


def clipped(samples: np.ndarray) -> np.ndarray:
    """Samples that survive a cast to 16 bits."""
    return np.clip(samples, -1, 32767 / 32768)
