"""Sufficient statistics: one streaming pass gives, for each cell of a sample, all that ridge needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import call
from typing import Any

import numpy as np

from actstore.digest import digest
from actstore.work import thread_map
from probes.cache import Cache
from probes.device import Array, Device
from probes.sample import Sample
from probes.table import Batch, Table, check_size

_SLAB_BYTES = 100e6
_SLAB_ROWS = (8192, 65536)  # the fewest and the most
_TILE_ROWS = 2048
_VERSION = 1  # of the cache entries
LARGEST_ROWS = 0.01


@dataclass(frozen=True)
class Products:
    """Sums over each cell's rows of a left table L (p columns) and a right table R (q), less their shifts."""

    cross: np.ndarray  # (cells, p, q): L'R
    sums: np.ndarray  # (cells, q): of R
    squares: np.ndarray  # (cells, q): of R
    shift: np.ndarray  # (q,): of R
    largest_rows: np.ndarray  # (1,): the part of all squares that lies in the largest 1% of rows


def gather(
    left: Table, rights: Sequence[Table], sample: Sample, dtype: np.dtype, device: Device
) -> list[Products]:
    """The products of `left` with each right table, from the cache or from one pass over the rows."""
    cache, cells = Cache(), len(sample.counts)
    for right in rights:
        check_size(products_bytes(left, right, sample, dtype), f"The statistics of {left} with {right}")

    def empty(right: Table) -> Products:
        cross = np.zeros((cells, left.width, right.width), dtype)
        sums, squares = np.zeros((2, cells, right.width))
        return Products(cross, sums, squares, np.zeros(right.width), np.zeros(1))

    def entries(right: Table, products: Products) -> Iterator[tuple[str, list[np.ndarray]]]:
        """An entry for each pair of variables, so that any subset of either table finds its own."""
        context = (_VERSION, sample.key, str(dtype))
        for other in right.variables:
            columns = right.spans[other.name]
            margins = [products.sums[:, columns], products.squares[:, columns], products.shift[columns]]
            yield digest(context, other.key), margins
            for variable in left.variables:
                yield (
                    digest(context, variable.key, other.key),
                    list(products.cross[:, left.spans[variable.name], columns]),
                )
        yield (
            digest(context, "rows", [each.key for each in right.variables if right is not left]),
            [products.largest_rows],
        )

    def recall(right: Table) -> Products | None:
        products = empty(right)
        wanted = list(entries(right, products)) if cache.limit else []
        is_there = bool(wanted) and all(cache.has(key) for key, _ in wanted)
        return products if is_there and all(cache.load_into(*entry) for entry in wanted) else None

    def remember(index: int) -> None:
        for entry in entries(rights[index], computed[index]):
            cache.save(*entry)

    recalled = thread_map(recall, rights)
    computed = {index: empty(rights[index]) for index, products in enumerate(recalled) if products is None}
    if computed:
        _Pass(left, sample, dtype, device).run([(rights[index], computed[index]) for index in computed])
        if cache.limit:
            thread_map(remember, computed)
            cache.trim()
    return [products or computed[index] for index, products in enumerate(recalled)]


def products_bytes(left: Table, right: Table, sample: Sample, dtype: np.dtype) -> int:
    return len(sample.counts) * left.width * right.width * dtype.itemsize


