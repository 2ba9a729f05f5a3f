"""The pass over the rows that sums the products of a left table with several right tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from operator import attrgetter, call
from typing import Any

import numpy as np

from actstore.work import thread_map
from probes.device import Array, Device, LabelSums
from probes.sample import Sample
from probes.table import Table

LARGEST_ROWS = 0.01
_SLAB_BYTES = 100e6
_SLAB_ROWS = (8192, 65536)  # the fewest and the most
_TILE_ROWS = 2048
_REPEATS_PAY_FROM = 80  # columns, times the share of rows that repeat another
_quietly = np.errstate(invalid="ignore", over="ignore")  # such values are reported once the pass ends


@dataclass(frozen=True)
class Products:
    """Sums over each cell's rows of a left table L (p columns) and a right table R (q), less their shifts."""

    cross: np.ndarray  # (cells, p, q): L'R
    sums: np.ndarray  # (cells, q): of R
    squares: np.ndarray  # (cells, q): of R
    shift: np.ndarray  # (q,): of R
    largest_rows: np.ndarray  # (1,): the part of all squares that lies in the largest 1% of rows

    @classmethod
    def empty(cls, left: Table, right: Table, sample: Sample, dtype: np.dtype) -> "Products":
        cross = np.zeros((len(sample.counts), left.width, right.width), dtype)
        sums, squares = np.zeros((2, len(cross), right.width))
        return cls(cross, sums, squares, np.zeros(right.width), np.zeros(1))

    def add(self, other: "Products") -> None:
        """Take in the products of other rows of the same sample."""
        for name in ("cross", "sums", "squares", "largest_rows"):
            getattr(self, name)[...] += getattr(other, name)
        self.shift[:] = other.shift


@dataclass(frozen=True)
class _Tile:
    """Some rows of one cell, with the left table prepared to multiply any right table."""

    cell: int
    rows: np.ndarray  # within the slab
    numbers: Array
    columns: slice | Array  # where `numbers` lie in the left table
    codes: np.ndarray
    labels: LabelSums | None
    repeated: tuple[slice, Array, LabelSums] | None  # a variable's columns, distinct rows, and sums for each


