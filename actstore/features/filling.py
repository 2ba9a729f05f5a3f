"""Writing a source's values into its arrays: job by job on any worker, or from a table of lookups."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from actstore.errors import ActstoreError, InputError, UtteranceError
from actstore.features.base import Lookup, Source, Values
from actstore.jobs import FATAL, BlockWriter, Job, Piece
from actstore.store.array import BlockArray
from actstore.store.column import Column
from actstore.store.dataset import as_labels
from actstore.store.group import Recipe, differences
from actstore.work import check_stop

_BATCH_ROWS = 32768


@dataclass(frozen=True)
class Computing:
    source: Source
    recipe: Recipe
    arrays: dict[str, BlockArray]

    def __call__(self, job: Job) -> None:
        source = self.source
        if (here := source.recipe()) != self.recipe:
            raise ActstoreError(
                f"A worker's {source.name} differs: {differences(self.recipe, here)}. Install the same "
                "on every node."
            )
        writers = {name: BlockWriter(array, job) for name, array in self.arrays.items()}
        for pieces, computed in self._batches(job):
            count, first = sum(len(rows["utterance"]) for _, rows in pieces), pieces[0][0].id
            for name, array in self.arrays.items():
                if isinstance(computed, UtteranceError):
                    writers[name].skip(count, first, str(computed))
                    continue
                values = _as_stored(computed[name], array)
                if values.shape != (expected := (count, *array.shape[1:])):
                    raise InputError(
                        f"The source of {source.name} gave {name} of shape {values.shape} for "
                        f"{first}; its rows need {expected}."
                    )
                writers[name].append(values[None])

    def _batches(self, job: Job) -> Iterator[tuple[list[Piece], Values | UtteranceError]]:
        longest = max(len(rows["utterance"]) for _, rows in job.pieces)
        for is_fatal, group in groupby(job.pieces, lambda piece: piece[0].id in job.fatal):
            run, size = list(group), 1 if is_fatal else min(self.source.batch, _BATCH_ROWS // longest or 1)
            for pieces in (run[start : start + size] for start in range(0, len(run), size)):
                try:
                    yield pieces, UtteranceError(FATAL) if is_fatal else self.source.compute_batch(pieces)
                except UtteranceError as error:
                    if len(pieces) > 1:  # or the others would be blanked with it
                        raise
                    yield pieces, error


def look_up(source: Lookup, labels: Column, arrays: dict[str, BlockArray], blocks: list[int]) -> None:
    distinct, first = pd.Index(labels.counts, dtype=object), next(iter(arrays.values()))
    found = source.look_up(distinct.tolist())
    tables = {name: _as_stored(found[name], array) for name, array in arrays.items()}
    for block in blocks:
        check_stop()
        codes = distinct.get_indexer(pd.Index(labels[first.rows_of(block)], dtype=object))
        for name, array in arrays.items():
            array.write_block(block, {0: tables[name][codes]}, {})


def _as_stored(values: object, array: BlockArray) -> np.ndarray:
    return as_labels(values) if array.dtype == object else np.asarray(values)
