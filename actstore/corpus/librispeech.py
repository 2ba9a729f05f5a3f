"""The LibriSpeech layout: SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt, with the audio beside it."""

import posixpath
from collections.abc import Iterator

import pandas as pd

from actstore.corpus.base import AUDIO_SUFFIXES, Source
from actstore.errors import InputError
from actstore.tables import frame_of, read_lines

LAYOUT = "LibriSpeech folders"
_TRANSCRIPT, _SPEAKERS = ".trans.txt", "SPEAKERS.TXT"


def recognises(source: Source) -> bool:
    return not source.file and bool(source.ending(_TRANSCRIPT))


def read(source: Source) -> pd.DataFrame:
    table = frame_of(_rows(source), ["id", "speaker", "chapter", "text", "audio"])
    for folder in (source.root, source.root.parent):
        if folder.has(_SPEAKERS):
            lines = (line for _, line in read_lines(f"{folder}/{_SPEAKERS}") if not line.startswith(";"))
            sex = {cells[0].strip(): cells[1].strip() for line in lines if len(cells := line.split("|")) > 1}
            return table.assign(sex=table["speaker"].map(sex))
    return table


def _rows(source: Source) -> Iterator[tuple[str, ...]]:
    audio, used = source.by_stem(*AUDIO_SUFFIXES), set()

    def row(stem: str, text: str) -> tuple[str, ...]:
        name = posixpath.basename(stem)
        return (name, *name.rsplit("-", 2)[:2], text, audio.get(stem, ""))

    for file in source.ending(_TRANSCRIPT):
        for number, line in read_lines(source.path(file)):
            name, *words = line.split()
            if not _is_id(name):
                raise InputError(
                    f"{source.path(file)}, line {number}: {name!r} is not an utterance id. Each line must be "
                    "SPEAKER-CHAPTER-NUMBER, a space, and the text."
                )
            used.add(stem := posixpath.join(posixpath.dirname(file), name))
            yield row(stem, " ".join(words))
    # Audio without a line is kept, so that the run names it.
    yield from (row(stem, "") for stem in audio.keys() - used if _is_id(posixpath.basename(stem)))


def _is_id(name: str) -> bool:
    return name.count("-") >= 2 and all(part.isalnum() for part in name.replace("_", "").split("-"))
