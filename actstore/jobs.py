"""Sharing a dataset's blocks among workers. A job owns whole blocks, so no two writers meet."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from actstore.corpus import Utterance
from actstore.plan import Rows
from actstore.store.array import BlockArray, fill_value

# An utterance that straddles two jobs is computed by both, so a job should hold a good many.
_UTTERANCES_PER_JOB = 24
_LONGEST_JOB = 256


@dataclass(frozen=True)
class Job:
    blocks: dict[int, list[int]]  # consecutive blocks, with the layers that each lacks
    pieces: list[tuple[Utterance, Rows]]

    @property
    def rows(self) -> int:
        return sum(len(rows["position"]) for _, rows in self.pieces)


def count_rows(array: BlockArray, missing: Mapping[int, list[int]]) -> int:
    return sum(len(range(array.rows)[array.rows_of(block)]) for block in missing)


def group_blocks(
    array: BlockArray, missing: Mapping[int, list[int]], rows: Rows
) -> list[dict[int, list[int]]]:
    """Runs of consecutive missing blocks, each one job's worth."""
    utterance_number = np.cumsum(_starts(rows["utterance"]))
    runs: list[dict[int, list[int]]] = []
    first = 0
    for block, layers in missing.items():
        number = utterance_number[array.rows_of(block).start]
        # Long jobs come first, and short ones at the end so that the workers finish together.
        size = max(_UTTERANCES_PER_JOB, min(_LONGEST_JOB, (utterance_number[-1] - first) // 24))
        if not runs or block - 1 not in runs[-1] or number - first >= size:
            runs.append({})
            first = number
        runs[-1][block] = layers
    return runs


def make_job(
    array: BlockArray, blocks: dict[int, list[int]], rows: Rows, utterances: Mapping[str, Utterance]
) -> Job:
    first, last = array.rows_of(min(blocks)).start, array.rows_of(max(blocks)).stop
    starts = first + np.flatnonzero(_starts(rows["utterance"][first:last]))
    pieces = [
        (utterances[rows["utterance"][start]], {name: values[start:stop] for name, values in rows.items()})
        for start, stop in zip(starts, [*starts[1:], last], strict=True)
    ]
    return Job(blocks, pieces)


def _starts(labels: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], labels[1:] != labels[:-1]])


class BlockWriter:
    """Takes a job's rows in order, and writes each block as soon as it is full."""

    def __init__(self, array: BlockArray, job: Job, layers: list[int]) -> None:
        self._array, self._layers = array, layers
        self._blocks: Iterator[tuple[int, list[int]]] = iter(job.blocks.items())
        self._block, self._needed = next(self._blocks)
        self._buffer = np.empty((len(layers), *array.block_shape), array.dtype)
        self._filled = 0
        self._skipped: dict[str, str] = {}

    def append(self, values: np.ndarray, skipped: Mapping[str, str] | None = None) -> None:
        """Add rows of shape (layers, rows, ...)."""
        while values.shape[1]:
            span = self._array.rows_of(self._block)
            size = span.stop - span.start
            taken = min(values.shape[1], size - self._filled)
            self._buffer[:, self._filled : self._filled + taken] = values[:, :taken]
            self._filled += taken
            self._skipped |= skipped or {}
            values = values[:, taken:]
            if self._filled == size:
                chunks = {layer: self._buffer[self._layers.index(layer), :size] for layer in self._needed}
                self._array.write_block(self._block, chunks, self._skipped)
                self._block, self._needed = next(self._blocks, (-1, []))
                self._filled, self._skipped = 0, {}

    def skip(self, rows: int, utterance: str, reason: str) -> None:
        """Leave an utterance's rows at the fill value, and record why."""
        fill = np.array(fill_value(self._array.dtype), self._array.dtype)
        shape = (len(self._layers), rows, *self._array.block_shape[1:])
        self.append(np.broadcast_to(fill, shape), {utterance: reason})
