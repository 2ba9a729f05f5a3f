"""Sufficient statistics: one streaming pass gives, for each cell of a sample, all that ridge needs."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from operator import call

import numpy as np

from actstore.digest import digest
from actstore.errors import check_size
from actstore.work import in_order, slots, thread_map
from probes.cache import Cache
from probes.device import Device
from probes.placement import pool_for
from probes.sample import Sample
from probes.streaming import Pass, Products
from probes.table import Table

_ROWS_WORTH_A_CELL = 400  # multiplying this many rows takes about twice as long as handing back their sums
_PARTS_BYTES = 4 * 10**9  # for the sums of all parts together


def gather(
    left: Table,
    rights: Sequence[Table],
    sample: Sample,
    dtype: np.dtype,
    device: Device,
    executor: Executor | None = None,
) -> list[Products]:
    """The products of `left` with each right table, from the cache or from one pass over the rows.

    With an executor, its tasks each take a part of the rows of one right table.
    """
    cache, empty = Cache(), partial(Products.empty, left, sample=sample, dtype=dtype)
    for right in rights:
        check_size(products_bytes(left, right, sample, dtype), f"The statistics of {left} with {right}")

    def entries(right: Table, products: Products) -> Iterator[tuple[str, list[np.ndarray]]]:
        """An entry for each pair of variables, so that any subset of either table finds its own."""
        context = (sample.key, str(dtype))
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
    if computed and executor is None:
        Pass(left, sample, dtype, device).run([(rights[index], computed[index]) for index in computed])
    elif computed:
        pool = pool_for(executor, device)
        parts = row_parts(left, [rights[index] for index in computed], sample, dtype, pool)
        jobs = list(product(computed, range(parts)))
        tasks = (
            partial(_gather_part, left, rights[index], sample, dtype, device, part, parts)
            for index, part in jobs
        )
        for (index, _), products in zip(jobs, in_order(call, tasks, pool), strict=True):
            computed[index].add(products)
    if computed and cache.limit:
        thread_map(remember, computed)
        cache.trim()
    return [products or computed[index] for index, products in enumerate(recalled)]


def row_parts(
    left: Table, rights: Sequence[Table], sample: Sample, dtype: np.dtype, pool: Executor | None
) -> int:
    """How many parts of the rows pay. Each shortens the pass, but this process must add them all up."""
    if not all(each.is_stored for table in (left, *rights) for each in table.numbers):
        return 1  # every part would be sent all the rows
    worthwhile = math.isqrt(int(sample.counts.mean()) // (len(rights) * _ROWS_WORTH_A_CELL))
    fitting = _PARTS_BYTES // max(1, sum(products_bytes(left, right, sample, dtype) for right in rights))
    return max(1, min(slots(pool) // len(rights), worthwhile, fitting))


def _gather_part(
    left: Table, right: Table, sample: Sample, dtype: np.dtype, device: Device, part: int, parts: int
) -> Products:
    products = Products.empty(left, right, sample, dtype)
    Pass(left, sample, dtype, device).run([(right, products)], part, parts)
    return products


def products_bytes(left: Table, right: Table, sample: Sample, dtype: np.dtype) -> int:
    return len(sample.counts) * left.width * right.width * dtype.itemsize
