"""A corpus as the store keeps it: a table of utterances, and each one's alignment."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from actstore.align.alignment import Alignment
from actstore.align.sphinx import SphinxAligner
from actstore.corpus import Corpus, Utterance
from actstore.digest import digest
from actstore.store.array import BlockArray
from actstore.store.group import Group, Manifest, Recipe
from actstore.store.store import CORPUS_PREFIX, Store
from actstore.work import run_with_progress

_FIELDS = {
    "utterance": "id",
    "speaker": "speaker",
    "text": "text",
    "audio": "audio",
    "audio_digest": "audio_digest",
}


def corpus_recipe(corpus: Corpus) -> Recipe:
    """The corpus by content, wherever it lies."""
    utterances = corpus.utterances
    return {
        "corpus_utterances": len(utterances),
        "corpus_labels": digest([(each.id, each.speaker, each.columns) for each in utterances]),
        "corpus_text": digest([each.text for each in utterances]),
        "corpus_audio": digest([each.audio_digest for each in utterances]),
        "lowercased": corpus.lowercased,
        "aligner": SphinxAligner.identity(),
    }


def add_corpus(store: Store, corpus: Corpus, executor: Executor | None) -> "Catalogue":
    """Record the corpus, and align what is not aligned yet."""
    manifest = Manifest(corpus_recipe(corpus), notes={"root": str(corpus.root)})
    group = store.group(CORPUS_PREFIX + manifest.fingerprint[:12])
    utterances = corpus.utterances
    table = {name: [getattr(each, field) for each in utterances] for name, field in _FIELDS.items()}
    table["audio"] = [path.removeprefix(f"{corpus.root}/") for path in table["audio"]]
    for column in sorted({column for each in utterances for column in each.columns}):
        table[column] = [each.columns.get(column, "") for each in utterances]
    manifest.coordinates, manifest.variables = list(table), ["alignment"]
    group.save(manifest)
    for name, values in table.items():
        group.put(name, ("utterance",), np.array(values, dtype=object))

    count = len(utterances)
    block_rows = min(count, max(16, count // 1024))
    attrs = {"fingerprint": manifest.fingerprint}
    array = BlockArray(
        group.folder / "alignment", ("utterance",), (count,), np.dtype(object), block_rows, attrs
    )
    jobs = [_AlignJob(array, block, utterances[array.rows_of(block)]) for block in array.ensure().missing()]
    if jobs:
        total = sum(len(job.utterances) for job in jobs)
        run_with_progress(_align_block, jobs, executor, title="Aligning utterances", total=total)
    array.finish()
    return Catalogue(group)


@dataclass(frozen=True)
class Catalogue:
    group: Group

    def utterances(self) -> dict[str, Utterance]:
        manifest = self.group.manifest()
        table = {name: self.group.get(name) for name in manifest.coordinates}
        root = manifest.notes["root"]
        table["audio"] = np.array([path and f"{root}/{path}" for path in table["audio"]], dtype=object)
        return {
            name: Utterance(
                **{field: table[column][index] for column, field in _FIELDS.items()},
                columns={column: table[column][index] for column in table if column not in _FIELDS},
            )
            for index, name in enumerate(table["utterance"])
        }

    def alignments(self) -> Iterator[Alignment]:
        """In the order of the utterances."""
        return map(Alignment.from_json, self.group.get("alignment"))


@dataclass(frozen=True)
class _AlignJob:
    array: BlockArray
    block: int
    utterances: list[Utterance]


def _align_block(job: _AlignJob) -> int:
    aligner = SphinxAligner()
    alignments = [aligner.align(utterance).to_json() for utterance in job.utterances]
    job.array.write_block(job.block, {0: np.array(alignments, dtype=object)}, {})
    return len(alignments)
