"""The LibriSpeech layout: SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt, with the audio beside it."""

import os
from collections.abc import Iterator
from pathlib import Path

from actstore.corpus.base import Utterance, read_text
from actstore.errors import InputError

LAYOUT = "LibriSpeech folders (SPEAKER/CHAPTER/*.trans.txt with the audio beside them)"
AUDIO_SUFFIXES = (".flac", ".wav", ".ogg", ".mp3")  # in order of preference
_DEEPEST = 3  # LibriSpeech/SUBSET/SPEAKER/CHAPTER


def recognises(path: Path) -> bool:
    return any(_is_transcript(file) for files in _folders(path) for file in files)


def read(path: Path) -> list[Utterance]:
    return [utterance for files in _folders(path) for utterance in _read_chapter(files)]


def _folders(root: Path) -> Iterator[list[Path]]:
    """The visible files of each folder, following links to subsets and speakers."""
    for folder, subfolders, names in os.walk(root, followlinks=True):
        is_deepest = len(Path(folder).relative_to(root).parts) >= _DEEPEST
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not name.startswith("."))
        yield [Path(folder, name) for name in sorted(names) if not name.startswith(".")]


def _is_transcript(file: Path) -> bool:
    return file.name.lower().endswith(".trans.txt")


def _read_chapter(files: list[Path]) -> Iterator[Utterance]:
    audio = {
        file.stem: str(file)
        for suffix in reversed(AUDIO_SUFFIXES)
        for file in files
        if file.suffix.lower() == suffix
    }
    texts = [line for file in files if _is_transcript(file) for line in _read_transcript(file)]
    # Audio without a line is kept, so that the run names it as skipped.
    texts += [(name, "") for name in sorted(audio.keys() - dict(texts).keys()) if _is_id(name)]
    for name, text in texts:
        speaker, chapter, _ = name.rsplit("-", 2)
        yield Utterance(name, speaker, text, audio.get(name, ""), columns={"chapter": chapter})


def _is_id(name: str) -> bool:
    return name.count("-") >= 2 and all(part.isalnum() for part in name.replace("_", "").split("-"))


def _read_transcript(file: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if not line.strip():
            continue
        name, *words = line.split()
        if not _is_id(name):
            raise InputError(
                f"{file}, line {number}: {name!r} is not an utterance id. Each line must be "
                "SPEAKER-CHAPTER-NUMBER, a space, and the text."
            )
        yield name, " ".join(words)
