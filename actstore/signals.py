"""An utterance's file as float32: audio as mono at a chosen rate, or an array of time by channel."""

import io
from functools import lru_cache

import numpy as np
import soundfile
import soxr

from actstore.corpus.base import Utterance
from actstore.digest import bytes_digest
from actstore.errors import InputError, UtteranceError
from actstore.store.folder import Folder, read_file

ANALYSIS_RATE = 16000  # what the aligner and openSMILE hear
_OVERSHOOT = 0.5  # seconds by which a segment may outlast its recording, as in Kaldi


def read_checked(file: str, expected: str) -> bytes:
    """A corpus's file, checked against the digest that it had when the corpus was read."""
    try:
        data = read_file(file)
    except FileNotFoundError:
        raise InputError(
            f"Cannot find {file}. If the corpus has moved, run the extraction again with its new path; "
            "nothing is recomputed."
        ) from None
    if bytes_digest(data) != expected:
        raise InputError(f"{file} has changed since it was extracted. Restore it or extract again.")
    return data


_read_recording = lru_cache(2)(read_checked)  # a recording's segments come one after another


def _read_checked(utterance: Utterance) -> io.BytesIO:
    if not utterance.audio_digest:
        raise UtteranceError("it has no readable audio file")
    read = _read_recording if utterance.segment else read_checked
    return io.BytesIO(read(utterance.audio, utterance.audio_digest))


def is_array(utterance: Utterance) -> bool:
    return utterance.audio.endswith(".npy")


def read_array(utterance: Utterance) -> np.ndarray:
    """(time, channels)"""
    if utterance.segment:
        raise InputError(f"{utterance.id} is a segment of an array. Save each segment as its own file.")
    try:
        values = np.load(_read_checked(utterance), allow_pickle=False).astype(np.float32, casting="same_kind")
    except (ValueError, EOFError, TypeError, AttributeError):
        raise UtteranceError("its file is not an array of numbers") from None
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise UtteranceError(f"its array, of shape {values.shape}, is not finite numbers of time by channel")
    return np.asarray(values)


def read_extent(utterance: Utterance) -> tuple[float, int]:
    """The seconds of audio or the steps of an array, as the file's header says; 0 if it cannot be read."""
    folder, name = Folder.holding(utterance.audio)
    try:
        if is_array(utterance):
            return 0, len(np.load(io.BytesIO(folder.read(name)), allow_pickle=False))
        if utterance.audio:
            with folder.open(name) as file:
                start, end = utterance.bounds()
                return max(0, min(end, soundfile.info(file).duration) - start), 0
    except (OSError, ValueError, EOFError, TypeError, soundfile.LibsndfileError):
        pass
    return 0, 0


def read_audio(utterance: Utterance, rate: int = ANALYSIS_RATE) -> np.ndarray:
    try:
        with soundfile.SoundFile(_read_checked(utterance)) as file:
            native_rate, (start, end) = file.samplerate, utterance.bounds()
            length = file.frames / native_rate
            if utterance.segment and (start >= length or length + _OVERSHOOT < end < np.inf):
                raise UtteranceError(f"it spans {start:g} to {end:g} s of a recording of {length:.2f} s")
            first, last = round(start * native_rate), round(min(end, length) * native_rate)
            if first:
                file.seek(first)
            samples = file.read(last - first, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UtteranceError(f"its audio cannot be decoded ({error.error_string})") from None
    if not samples.size or not np.isfinite(samples).all():
        raise UtteranceError("its audio is empty or holds values that are not numbers")
    mono = samples.mean(axis=1) if samples.shape[1] > 1 else samples[:, 0]
    return np.asarray(mono if native_rate == rate else soxr.resample(mono, native_rate, rate))


def clipped(samples: np.ndarray) -> np.ndarray:
    """Samples that survive a cast to 16 bits."""
    return np.clip(samples, -1, 32767 / 32768)
