"""How alike two layers are on the same rows: linear CKA, or the mean canonical correlation."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import xarray as xr

from actstore.errors import InputError, unknown_name
from probes.device import Array, Device
from probes.naming import layers_of
from probes.placement import run_tasks
from probes.provenance import describe, row_identity
from probes.sample import Sample
from probes.statistics import gather
from probes.streaming import Products
from probes.table import Table
from probes.variables import Numbers

METHODS = ("cka", "cca")
_NULL_CORRELATION = 1e-10  # of the largest eigenvalue: directions below it hold only float32 rounding


def similarity(
    dataset: xr.Dataset,
    other: xr.Dataset | None = None,
    *,
    method: str = "cka",
    device: str = "cpu",
    executor: Executor | None = None,
) -> xr.Dataset:
    """`similarity` of dims (layer, other_layer): each layer against each of `other`, or of its own model."""
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    place = Device(device)
    labels, layers = layers_of(dataset)
    other_labels, others = (labels, layers) if other is None else layers_of(other)
    rows = np.arange(layers[0].rows)
    if other is not None and (
        others[0].rows != len(rows) or row_identity(dataset, rows) != row_identity(other, rows)
    ):
        raise InputError(
            "The two datasets do not have the same rows in the same order. Extract both from one corpus "
            "with the same sampling, and select the rows that both have."
        )
    if method == "cca" and len(rows) <= layers[0].width + others[0].width:
        raise InputError(
            f"With only {len(rows):,} rows, CCA finds perfect correlations in any data. Use CKA or more rows."
        )
    task = _Task(Sample(np.zeros(len(rows), np.int16), folds=1), method, place)
    summaries = run_tasks(task.summarise, layers if other is None else layers + others, executor, place)
    left = list(zip(layers, summaries, strict=False))
    right = list(zip(others, summaries[-len(others) :], strict=True))
    # A model against itself is symmetric, with ones on the diagonal.
    jobs = [(each, right[index + 1 :] if other is None else right) for index, each in enumerate(left)]
    values = np.ones((len(left), len(right)))
    for index, found in enumerate(run_tasks(task.compare, jobs, executor, place)):
        values[index, len(right) - len(found) :] = found
        if other is None:
            values[index + 1 :, index] = found
    result = xr.Dataset(
        {"similarity": (("layer", "other_layer"), values)}, {"layer": labels, "other_layer": other_labels}
    )
    name = (dataset if other is None else other).attrs.get("name", "")
    return describe(result, dataset, None, "similarity", method=method, other=name, rows=len(rows))


@dataclass(frozen=True)
class _Summary:
    sums: np.ndarray
    normaliser: np.ndarray  # CKA: the covariance's norm. CCA: a whitening matrix (units, rank).


Layer = tuple[Numbers, _Summary]


@dataclass(frozen=True)
class _Task:
    sample: Sample
    method: str
    device: Device

    def summarise(self, layer: Numbers) -> _Summary:
        table, device = Table([layer]), self.device
        (gram,) = gather(table, [table], self.sample, self._precision(layer), device)
        covariance = self._centred(gram, gram.sums[0])
        variance = device.get(device.xp.diag(covariance))
        varying = variance > 1e-6 * gram.squares[0]
        if not varying.any():
            raise InputError(f"{layer.name} is constant, so it cannot be compared.")
        if self.method == "cka":
            return _Summary(gram.sums[0], device.get(device.xp.linalg.matrix_norm(covariance)))
        factor = device.put(np.where(varying, variance, np.inf) ** -0.5)
        values, vectors = device.xp.linalg.eigh(covariance * factor * factor[:, None])
        kept = values > _NULL_CORRELATION * values[-1]
        return _Summary(gram.sums[0], device.get(factor[:, None] * vectors[:, kept] * values[kept] ** -0.5))

    def compare(self, job: tuple[Layer, list[Layer]]) -> list[float]:
        (layer, own), others = job
        device, found = self.device, []
        tables = [Table([other]) for other, _ in others]
        products = gather(Table([layer]), tables, self.sample, self._precision(layer), device)
        for each, (_, summary) in zip(products, others, strict=True):
            cross = self._centred(each, own.sums)
            if self.method == "cka":
                found.append(float((cross**2).sum()) / float(own.normaliser * summary.normaliser))
            else:
                whitened = device.put(own.normaliser).T @ cross @ device.put(summary.normaliser)
                found.append(float(device.xp.linalg.svdvals(whitened).mean()))
        return found

    def _precision(self, layer: Numbers) -> np.dtype:
        """Whitening magnifies rounding, so CCA needs float64."""
        return layer.dtype if self.method == "cka" else np.dtype(float)

    def _centred(self, products: Products, left_sums: np.ndarray) -> Array:
        return self.device.put(
            products.cross[0] - np.outer(left_sums, products.sums[0]) / self.sample.counts[0]
        )
