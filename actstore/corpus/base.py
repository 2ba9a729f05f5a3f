"""What every corpus format is read into."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from actstore.errors import InputError

_WORD = re.compile(r"['’]*\w[\w'’]*")


@dataclass(frozen=True)
class Utterance:
    id: str
    speaker: str = ""
    text: str = ""
    audio: str = ""  # an absolute path, to audio or to an array
    audio_digest: str = ""  # empty if there is no readable file
    columns: dict[str, str] = field(default_factory=dict)  # become row labels

    def word_spans(self) -> list[tuple[int, int]]:
        """Where each word starts and ends in `text`."""
        return [match.span() for match in _WORD.finditer(self.text)]


@dataclass(frozen=True)
class Corpus:
    root: Path
    utterances: list[Utterance]  # sorted by id
    lowercased: bool


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


class CorpusFormat(Protocol):
    """A module beside this one, listed in `FORMATS`."""

    LAYOUT: str  # completes "actstore reads ..."

    def recognises(self, path: Path) -> bool: ...

    def read(self, path: Path) -> list[Utterance]: ...
