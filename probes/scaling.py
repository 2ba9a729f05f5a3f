"""Scaling from all training rows: numbers are z-scored, and K classes are one-hot times sqrt(K)."""

from dataclasses import dataclass

import numpy as np

from probes.sample import Sample
from probes.streaming import Products
from probes.table import Table


@dataclass(frozen=True)
class Scaling:
    mean: np.ndarray
    variance: np.ndarray  # exactly 0 for a column that is constant in training
    factor: np.ndarray

    @classmethod
    def from_products(cls, table: Table, products: Products, sample: Sample, scale: bool) -> "Scaling":
        training = slice(sample.folds)
        rows = sample.counts[training].sum()
        offset, square = products.sums[training].sum(0) / rows, products.squares[training].sum(0) / rows
        return cls._from_moments(table, products.shift, offset, square, scale)

    @classmethod
    def from_counts(cls, table: Table, counts: np.ndarray, scale: bool) -> "Scaling":
        """For one label, from its classes' sizes."""
        shares = counts / counts.sum()
        return cls._from_moments(table, np.zeros(len(counts)), shares, shares, scale)

    @classmethod
    def from_matrix(cls, table: Table, matrix: np.ndarray, scale: bool) -> "Scaling":
        """From the training rows themselves."""
        shift = matrix[:1024].mean(0, dtype=float).astype(matrix.dtype)
        offset, square = np.zeros((2, table.width))
        for start in range(0, len(matrix), 512):
            tile = np.subtract(matrix[start : start + 512], shift, dtype=float)
            offset += tile.sum(0) / len(matrix)
            square += np.einsum("rc,rc->c", tile, tile) / len(matrix)
        table.check_finite(square)
        return cls._from_moments(table, shift, offset, square, scale)

    @classmethod
    def _from_moments(
        cls, table: Table, shift: np.ndarray, offset: np.ndarray, square: np.ndarray, scale: bool
    ) -> "Scaling":
        mean, variance = shift + offset, square - offset**2
        variance[variance <= 1e-12 * square + (1e-15 * mean) ** 2] = 0  # no more than rounding
        factor = np.ones(table.width)
        if scale:
            factor[variance > 0] = variance[variance > 0] ** -0.5
            for label in table.labels:
                span = table.spans[label.name]
                factor[span] = np.sqrt(np.count_nonzero(mean[span] > 1e-12))
        return cls(mean, variance, factor)

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Centre and scale in place. A column that was constant in training becomes 0."""
        matrix -= self.mean.astype(matrix.dtype)
        matrix *= (self.factor * (self.variance > 0)).astype(matrix.dtype)
        return matrix
