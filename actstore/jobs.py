"""Sharing an array's blocks among workers. A job owns whole blocks, so no two writers meet."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from actstore.corpus.base import Utterance
from actstore.errors import WorkerLostError, some
from actstore.store.array import BlockArray, fill_value
from actstore.work import completed, placed, progress

Rows = dict[str, np.ndarray]
"""Row labels by name, all of one length."""

Piece = tuple[Utterance, Rows]
Blocks = dict[int, list[int]]
"""Blocks, with the layers that each lacks."""

FATAL = "it kills every worker that runs it"
# An utterance that straddles two jobs is computed by both, so a job should hold a good many.
_UTTERANCES_PER_JOB = 24
_LONGEST_JOB = 256


@dataclass(frozen=True)
class Job:
    blocks: Blocks  # consecutive ones; none in a trial, which writes nothing
    layers: list[int]
    read: Callable[[], list[Piece]]
    fatal: frozenset[str] = frozenset()  # utterances to skip

    @cached_property
    def pieces(self) -> list[Piece]:
        """Read by the worker, so that a job costs the driver the same however many rows it has."""
        return self.read()


def count_rows(array: BlockArray, blocks: Blocks) -> int:
    return sum(len(range(array.rows)[array.rows_of(block)]) for block in blocks)


def group_blocks(
    array: BlockArray, missing: Blocks, starts: np.ndarray, *, shared: bool = True
) -> list[Blocks]:
    """Runs of consecutive missing blocks, each one job's worth. `starts` has each utterance's first row."""
    runs: list[Blocks] = []
    first = 0
    for block, layers in missing.items():
        number = int(np.searchsorted(starts, array.rows_of(block).start, "right"))
        # Long jobs come first, and short ones at the end so that the workers finish together.
        size = max(
            _UTTERANCES_PER_JOB, min(_LONGEST_JOB, (len(starts) - first) // 24 if shared else len(starts))
        )
        if not runs or block - 1 not in runs[-1] or number - first >= size:
            runs.append({})
            first = number
        runs[-1][block] = layers
    return runs


def run_jobs(
    work: Callable[[Job], None],
    array: BlockArray,
    runs: list[Blocks],
    read: Callable[[slice], list[Piece]],
    executor: Executor | None,
    *,
    title: str,
    memory: int = 0,
    copies: int | None = None,
) -> None:
    """`read` is sent to the workers. Work with `memory` gets workers of its own."""

    def job(blocks: Blocks) -> Job:
        span = slice(array.rows_of(min(blocks)).start, array.rows_of(max(blocks)).stop)
        return Job(
            blocks, sorted({layer for layers in blocks.values() for layer in layers}), partial(read, span)
        )

    total = sum(count_rows(array, blocks) for blocks in runs)
    with (
        placed(executor, jobs=len(runs), memory=memory, copies=copies) as pool,
        progress(title, total) as bar,
    ):
        for done, outcome in completed(work, map(job, runs), pool, tolerate=WorkerLostError):
            if isinstance(outcome, WorkerLostError):
                list(completed(work, [replace(done, fatal=_fatal_utterances(work, done, pool))], pool))
            bar.update(count_rows(array, done.blocks))


def _fatal_utterances(work: Callable[[Job], None], job: Job, executor: Executor | None) -> frozenset[str]:
    """Those that kill their workers even when they run alone."""
    fatal: list[str] = []
    trials = (Job({}, job.layers, partial(list, [piece])) for piece in job.pieces)
    for tried, (trial, outcome) in enumerate(completed(work, trials, executor, tolerate=WorkerLostError), 1):
        if isinstance(outcome, WorkerLostError):
            fatal.append(trial.pieces[0][0].id)
            if len(fatal) > max(2, tried / 2):  # then the fault is not in the utterances
                raise WorkerLostError(
                    f"Workers die on one utterance after another ({some(fatal)}). {outcome}"
                )
    return frozenset(fatal)


class BlockWriter:
    """Takes a job's rows in order, and writes each block as soon as it is full."""

    def __init__(self, array: BlockArray, job: Job) -> None:
        self._array, self._layers = array, job.layers
        self._blocks: Iterator[tuple[int, list[int]]] = iter(job.blocks.items())
        self._block, self._needed = next(self._blocks, (-1, []))
        self._buffer = np.empty((len(job.layers), *array.block_shape), array.dtype)
        self._filled = 0
        self._skipped: dict[str, str] = {}

    def append(self, values: np.ndarray, skipped: Mapping[str, str] | None = None) -> None:
        """Add rows of shape (layers, rows, ...)."""
        while values.shape[1] and self._needed:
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
