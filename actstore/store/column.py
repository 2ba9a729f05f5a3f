"""Arrays without layers, handled a slice at a time, so that memory does not grow with its rows."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from actstore.store.array import BlockArray


@dataclass(frozen=True)
class Sliced:
    """Values to write that are produced a slice at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[slice], np.ndarray]

    def __getitem__(self, span: slice) -> np.ndarray:
        return self.read(span)


class Column:
    """Remembers its last chunk, so that slices taken in order read each chunk once."""

    def __init__(self, array: BlockArray) -> None:
        self._array, self._checksums = array, array.record().checksums[0]
        self._last = (-1, np.empty(0))
        self._firsts: dict[int, Any] = {}

    def __len__(self) -> int:
        return self._array.rows

    def __getitem__(self, span: slice) -> np.ndarray:
        size, (start, stop, _) = self._array.block_rows, span.indices(len(self))
        return np.concatenate(
            [
                self._chunk(block)[max(0, start - block * size) : stop - block * size]
                for block in range(start // size, (stop - 1) // size + 1)
            ]
        )

    def chunks(self) -> Iterator[np.ndarray]:
        return (self[self._array.rows_of(block)] for block in range(self._array.blocks))

    @cached_property
    def counts(self) -> Counter[Any]:
        return Counter(chain.from_iterable(chunk.tolist() for chunk in self.chunks()))

    def run_starts(self) -> np.ndarray:
        """The rows whose value differs from the one before, starting with row 0."""
        starts, offset, last = [], 0, None
        for chunk in self.chunks():
            starts.append(offset + np.flatnonzero(np.append(chunk[0] != last, chunk[1:] != chunk[:-1])))
            offset, last = offset + len(chunk), chunk[-1]
        return np.concatenate(starts)

    def place_of(self, value: Any) -> int:
        """The first row of a sorted column that is not below a value. It reads few of the chunks."""
        block = max(0, bisect_left(range(self._array.blocks), value, key=self._first) - 1)
        span = self._array.rows_of(block)
        return int(span.start + bisect_left(self._chunk(block), value, hi=span.stop - span.start))

    def _first(self, block: int) -> Any:
        if block not in self._firsts:
            self._firsts[block] = self._chunk(block)[0]
        return self._firsts[block]

    def _chunk(self, block: int) -> np.ndarray:
        last = self._last  # read once, since threads may share a column
        if last[0] != block:
            array = self._array
            last = self._last = (
                block,
                array.read_chunk(0, block, self._checksums[block], array.new_buffer()),
            )
        return last[1]