class _Pass:
    """Reads each slab of the left table once, for all the right tables."""

    def __init__(self, left: Table, sample: Sample, dtype: np.dtype, device: Device) -> None:
        self.left, self.sample, self.dtype, self.device = left, sample, dtype, device
        self.left_shift = left.shift(sample)
        self._spare_buffers: list[np.ndarray] = []

    def run(self, rights: list[tuple[Table, Products]]) -> None:
        for table, products in rights:
            products.shift[:] = self.left_shift if table is self.left else table.shift(self.sample)
        self._row_bytes = max(table.numeric_width * table.dtype.itemsize for table, _ in rights)
        widest = max(self._row_bytes, self.left.numeric_width * self.dtype.itemsize, 1)
        slabs = list(self.sample.slabs(int(np.clip(_SLAB_BYTES / widest, *_SLAB_ROWS))))
        is_gram = any(table is self.left for table, _ in rights)
        crosses = [self.device.put(products.cross) for _, products in rights]
        with np.errstate(invalid="ignore", over="ignore"):
            batch = self._read_left(slabs[0])
            for index, rows in enumerate(slabs):
                # The next slab of the left table is read alongside, as one more task.
                reads = [partial(self._read_left, following) for following in slabs[index + 1 : index + 2]]
                adds = [
                    partial(self._add, rows, batch, *right, cross)
                    for right, cross in zip(rights, crosses, strict=True)
                ]
                tasks: list[Callable[[], Any]] = [*reads, *adds]
                # A few products are best left to a threaded BLAS.
                batch = (
                    [task() for task in tasks] if is_gram or len(adds) == 1 else thread_map(call, tasks)
                )[0]
        for (table, products), cross in zip(rights, crosses, strict=True):
            table.check_finite(products.squares)
            if self.device.is_gpu:
                products.cross[:] = self.device.get(cross)

    def _centred(self, numbers: np.ndarray, shift: np.ndarray) -> Array:
        """Subtracts in the finer of the two precisions, and in place where it can."""
        device = self.device
        precision = np.result_type(numbers.dtype, self.dtype)
        values = device.cast(device.put(numbers), precision)
        values -= device.put(shift[: numbers.shape[1]].astype(precision))
        return device.cast(values, self.dtype)

    def _read_left(self, rows: np.ndarray) -> Batch:
        batch = self.left.read(rows)
        return Batch(self._centred(batch.numbers, self.left_shift), batch.codes)

    @np.errstate(invalid="ignore", over="ignore")  # reported once the pass ends
    def _add(self, rows: np.ndarray, left: Batch, table: Table, products: Products, cross: Array) -> None:
        try:
            buffer = self._spare_buffers.pop()
        except IndexError:  # the first slab is the largest
            buffer = np.empty((len(rows) + 1) * self._row_bytes, np.uint8)
        right = left if table is self.left else table.read(rows, buffer)
        norms = np.empty(len(rows))
        for cell, tile in self._tiles(rows):
            left_tile = Batch(left.numbers[tile], left.codes[tile])
            right_tile = left_tile
            if right is not left:
                right_tile = Batch(self._centred(right.numbers[tile], products.shift), right.codes[tile])
            norms[tile] = self._add_margins(right_tile, products.sums[cell], products.squares[cell])
            self._add_cross(left_tile, right_tile, cross[cell])
        largest = max(1, round(LARGEST_ROWS * len(rows)))
        products.largest_rows[0] += np.partition(norms, -largest)[-largest:].sum()
        self._spare_buffers.append(buffer)

    def _tiles(self, rows: np.ndarray) -> Iterator[tuple[int, slice]]:
        cells, starts, sizes = np.unique(self.sample.cell[rows], return_index=True, return_counts=True)
        for cell, start, size in zip(cells, starts, sizes, strict=True):
            edges = np.linspace(start, start + size, -(-size // _TILE_ROWS) + 1).round().astype(int)
            yield from ((int(cell), slice(*edge)) for edge in pairwise(edges))

    def _add_margins(self, batch: Batch, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Adds each column's sum and squares, and returns each row's squares."""
        xp, get = self.device.xp, self.device.get
        numbers, numeric = batch.numbers, batch.numbers.shape[1]
        sums[:numeric] += get(xp.einsum("rc->c", numbers))
        squares[:numeric] += get(xp.einsum("rc,rc->c", numbers, numbers))
        counts = np.bincount(batch.codes.ravel(), minlength=len(sums) - numeric)
        sums[numeric:] += counts
        squares[numeric:] += counts
        return get(xp.vecdot(numbers, numbers))

    def _add_cross(self, left: Batch, right: Batch, cross: Array) -> None:
        """A one-hot block's product is a sum for each label."""
        device = self.device
        p, q = left.numbers.shape[1], right.numbers.shape[1]
        left_classes, right_classes = cross.shape[0] - p, cross.shape[1] - q
        if p and q:
            cross[:p, :q] += left.numbers.T @ right.numbers
        if left_classes and q:
            cross[p:, :q] += device.sum_by_label(left.codes, left_classes, right.numbers)
        if p and right_classes:
            cross[:p, q:] += device.sum_by_label(right.codes, right_classes, left.numbers).T
        if left_classes and right_classes:
            pairs = left.codes[:, :, None].astype(np.int64) * right_classes + right.codes[:, None, :]
            counts = np.bincount(pairs.ravel(), minlength=left_classes * right_classes)
            cross[p:, q:] += device.put(counts.reshape(left_classes, right_classes).astype(self.dtype))
