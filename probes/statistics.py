"""Sufficient statistics: one streaming pass gives, for each cell of a sample, all that ridge needs."""

from collections.abc import Iterator, Sequence

import numpy as np

from actstore.digest import digest
from actstore.work import thread_map
from probes.cache import Cache
from probes.device import Device
from probes.sample import Sample
from probes.streaming import Pass, Products
from probes.table import Table, check_size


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
    if computed:
        Pass(left, sample, dtype, device).run([(rights[index], computed[index]) for index in computed])
        if cache.limit:
            thread_map(remember, computed)
            cache.trim()
    return [products or computed[index] for index, products in enumerate(recalled)]


def products_bytes(left: Table, right: Table, sample: Sample, dtype: np.dtype) -> int:
    return len(sample.counts) * left.width * right.width * dtype.itemsize
