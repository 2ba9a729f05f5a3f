"""The work of an encoding task: from some layers to each subset's error on each test block."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actstore.work import thread_map
from probes.banded import fit_banded
from probes.cached_ridge import CachedRidge
from probes.device import Device
from probes.estimators import fit_estimator
from probes.ridge import Linear, Target
from probes.sample import Sample
from probes.scaling import Scaling
from probes.statistics import gather
from probes.streaming import Products
from probes.table import Table
from probes.variables import Numbers

LARGEST_UNITS = 5

Bands = dict[str, np.ndarray]
"""The columns of each feature set in a subset."""


@dataclass
class SubsetFit:
    errors: np.ndarray  # (blocks,)
    alpha: float = np.nan
    band_alphas: dict[str, float] = field(default_factory=dict)
    unit_errors: np.ndarray | None = None
    linear: Linear | None = None


@dataclass
class LayerFit:
    subsets: list[SubsetFit]
    totals: np.ndarray  # (blocks, units): squares about the test mean
    largest_units: float
    largest_rows: float

    @classmethod
    def of(cls, subsets: list[SubsetFit], products: Products, sample: Sample) -> "LayerFit":
        counts, sums, squares = sample.counts[:, None], products.sums, products.squares
        test = slice(sample.folds, None)
        mean = sums[test].sum(0) / counts[test].sum()
        totals = (squares - 2 * mean * sums + counts * mean**2)[test]
        totals[:, totals.sum(0) <= 1e-6 * squares[test].sum(0)] = 0  # constant but for rounding
        variances = np.sort(squares.sum(0) - sums.sum(0) ** 2 / counts.sum())
        with np.errstate(invalid="ignore"):
            largest_units = variances[-LARGEST_UNITS:].sum() / variances.sum()
            return cls(subsets, totals, largest_units, products.largest_rows[0] / squares.sum())


@dataclass(frozen=True)
class EncodingTask:
    features: Table
    subsets: list[Bands]
    sample: Sample
    scale: bool
    device: Device

    def _columns(self, bands: Bands) -> np.ndarray:
        return np.sort(np.concatenate([np.empty(0, np.intp), *bands.values()]))


@dataclass(frozen=True)
class RidgeTask(EncodingTask):
    gram: Products
    alphas: np.ndarray
    banded: bool
    per_unit: bool
    keep_weights: bool

    def gather(self, layers: list[Numbers], executor: Executor | None = None) -> list[Products]:
        rights = [Table([layer]) for layer in layers]
        return gather(self.features, rights, self.sample, layers[0].dtype, self.device, executor)

    def __call__(self, layers: list[Numbers], products: list[Products] | None = None) -> list[LayerFit]:
        sample, device = self.sample, self.device
        products = products or self.gather(layers)
        ridge = CachedRidge(self.features, self.gram, sample, self.scale, device)
        targets = thread_map(lambda each: Target(each, sample.folds, device), products)
        subsets = [ridge.varying(self._columns(bands)) for bands in self.subsets]
        alphas = ridge.recall_alphas(targets, layers, subsets, self.alphas)
        crosses = thread_map(lambda target: ridge.moments(target)[0], targets)

        def fit(index: int) -> list[SubsetFit]:
            columns, chosen = subsets[index], alphas[index]
            bands = {name: ridge.varying(band) for name, band in self.subsets[index].items()}
            band_alphas: list[dict[str, float]] = [{} for _ in targets]
            if self.banded and len(columns):
                limits, columns = (self.alphas[0], self.alphas[-1]), np.concatenate(list(bands.values()))
                found = [
                    fit_banded(ridge, *each, list(bands.values()), limits)
                    for each in zip(targets, chosen, strict=True)
                ]
                band_alphas = [dict(zip(bands, values, strict=True)) for values, _ in found]
                weights = [fitted for _, fitted in found]
            else:
                weights = ridge.solve(crosses, columns, chosen)
            errors = ridge.test_errors(targets, columns, weights)
            return [
                SubsetFit(
                    errors[number],
                    chosen[number],
                    band_alphas[number],
                    ridge.unit_errors(target, columns, weights[number]) if self.per_unit else None,
                    ridge.linear(target, columns, weights[number]) if self.keep_weights else None,
                )
                for number, target in enumerate(targets)
            ]

        order = np.argsort([-len(columns) for columns in subsets])  # the longest fits first
        fits = thread_map(fit, order)
        by_layer = zip(*(fits[place] for place in np.argsort(order)), strict=True)
        return [
            LayerFit.of(list(found), each, sample) for found, each in zip(by_layer, products, strict=True)
        ]


@dataclass(frozen=True)
class EstimatorTask(EncodingTask):
    estimator: Any

    def __call__(self, layers: list[Numbers]) -> list[LayerFit]:
        sample = self.sample
        training, test = self.features.matrix(sample.training_rows), self.features.matrix(sample.test_rows)
        if self.scale:
            scaling = Scaling.from_matrix(self.features, training, True)
            training, test = scaling.apply(training), scaling.apply(test)
        fits = []
        for layer in layers:
            table = Table([layer])
            (margins,) = gather(Table([]), [table], sample, layer.dtype, Device())
            known, wanted = table.matrix(sample.training_rows), table.matrix(sample.test_rows).astype(float)
            subsets = []
            for columns in map(self._columns, self.subsets):
                predicted = known.mean(0, dtype=float)
                if len(columns):
                    fitted = fit_estimator(
                        self.estimator, training[:, columns], known, sample.settings["seed"]
                    )
                    predicted = fitted.predict(test[:, columns]).reshape(wanted.shape)
                squares = (wanted - predicted) ** 2
                subsets.append(
                    SubsetFit(np.bincount(sample.test_blocks, squares.sum(1)), unit_errors=squares.sum(0))
                )
            fits.append(LayerFit.of(subsets, margins, sample))
        return fits
