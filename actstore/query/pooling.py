"""Means by label, in one pass whose memory does not grow with the rows."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from scipy import sparse

from actstore.errors import InputError, check_size
from actstore.labels import row_label
from actstore.store.dataset import ACTIVATION_DIMS, layer_variables
from actstore.work import thread_map

_SLAB_BYTES = 50e6


def means(dataset: xr.Dataset, by: str | Sequence[str]) -> xr.Dataset:
    """A dataset with a row for each value of a label, or each combination of several, and its `count`.

    Rows without a value are left out.
    """
    labels = [row_label(dataset, name) for name in ([by] if isinstance(by, str) else by)]
    if not labels:
        raise InputError("Name at least one row label to average by.")
    layers, codes = layer_variables(dataset), np.zeros(dataset.sizes["row"], np.int64)
    used = ~np.logical_or.reduce([label.missing() for label in labels])
    if not used.any():
        raise InputError(f"No row has a value of {' and '.join(label.name for label in labels)}.")
    for label in labels:
        _, first, codes[used], counts = np.unique(
            codes[used] * label.width + label.codes[used], True, True, True
        )
    codes[~used], units = -1, dataset.sizes["unit"]
    check_size(8 * len(layers) * len(counts) * units, "These means")
    values = np.empty((len(layers), len(counts), units))

    def fill(numbered: tuple[int, tuple[object, xr.Variable]]) -> None:
        index, (name, layer) = numbered
        values[index] = means_by(codes, len(counts), lambda rows: layer[rows].values, units, f"Layer {name}")

    thread_map(fill, enumerate(layers.items()))
    coordinates = {label.name: ("row", label.columns[label.codes[used][first]]) for label in labels}
    return xr.Dataset(
        {"activations": (ACTIVATION_DIMS, values)},
        {"layer": list(layers), "unit": dataset["unit"].values, **coordinates, "count": ("row", counts)},
        dataset.attrs | {"mean_by": ", ".join(coordinates)},
    )


def means_by(
    codes: np.ndarray, classes: int, read: Callable[[np.ndarray], np.ndarray], width: int, name: str
) -> np.ndarray:
    """(classes, width) in float64, over the rows whose code is not -1; NaN for a class with none."""
    used, sums = np.flatnonzero(codes >= 0), np.zeros((classes, width))
    size = max(1024, int(_SLAB_BYTES / 4 / width))
    for start in range(0, len(used), size):
        rows = used[start : start + size]
        present, local = np.unique(codes[rows], return_inverse=True)
        adding = sparse.csc_array((np.ones(len(rows)), local, np.arange(len(rows) + 1)))
        values = read(rows)
        for part in range(0, len(rows), 2048):  # so that the float64 copy stays small
            sums[present] += adding[:, part : part + 2048] @ values[part : part + 2048].astype(float)
    if not np.isfinite(sums).all():
        raise InputError(f"{name} holds NaN or infinite values. Select the rows that are finite.")
    counts = np.bincount(codes[used], minlength=classes)[:, None]
    return np.asarray(sums / np.where(counts, counts, np.nan))
