"""The work of an extraction worker. Decoding, the forward pass and writing each have a thread."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from actstore.digest import digest
from actstore.errors import ActstoreError, InputError, UtteranceError
from actstore.jobs import FATAL, BlockWriter, Job
from actstore.models.base import Model
from actstore.models.loading import load
from actstore.models.plain import Call, PlainRunner
from actstore.sampling import MEMBERS, member_positions
from actstore.store.array import BlockArray
from actstore.work import cores

BATCH_POSITIONS = {"cpu": 1024, "cuda": 32768}

_worker = threading.local()  # keeps its model from one job to the next


@dataclass(frozen=True)
class _Part:
    """One window's share of an utterance's rows. A mean over several windows is summed across parts."""

    utterance: str
    call: Call | None  # None if the utterance is skipped
    rows: int  # how many it adds to, starting from the first unfinished one
    finished: int  # how many of those it completes
    row_of: np.ndarray | None = None  # if averaging: the row of each wanted position
    weights: np.ndarray | None = None  # and its weight there
    reason: str = ""


@dataclass
class _Loaded:
    key: str
    runner: PlainRunner
    batch_positions: int  # shrinks when the device runs out of memory


def record(model: Model, precision: str, array: BlockArray, job: Job) -> None:
    loaded, layers = _load(model, precision), job.layers
    output = _Output(BlockWriter(array, job), array.dtype, [model.layers[layer] for layer in layers])
    batches = _batches(_parts(model, job), loaded)
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        coming = reader.submit(next, batches, None)
        written: Future[None] | None = None
        while batch := coming.result():
            coming = reader.submit(next, batches, None)
            states = _run(loaded, batch, layers)
            if written:
                written.result()
            written = writer.submit(output.add, batch, states)
        if written:
            written.result()


def release_model() -> None:
    _worker.loaded = None


def _load(model: Model, precision: str) -> _Loaded:
    key = digest(model.recipe, precision)
    if getattr(_worker, "loaded", None) is None or _worker.loaded.key != key:
        release_model()
        torch.set_num_threads(cores())
        device = "cuda" if torch.cuda.is_available() else "cpu"
        _worker.loaded = _Loaded(key, load(model, device, precision), BATCH_POSITIONS[device])
    loaded: _Loaded = _worker.loaded
    return loaded


def _parts(model: Model, job: Job) -> Iterator[_Part]:
    for utterance, rows in job.pieces:
        count = len(rows["position"])
        if utterance.id in job.fatal:
            yield _Part(utterance.id, None, 0, count, reason=FATAL)
            continue
        members = list(map(member_positions, rows[MEMBERS])) if MEMBERS in rows else None
        sizes = np.ones(count, int) if members is None else np.array([len(each) for each in members])
        positions = rows["position"] if members is None else np.concatenate(members)
        row_of, last_positions, done = np.arange(count).repeat(sizes), positions[np.cumsum(sizes) - 1], 0
        try:
            for window in model.input.windows(utterance, int(positions.max())):
                inside = (positions >= window.keep.start) & (positions < window.keep.stop)
                if inside.any():
                    call = Call(window.make_inputs(), window.length, positions[inside] - window.offset)
                    own = row_of[inside]
                    finished = int(np.cumprod(last_positions[done:] < window.keep.stop).sum())
                    pooling = (None, None) if members is None else (own - done, 1 / sizes[own])
                    yield _Part(
                        utterance.id, call, max(int(own[-1]) + 1 - done, finished), finished, *pooling
                    )
                    done += finished
        except UtteranceError as error:
            yield _Part(utterance.id, None, 0, count - done, reason=str(error))


def _batches(parts: Iterator[_Part], loaded: _Loaded) -> Iterator[list[_Part]]:
    batch, positions = [], 0
    for part in parts:
        batch.append(part)
        positions += part.call.length if part.call else 0
        if positions >= loaded.batch_positions:
            yield batch
            batch, positions = [], 0
    if batch:
        yield batch


def _run(loaded: _Loaded, batch: list[_Part], layers: list[int]) -> np.ndarray:
    """The states (layers, all the parts' rows, units). A batch that does not fit the device is halved."""
    parts = [(part, part.call) for part in batch if part.call]
    runner = loaded.runner
    if not parts:
        return np.empty((len(layers), 0, runner.model.width), np.float32)
    with suppress(torch.OutOfMemoryError, MemoryError):
        states = runner.run([call for _, call in parts], layers)
        if parts[0][0].row_of is not None:
            pieces = states.split([len(call.positions) for _, call in parts], dim=1)
            states = torch.cat(
                [_pooled(part, piece) for (part, _), piece in zip(parts, pieces, strict=True)], dim=1
            )
        return states.cpu().numpy()
    if len(parts) == 1:
        raise ActstoreError(
            f"{runner.model.network.id} runs out of memory on {parts[0][0].utterance} alone. Free the "
            "device, or use fewer workers or bfloat16; then run again to resume."
        )
    loaded.batch_positions = min(loaded.batch_positions, sum(call.length for _, call in parts) // 4)
    halves = [part for part, _ in parts[: len(parts) // 2]], [part for part, _ in parts[len(parts) // 2 :]]
    return np.concatenate([_run(loaded, half, layers) for half in halves], axis=1)


def _pooled(part: _Part, states: torch.Tensor) -> torch.Tensor:
    """Weighted sums for each row, as a product, which unlike a scatter is repeatable on a GPU."""
    weights = np.zeros((part.rows, states.shape[1]), np.float32)
    weights[part.row_of, np.arange(states.shape[1])] = part.weights
    return torch.tensor(weights, device=states.device) @ states


class _Output:
    """Finishes rows, checks them, and hands them to the writer."""

    def __init__(self, writer: BlockWriter, dtype: np.dtype, layers: list[Any]) -> None:
        self._writer, self._largest, self._layers = writer, np.finfo(dtype).max, layers
        self._unfinished: np.ndarray | None = None

    def add(self, batch: list[_Part], states: np.ndarray) -> None:
        for part, rows in zip(
            batch, np.split(states, np.cumsum([part.rows for part in batch]), axis=1), strict=False
        ):
            carried, self._unfinished = self._unfinished, None
            if part.call is None:
                self._writer.skip(part.finished, part.utterance, part.reason)
                continue
            if carried is not None:
                rows[:, : carried.shape[1]] += carried
            rows, self._unfinished = np.split(rows, [part.finished], axis=1)
            sizes = np.abs(rows).max(axis=(1, 2), initial=0)
            if not np.isfinite(sizes).all():
                self._writer.skip(part.finished, part.utterance, "the model's states for it are not finite")
            elif sizes.max() > self._largest:
                raise InputError(
                    f"Layer {self._layers[sizes.argmax()]} reaches {sizes.max():,.0f} on {part.utterance}, "
                    f"and float16 ends at {self._largest:,.0f}. Store float32 (with --overwrite)."
                )
            else:
                self._writer.append(rows)
