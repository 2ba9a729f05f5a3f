"""Stored arrays as lazy xarray variables, and the way back from an untouched variable to its chunks."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from actstore.digest import digest
from actstore.store.array import BlockArray
from actstore.work import cores, thread_map

_BYTES_PER_THREAD = 2**25

activation_rows_read = Counter[str]()
"""By array, in this process. A job's progress is measured by it."""


@dataclass(frozen=True, eq=False)
class StoredRows:
    """Chosen rows and columns of one layer. It is cheap to send to a worker, which reads the chunks."""

    array: BlockArray
    layer: int
    checksums: dict[int, str]
    rows: range | np.ndarray
    columns: np.ndarray | None = None

    @cached_property
    def key(self) -> str:
        """Equal keys mean equal content."""
        rows = repr(self.rows) if isinstance(self.rows, range) else self.rows
        return digest(self.array.block_shape, str(self.array.dtype), self.checksums, rows, self.columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredRows) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def read_into(self, out: np.ndarray, rows: np.ndarray) -> None:
        """Set `out[i]` to row `rows[i]` of the selection, reading each chunk once."""
        chosen = self.rows
        stored = chosen.start + chosen.step * rows if isinstance(chosen, range) else chosen[rows]
        order = np.argsort(stored, kind="stable")
        blocks, within = np.divmod(stored[order], self.array.block_rows)
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        buffer, whole = self.array.new_buffer(), np.arange(self.array.block_rows)
        is_plain = out.dtype == self.array.dtype != object and out.flags.c_contiguous and self.columns is None
        is_rising = bool((np.diff(stored) > 0).all())
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            block, is_whole = int(blocks[start]), np.array_equal(within[start:stop], whole)
            # Straight into place, if later rows give room for the checksum; they are filled afterwards.
            if is_plain and is_rising and is_whole and out[start:].nbytes >= len(buffer):
                place = out[start:].reshape(-1).view(np.uint8)[: len(buffer)]
                self.array.read_chunk(self.layer, block, self.checksums[block], place)
                continue
            chunk = self.array.read_chunk(self.layer, block, self.checksums[block], buffer)
            if not is_whole:
                chunk = chunk[within[start:stop]]
            if self.columns is not None:
                chunk = chunk[:, self.columns]
            places = slice(start, stop) if is_rising else order[start:stop]
            out[places] = chunk.reshape(stop - start, *out.shape[1:])
        activation_rows_read[self.array.folder.url] += len(rows) * self.array.row_axis


class _Reader(BackendArray):
    def __init__(self, array: BlockArray) -> None:
        self.array, self.record = array, array.record()
        self.shape, self.dtype = array.shape, array.dtype

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Reader":
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        if not isinstance(key, indexing.VectorizedIndexer):
            return self._read(key.tuple)
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        row_axis = self.array.row_axis
        picks = [
            np.arange(*part.indices(size)) if isinstance(part, slice) else np.atleast_1d(part) % size
            for part, size in zip(key, self.shape, strict=True)
        ]
        layers, rows = picks[0] if row_axis else [0], picks[row_axis]
        out = np.empty((len(layers), len(rows), *self.array.block_shape[1:]), self.dtype)
        parts = min(cores(), out.nbytes // _BYTES_PER_THREAD) or 1  # each has chunks of its own to check
        spans = [slice(*ends) for ends in pairwise(np.linspace(0, len(rows), parts + 1).astype(int))]

        def read(span: slice) -> None:
            for values, layer in zip(out, layers, strict=True):
                self.select(int(layer), range(self.array.rows)).read_into(values[span], rows[span])

        thread_map(read, spans)
        out = out if row_axis else out[0]
        for axis in range(row_axis + 1, len(key)):
            if not np.array_equal(picks[axis], np.arange(self.shape[axis])):
                out = out.take(picks[axis], axis)
        return out.reshape([size for size, part in zip(out.shape, key, strict=True) if not np.isscalar(part)])

    def select(self, layer: int, rows: range | np.ndarray, columns: np.ndarray | None = None) -> StoredRows:
        return StoredRows(self.array, layer, self.record.checksums[layer], rows, columns)


def lazy_variable(array: BlockArray) -> xr.Variable:
    lazy: Any = indexing.LazilyIndexedArray(_Reader(array))
    attrs = {name: value for name, value in array.attrs.items() if name != "fingerprint"}
    return xr.Variable(array.dims, indexing.CopyOnWriteArray(lazy), attrs)


def slabs(layer: xr.Variable, size: int = 4096) -> list[slice]:
    """A layer's rows in runs of about `size` that, for stored rows in order, end where chunks end."""
    count, stored = layer.sizes["row"], stored_rows(layer)
    edges: Any = range(size, count, size)
    if stored is not None and (np.diff(stored.rows) > 0).all():
        width = max(1, size // stored.array.block_rows) * stored.array.block_rows
        edges = (np.flatnonzero(np.diff(np.asarray(stored.rows) // width)) + 1).tolist()
    return [slice(*ends) for ends in pairwise([0, *edges, count])]


def stored_rows(variable: xr.Variable) -> StoredRows | None:
    """Where a variable of dims (row,) or (row, column) is stored, if it is only a selection of a store.

    Arithmetic, assignment and loading all replace the lazy wrapper, so changed data never passes.
    """
    data: Any = variable._data
    while isinstance(data, indexing.CopyOnWriteArray):
        data = data.array
    if type(data) is not indexing.LazilyIndexedArray or not isinstance(data.array, _Reader):
        return None
    reader, key = data.array, data.key.tuple
    row_axis = reader.array.row_axis
    layer, rows, *columns = key if row_axis else (0, *key)
    if not np.isscalar(layer) or np.isscalar(rows) or len(columns) > 1:
        return None
    size = reader.array.rows
    rows = range(size)[rows] if isinstance(rows, slice) else np.asarray(rows) % size
    every = np.arange(reader.shape[-1] if columns else 0)
    picked = np.atleast_1d(every[columns[0]]) if columns else every
    layer = range(reader.shape[0])[layer] if row_axis else 0  # type: ignore[call-overload]
    return reader.select(layer, rows, None if np.array_equal(picked, every) else picked)