class Pass:
    """Reads each slab of the left table once, for all the right tables."""

    def __init__(self, left: Table, sample: Sample, dtype: np.dtype, device: Device) -> None:
        self.left, self.sample, self.dtype, self.device = left, sample, dtype, device
        self.left_shift = left.shift(sample)
        self._spare_buffers: list[np.ndarray] = []

    def run(self, rights: list[tuple[Table, Products]], part: int = 0, parts: int = 1) -> None:
        """Fill each right table's empty products, from one of some parts of the rows."""
        for table, products in rights:
            products.shift[:] = self.left_shift if table is self.left else table.shift(self.sample)
        self._is_gram = any(table is self.left for table, _ in rights)
        self._may_merge = not self._is_gram and not any(table.labels for table, _ in rights)
        self._row_bytes = max(table.numeric_width * table.dtype.itemsize for table, _ in rights)
        widest = max(self._row_bytes, self.left.numeric_width * self.dtype.itemsize, 1)
        slabs = self.sample.slabs(int(np.clip(_SLAB_BYTES / widest, *_SLAB_ROWS)))
        slabs = slabs[part * len(slabs) // parts : (part + 1) * len(slabs) // parts]
        totals = [(table, products, self.device.put(products.cross)) for table, products in rights]
        tiles = self._prepare(slabs[0]) if slabs else []
        for index, rows in enumerate(slabs):
            # The left table's next slab is prepared alongside, as the first task.
            tasks: list[Callable[[], Any]] = [partial(self._prepare, each) for each in slabs[index + 1 :][:1]]
            tasks += [partial(self._add, rows, tiles, *each) for each in totals]
            is_one_product = self._is_gram or len(rights) == 1  # then its cells share the cores instead
            tiles = (list(map(call, tasks)) if is_one_product else thread_map(call, tasks))[0]
        for table, products, cross in totals:
            table.check_finite(products.squares)
            if self.device.is_gpu:
                products.cross[:] = self.device.get(cross)

    def _centred(self, numbers: Array, shift: np.ndarray, table: Table) -> Array:
        """Subtracts in the finer of the two precisions, and in place where it can."""
        precision = np.result_type(table.dtype, self.dtype)
        values = self.device.cast(numbers, precision)
        values -= self.device.put(shift.astype(precision))
        return self.device.cast(values, self.dtype)

    @_quietly
    def _prepare(self, rows: np.ndarray) -> list[_Tile]:
        left, device, cells = self.left, self.device, self.sample.cell[rows]
        batch = left.read(rows)
        span, kinds = _repeating_variable(left, batch.numbers) if self._may_merge else (None, None)
        order = np.argsort(cells, kind="stable")
        if kinds is not None:  # rows with an equal in their cell come first, so the rest share plain tiles
            _, pair, sizes = np.unique(
                kinds * (cells.max() + 1) + cells, return_inverse=True, return_counts=True
            )
            order = np.lexsort((kinds, sizes[pair] == 1, cells))

        def centred(chosen: np.ndarray, columns: Any) -> Array:
            rows = chosen if isinstance(columns, slice) else chosen[:, None]
            return self._centred(device.put(batch.numbers[rows, columns]), self.left_shift[columns], left)

        def tile(cell: int, chosen: np.ndarray) -> _Tile:
            codes, every = batch.codes[chosen], slice(left.numeric_width)
            labels = LabelSums(codes, self.dtype, device) if left.labels else None
            if span and kinds is not None and _merging_pays(kinds[chosen], span):
                sums, plain = (
                    LabelSums(kinds[chosen, None], self.dtype, device),
                    np.delete(np.r_[every], span),
                )
                repeated = (span, centred(sums.classes, span), sums)
                return _Tile(cell, chosen, centred(chosen, plain), device.put(plain), codes, labels, repeated)
            return _Tile(cell, chosen, centred(chosen, every), every, codes, labels, None)

        return thread_map(_quietly(lambda each: tile(*each)), _split_by_cell(order, cells))

    def _add(
        self, rows: np.ndarray, tiles: list[_Tile], table: Table, products: Products, cross: Array
    ) -> None:
        try:
            buffer = self._spare_buffers.pop()
        except IndexError:  # the first slab is the largest
            buffer = np.empty(len(rows) * self._row_bytes, np.uint8)
        if table is not self.left:
            batch = table.read(rows, buffer)
            slab, shift = self.device.put(batch.numbers), products.shift[: table.numeric_width]
        norms = np.empty(len(rows))

        def add(cell_tiles: list[_Tile]) -> None:
            for tile in cell_tiles:
                numbers, codes, cell = tile.numbers, tile.codes, tile.cell
                if table is not self.left:
                    numbers = self._centred(slab[self.device.put(tile.rows)], shift, table)
                    codes = batch.codes[tile.rows]
                norms[tile.rows] = self._add_margins(
                    numbers, codes, products.sums[cell], products.squares[cell]
                )
                if table.numbers:
                    numeric = slice(table.numeric_width)
                    products.sums[cell, numeric] += self._add_numbers(tile, numbers, cross[cell, :, numeric])
                if table.labels:
                    self._add_labels(tile, codes, cross[cell, :, table.numeric_width :])

        thread_map(_quietly(add), [list(same) for _, same in groupby(tiles, attrgetter("cell"))])
        largest = max(1, round(LARGEST_ROWS * len(rows)))
        products.largest_rows[0] += np.partition(norms, -largest)[-largest:].sum()
        self._spare_buffers.append(buffer)

    def _add_margins(
        self, numbers: Array, codes: np.ndarray, sums: np.ndarray, squares: np.ndarray
    ) -> np.ndarray:
        """Adds each column's squares and each class's count, and returns each row's squares."""
        xp, get, numeric = self.device.xp, self.device.get, numbers.shape[1]
        squares[:numeric] += get(xp.einsum("rc,rc->c", numbers, numbers))
        counts = np.bincount(codes.ravel(), minlength=len(sums) - numeric)
        sums[numeric:] += counts
        squares[numeric:] += counts
        return get(xp.vecdot(numbers, numbers))

    def _add_numbers(self, tile: _Tile, numbers: Array, cross: Array) -> np.ndarray:
        """Adds the product, and returns each column's sum.

        A one-hot block's product is a sum for each label. Equal rows are summed first in the same way.
        """
        device = self.device
        cross[tile.columns] += tile.numbers.T @ numbers
        if tile.repeated:
            span, distinct, sums = tile.repeated
            cross[span] += distinct.T @ sums(numbers)
        if not tile.labels:
            return device.get(device.put(np.ones(len(numbers), self.dtype)) @ numbers)
        by_class = tile.labels(numbers)
        cross[device.put(self.left.numeric_width + tile.labels.classes)] += by_class
        return device.get(by_class.sum(0)).astype(float) / len(
            self.left.labels
        )  # each label covers every row

    def _add_labels(self, tile: _Tile, codes: np.ndarray, cross: Array) -> None:
        device, numeric = self.device, self.left.numeric_width
        if numeric:
            sums = LabelSums(codes, self.dtype, device)
            cross[:numeric, device.put(sums.classes)] += sums(tile.numbers).T
        if tile.labels:
            width = cross.shape[1]
            pairs = tile.codes[:, :, None].astype(np.int64) * width + codes[:, None, :]
            pairs, counts = np.unique(pairs, return_counts=True)
            cross[device.put(numeric + pairs // width), device.put(pairs % width)] += device.put(
                counts.astype(self.dtype)
            )


def _split_by_cell(order: np.ndarray, cells: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Rows that are sorted by cell, as even tiles."""
    for cell, start, size in zip(
        *np.unique(cells[order], return_index=True, return_counts=True), strict=True
    ):
        edges = np.linspace(start, start + size, -(-size // _TILE_ROWS) + 1).round().astype(int)
        yield from ((int(cell), order[first:last]) for first, last in pairwise(edges))


def _repeating_variable(table: Table, numbers: np.ndarray) -> tuple[slice, np.ndarray] | tuple[None, None]:
    """The widest variable's columns, and for each row the first that equals it, if enough rows repeat.

    Word vectors do: they are most of the paper's columns, and a text has far fewer words than rows.
    """
    widest = max(table.numbers, key=lambda variable: variable.width, default=None)
    if widest is None or widest.width < _REPEATS_PAY_FROM:
        return None, None
    span = table.spans[widest.name]
    values = numbers[:, span]
    _, first, inverse = np.unique(_signatures(values), return_index=True, return_inverse=True)
    kinds = first[inverse]
    if not _merging_pays(kinds, span):
        return None, None
    # A signature only suggests equality, so a row that differs from its first stands for itself.
    parts = [slice(start, start + 256) for start in range(0, len(kinds), 256)]
    is_equal = np.concatenate([(values[kinds[part]] == values[part]).all(1) for part in parts])
    return span, np.where(is_equal, kinds, np.arange(len(kinds)))


def _merging_pays(kinds: np.ndarray, span: slice) -> bool:
    return bool((1 - len(np.unique(kinds)) / len(kinds)) * (span.stop - span.start) >= _REPEATS_PAY_FROM)


def _signatures(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.vecdot(values, np.sin(np.arange(1, values.shape[1] + 1, dtype=values.dtype))))
