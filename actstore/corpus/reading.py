"""From a corpus in any layout to one checked table of utterances."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from actstore.corpus import kaldi, librispeech, manifest, plain, recordings, treebank
from actstore.corpus.base import (
    FIELDS,
    FILE_FIELDS,
    CorpusFormat,
    CorpusOptions,
    Source,
    Utterance,
    utterances_of,
)
from actstore.corpus.labels import from_pattern, join_table
from actstore.corpus.paths import absent
from actstore.corpus.supplied import attach_alignments
from actstore.digest import bytes_digest, file_digest
from actstore.errors import InputError, StorageError, some
from actstore.query.selection import select
from actstore.store.folder import Folder, Location, read_file
from actstore.tables import TEXT
from actstore.work import in_order, near_data, thread_map

log = logging.getLogger("actstore")

FORMATS: list[CorpusFormat] = [kaldi, librispeech, treebank, manifest, recordings, plain]
LONGEST_TEXT = 1_000_000  # characters in one utterance
_FILES_PER_TASK = 512
# A corpus's column of such a name becomes `corpus_NAME`.
_RESERVED = {
    *("layer", "row", "unit", "activations", "utterance", "sentence", "position", "time", "word", "phone"),
    *("char_start", "char_end", "members", "alignment", "acoustics", "phonetics", "syntax", "lexicon"),
}


@dataclass(frozen=True, eq=False)
class Corpus:
    root: Folder
    table: pd.DataFrame  # sorted by id: the fields of `Utterance`, then the corpus's own columns
    options: CorpusOptions
    lowercased: bool

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Utterance]:
        for start in range(0, len(self), 4096):
            yield from self.utterances(slice(start, start + 4096))

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table if name not in FIELDS]

    def has(self, field: str) -> bool:
        return bool((self.table[field] != "").any())

    def utterances(self, span: slice = slice(None)) -> list[Utterance]:
        return utterances_of(self.table.iloc[span].to_dict("list"))

    def labels(self) -> xr.Dataset:
        """A row for each utterance, to select from or to split."""
        return _labels(self.table)

    def digested(self, executor: Executor | None = None) -> "Corpus":
        """With a digest of each file, which is what identifies the corpus wherever it lies."""
        table = self.table
        for field in FILE_FIELDS:
            codes, files = table[field].factorize()
            jobs = (
                list(files[start : start + _FILES_PER_TASK])
                for start in range(0, len(files), _FILES_PER_TASK)
            )
            found = [pd.Series(part, dtype=TEXT) for part in in_order(_digests, jobs, near_data(executor))]
            table = table.assign(**{f"{field}_digest": pd.concat(found).array.take(codes)})
        return replace(self, table=table)


def read_corpus(data: Any, options: CorpusOptions | None = None, store: Location | None = None) -> Corpus:
    """Read a folder, a file, a DataFrame or a Hugging Face dataset, and list all that does not add up."""
    options, spill = options or CorpusOptions(), store and Folder(f"{Folder.at(store)}.audio")
    if isinstance(data, str | os.PathLike):
        source = _locate(data, spill or None)
        table, where = _find_format(source).read(source), str(Folder.at(data))
    elif isinstance(data, pd.DataFrame) or hasattr(data, "with_format"):
        source = Source(Folder.at(Path.cwd()), spill=spill or None)
        table, where = manifest.from_table(data, source), f"The {type(data).__name__}"
    else:
        raise InputError(
            f"A corpus is a path, a DataFrame or a Hugging Face dataset, not a {type(data).__name__}."
        )
    if table.empty:
        raise InputError(f"{where} holds no utterances. Check that its transcripts are not empty.")
    table = table.reindex(columns=list(dict.fromkeys([*FIELDS, *table]))).astype(TEXT).fillna("")
    table = from_pattern(table, options.pattern) if options.pattern else table
    beside = [source.path(name) for name in manifest.SPEAKER_TABLES if isinstance(data, str | os.PathLike)]
    for extra in [*options.tables, *(path for path in beside if not absent([path]))]:
        table = join_table(table, extra, source)
    table = attach_alignments(table, options, source)
    table = table.sort_values("id", ignore_index=True)
    table = table.drop(columns=[name for name in table if name not in FIELDS and (table[name] == "").all()])
    table = table.rename(columns={name: f"corpus_{name}" for name in _RESERVED})
    if options.only:
        table = table.iloc[select(_labels(table), options.only)["row"].values].reset_index(drop=True)
    _report(table, source, where)
    text = table["text"]
    lowercased = options.lowercase and bool(
        text.str.upper().equals(text) and not text.str.lower().equals(text)
    )
    if lowercased:  # Arrow maps letter to letter, so character offsets hold
        table["text"] = text.str.lower()
    return Corpus(source.root, table, options, lowercased)


def _labels(table: pd.DataFrame) -> xr.Dataset:
    names = {"utterance": "id", "sentence": "text", "speaker": "speaker"}
    names |= {name: name for name in table if name not in FIELDS}
    labels = {name: ("row", table[column].to_numpy(object)) for name, column in names.items()}
    return xr.Dataset(coords={"row": range(len(table)), **labels})


def _locate(location: Location, spill: Folder | None) -> Source:
    folder = Folder.at(location)
    if (kind := folder.kind()) is None:
        raise InputError(f"There is no corpus at {folder}. Check the path.")
    if kind == "file" and folder.is_local:  # a linked manifest's paths are relative to the link
        return Source(Folder.at(Path(location).expanduser().parent), Path(location).name, spill)
    return Source(*Folder.holding(folder.url), spill) if kind == "file" else Source(folder, spill=spill)


def _find_format(source: Source) -> CorpusFormat:
    for corpus_format in FORMATS:
        if corpus_format.recognises(source):
            return corpus_format
    layouts = "; ".join(corpus_format.LAYOUT for corpus_format in FORMATS)
    raise InputError(
        f"{source.root / source.file} is not laid out as a known corpus. actstore reads {layouts}."
    )


def _report(table: pd.DataFrame, source: Source, where: str) -> None:
    """Duplicates are refused. What only costs some utterances is a warning, and they are skipped by name."""
    problems, names = source.problems, table["id"]
    problems["duplicate ids"] += list(names[names.duplicated()].unique())
    problems[f"texts of over {LONGEST_TEXT:,} characters"] += list(
        names[table["text"].str.len() > LONGEST_TEXT]
    )
    if (has_audio := table["audio"] != "").any():
        lost = table["audio"].isin(absent(table["audio"][has_audio].unique()))
        problems["missing audio"] += [*(names[lost] + " (" + table["audio"][lost] + ")"), *names[~has_audio]]
    if (table["text"] != "").any():
        problems["utterances without text"] += list(names[table["text"] == ""])
    lines = "".join(
        f"\n  {kind} ({len(found)}): {some(found, 10)}" for kind, found in problems.items() if found
    )
    if any(found for kind, found in problems.items() if kind.startswith(("duplicate", "texts of"))):
        raise InputError(
            f"{where} cannot be used as it is:{lines}\nKeep one utterance of each id, and split "
            "overlong texts."
        )
    if lines:
        log.warning("%s has gaps, and the run goes on without what is missing:%s", where, lines)


def _digests(files: list[str]) -> list[str]:
    def one(file: str) -> str:
        try:
            return file and (bytes_digest(read_file(file)) if "://" in file else file_digest(Path(file)))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return ""
        except OSError as error:
            raise StorageError(f"Cannot read {file}: {error.strerror}. Mend that, and run again.") from None

    shares = [files[start : start + 64] for start in range(0, len(files), 64)]
    return [found for share in thread_map(lambda share: list(map(one, share)), shares) for found in share]
