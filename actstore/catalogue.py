"""A corpus as the store keeps it: a table of utterances, and each one's alignment."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np
import pandas as pd

from actstore.align.aligner import Aligner
from actstore.align.alignment import Alignment
from actstore.corpus.base import FILE_FIELDS, Utterance, utterances_of
from actstore.corpus.reading import Corpus
from actstore.digest import digest
from actstore.errors import ActstoreError
from actstore.jobs import FATAL, BlockWriter, Job, Piece, run_jobs
from actstore.store.array import BlockArray
from actstore.store.column import Column, Sliced
from actstore.store.group import CORPUS_PREFIX, Group, Manifest, Recipe
from actstore.store.store import Store

TABLE_BLOCK_ROWS = 4096
_ALWAYS_STORED = ("id", "speaker", "text")


def corpus_recipe(corpus: Corpus, aligner: Aligner) -> Recipe:
    """A digested corpus by content, wherever it lies."""

    def content(*names: str) -> str:
        return digest({name: _text_digest(corpus.table[name]) for name in names if corpus.has(name)})

    return {
        "corpus_utterances": len(corpus),
        "corpus_labels": content("id", "speaker", *corpus.columns),
        "corpus_text": content("text", "gold"),
        "corpus_audio": content("audio_digest", "segment"),
        "corpus_alignments": content("textgrid_digest", "ctm"),
        "lowercased": corpus.lowercased,
        "aligner": aligner.identity(),
    }


def _text_digest(column: pd.Series) -> str:
    starts = range(0, len(column), TABLE_BLOCK_ROWS)
    return digest([digest(column.iloc[start : start + TABLE_BLOCK_ROWS].tolist()) for start in starts])


def _objects(column: pd.Series, span: slice) -> np.ndarray:
    return column.iloc[span].to_numpy(object)


class Catalogue:
    def __init__(self, group: Group) -> None:
        self.group = group

    @classmethod
    def record(cls, store: Store, corpus: Corpus, recipe: Recipe) -> "Catalogue":
        manifest = Manifest(recipe, {"root": corpus.root.url}, variables=["alignment"])
        group = store.group(CORPUS_PREFIX + manifest.fingerprint[:12])
        table = corpus.table[[name for name in corpus.table if name in _ALWAYS_STORED or corpus.has(name)]]
        table = table.rename(columns={"id": "utterance"})
        manifest.coordinates = list(table)
        group.save(manifest)
        for name, column in table.items():
            stored = column.str.removeprefix(f"{corpus.root}/") if name in FILE_FIELDS else column
            values = Sliced((len(stored),), np.dtype(object), partial(_objects, stored))
            group.put(str(name), ("utterance",), values, _text_digest(stored), TABLE_BLOCK_ROWS)
        return cls(group)

    def align(self, aligner: Aligner, executor: Executor | None) -> None:
        """Align what is not aligned yet."""
        manifest, count = self.group.manifest(), len(self)
        has_work = bool({*FILE_FIELDS, "ctm"}.intersection(manifest.coordinates))
        block_rows = min(count, max(16, count // 1024) if has_work else TABLE_BLOCK_ROWS)
        folder, attrs = self.group.folder / "alignment", {"fingerprint": manifest.fingerprint}
        array = BlockArray(folder, ("utterance",), (count,), np.dtype(object), block_rows, attrs).ensure()
        if runs := [{block: [0]} for block in array.missing()]:
            run_jobs(
                _Aligning(aligner, manifest.recipe["aligner"], array),
                array,
                runs,
                PieceReader(self.group),
                executor if has_work else None,
                title="Aligning utterances",
                memory=aligner.memory,
            )
        array.finish([0])

    def __len__(self) -> int:
        return len(self._columns["id"])

    def __iter__(self) -> Iterator[Utterance]:
        for start in range(0, len(self), 256):  # few at a time, since some callers want only the first
            yield from self.utterances(slice(start, start + 256))

    def has(self, field: str) -> bool:
        return field in self._columns and any(any(chunk) for chunk in self._columns[field].chunks())

    def utterances(self, span: slice) -> list[Utterance]:
        table = {name: column[span].tolist() for name, column in self._columns.items()}
        for name in set(FILE_FIELDS).intersection(table):
            table[name] = [
                path if not path or path[0] == "/" or "://" in path else f"{self._root}/{path}"
                for path in table[name]
            ]
        return utterances_of(table)

    def find(self, names: Sequence[str]) -> list[Utterance]:
        """The utterances of some sorted ids. Neighbours are read together."""
        found: list[Utterance] = []
        while len(found) < len(names):
            first = self._columns["id"].place_of(names[len(found)])
            wanted = set(names[len(found) :])
            near = self.utterances(slice(first, first + min(len(wanted), TABLE_BLOCK_ROWS)))
            if not near or near[0].id not in wanted:
                raise KeyError(names[len(found)])
            found += [each for each in near if each.id in wanted]
        return found

    def alignments(self, span: slice) -> list[Alignment]:
        return [Alignment.from_json(text) for text in self._alignments[span]]

    @cached_property
    def _columns(self) -> dict[str, Column]:
        names = self.group.manifest().coordinates
        return {"id" if name == "utterance" else name: self.group.column(name) for name in names}

    @cached_property
    def _alignments(self) -> Column:
        return self.group.column("alignment")

    @cached_property
    def _root(self) -> str:
        return str(self.group.manifest().notes["root"])


@dataclass(frozen=True)
class PieceReader:
    """Reads a span of a dataset's row labels, cut up by utterance, or else a span of the corpus itself."""

    corpus: Group
    dataset: Group | None = None
    labels: tuple[str, ...] = ()
    run: uuid.UUID = field(default_factory=uuid.uuid4)  # so that what a worker has open never outlasts a run

    def __call__(self, span: slice) -> list[Piece]:
        catalogue, columns = _opened(self)
        if not columns:
            return [(utterance, {}) for utterance in catalogue.utterances(span)]
        rows = {name: column[span] for name, column in columns.items()}
        names = rows["utterance"]
        starts = np.flatnonzero(np.append(True, names[1:] != names[:-1])).tolist()
        return [
            (utterance, {name: values[start:stop] for name, values in rows.items()})
            for utterance, (start, stop) in zip(
                catalogue.find(names[starts].tolist()), pairwise([*starts, len(names)]), strict=True
            )
        ]


@lru_cache(2)
def _opened(reader: PieceReader) -> tuple[Catalogue, dict[str, Column]]:
    """Kept from one job to the next, which mostly needs the same chunks."""
    dataset, names = reader.dataset, dict.fromkeys(["utterance", *reader.labels])
    return Catalogue(reader.corpus), {name: dataset.column(name) for name in names} if dataset else {}


@dataclass(frozen=True)
class _Aligning:
    aligner: Aligner
    identity: str
    array: BlockArray

    def __call__(self, job: Job) -> None:
        if (here := self.aligner.identity()) != self.identity:
            raise ActstoreError(
                f"A worker has {here} instead of {self.identity}. Install the same on every node."
            )
        alignments = [
            Alignment(problem=FATAL) if utterance.id in job.fatal else self.aligner.align(utterance)
            for utterance, _ in job.pieces
        ]
        BlockWriter(self.array, job).append(np.array([[each.to_json() for each in alignments]], dtype=object))
