"""What every corpus format is read into."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Protocol

import pandas as pd
import regex

from actstore.store.folder import Folder, Location

AUDIO_SUFFIXES = (".flac", ".wav", ".ogg", ".opus", ".mp3", ".aiff", ".aif", ".sph")  # in order of preference

_WORD = regex.compile(r"['’]*\w[\w'’]*")
_CHARACTER_OR_WORD = regex.compile(r"\p{Han}|['’]*[\w--\p{Han}][[\w'’]--\p{Han}]*", regex.V1)
_SPACED_HAN = regex.compile(r"\p{Han} \p{Han}")


@dataclass(frozen=True)
class Utterance:
    id: str
    speaker: str = ""
    text: str = ""
    audio: str = ""  # an absolute path or a URL, of audio or of an array
    audio_digest: str = ""  # empty if there is no readable file
    segment: str = ""  # "START END" in seconds, if it is part of its file; END may be "inf"
    textgrid: str = ""  # a path or a URL
    textgrid_digest: str = ""
    ctm: str = ""  # JSON: "words" and "phones" as [start, end, label]
    gold: str = ""  # JSON: a treebank's words, each with its character span and its annotations
    columns: dict[str, str] = field(default_factory=dict)  # become row labels

    def word_spans(self) -> list[tuple[int, int]]:
        """Where each word starts and ends in `text`. Chinese without spaces has a word for each character."""
        if self.gold:
            return [(start, end) for start, end, *_ in json.loads(self.gold) if end > start]
        pattern = _WORD if self.text.isascii() or _SPACED_HAN.search(self.text) else _CHARACTER_OR_WORD
        return [match.span() for match in pattern.finditer(self.text)]

    def bounds(self) -> tuple[float, float]:
        """The seconds of its file that it takes up."""
        start, end = map(float, (self.segment or "0 inf").split())
        return start, end


FIELDS = tuple(each.name for each in fields(Utterance) if each.name != "columns")
FILE_FIELDS = ("audio", "textgrid")  # each has a digest beside it


def utterances_of(columns: Mapping[str, Sequence[str]]) -> list[Utterance]:
    """From equally long columns. Those that are no field are the corpus's own."""
    own, extra = (
        [name for name in columns if name in FIELDS],
        [name for name in columns if name not in FIELDS],
    )
    return [
        Utterance(**dict(zip(own, row, strict=False)), columns=dict(zip(extra, row[len(own) :], strict=True)))
        for row in zip(*(columns[name] for name in own + extra), strict=True)
    ]


@dataclass(frozen=True, kw_only=True)
class CorpusOptions:
    """How to read and align a corpus. docs/corpora.md describes each."""

    lowercase: bool = True
    tables: Sequence[Any] = ()
    pattern: str | None = None
    only: Mapping[str, Any] | None = None
    alignments: Sequence[Location] = ()
    word_tier: str | None = None
    phone_tier: str | None = None
    aligner: str | None = None
    phones: str | None = None

    def __post_init__(self) -> None:
        for name in ("tables", "alignments"):
            if not isinstance(getattr(self, name), list | tuple):
                object.__setattr__(self, name, [getattr(self, name)])


@dataclass
class Source:
    """Where a corpus is: a folder, or one file in it. Readers note what does not add up in `problems`."""

    root: Folder
    file: str = ""
    spill: Folder | None = None  # for audio that is held in a table, since workers need files
    problems: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def files(self) -> list[str]:
        return [self.file] if self.file else self.root.files()

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def by_stem(self, *suffixes: str) -> dict[str, str]:
        """Full paths by relative path without the ending. Of several endings, the first is preferred."""
        return {
            name[: -len(suffix)]: self.path(name)
            for suffix in reversed(suffixes)
            for name in self.ending(suffix)
        }

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"


class CorpusFormat(Protocol):
    """A module beside this one, listed in `FORMATS`."""

    LAYOUT: str  # completes "actstore reads ..."

    def recognises(self, source: Source) -> bool: ...

    def read(self, source: Source) -> pd.DataFrame:
        """Columns of text: `id`, any other fields of `Utterance`, and the corpus's own."""
