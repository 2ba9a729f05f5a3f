"""Ridge regression on sufficient statistics.

For scaled, centred inputs F (n, p) and targets X (n, q), the weights are W = (F'F + alpha I)^-1 F'X.
With F'F = V diag(l) V', Z = V'F'X and d = 1 / (l + alpha), the squared error on held-out rows (F*, X*) is

    |X*|^2 - 2 sum_i d_i Z_i . (V'F*'X*)_i + d' (V'F*'F*V o ZZ') d

so one eigendecomposition serves every alpha and every target, and no alpha touches the q columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from actstore.errors import InputError
from actstore.work import thread_map
from probes.device import Array, Device
from probes.sample import Sample
from probes.scaling import Scaling
from probes.streaming import Products

ALPHAS = tuple(float(f"1e{power}") for power in range(-3, 6))
_NULL_EIGENVALUE = 2e-14  # of the largest: below this, float64 cannot tell an eigenvalue from 0
_WIDEST_VARIANCE_RATIO = 1e11


def check_alphas(alphas: Sequence[float] | float) -> np.ndarray:
    values = np.unique(np.asarray(alphas, float))
    if not values.size or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"Alphas must be positive numbers, not {alphas!r}.")
    return values


@dataclass(frozen=True)
class Linear:
    """A fitted map in the columns' own units."""

    weights: np.ndarray  # (p, q)
    offset: np.ndarray  # (q,)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs.astype(float, copy=False) @ self.weights + self.offset)


class Target:
    """The statistics of one set of outputs that share an alpha, on the device."""

    def __init__(
        self, products: Products, folds: int, device: Device, factor: np.ndarray | None = None
    ) -> None:
        self.products, self.factor = products, factor
        self.cross = device.put(products.cross)
        self.training_cross = self.cross[:folds].sum(0)


class Ridge:
    """Every ridge fit on one table of inputs, whose products with itself are `gram`."""

    def __init__(self, gram: Products, scaling: Scaling, sample: Sample, device: Device) -> None:
        self.sample, self.device, self.scaling = sample, device, scaling
        self.gram = Target(gram, sample.folds, device)
        spread = (scaling.variance * scaling.factor**2)[scaling.variance > 0]
        if spread.size and spread.max() > _WIDEST_VARIANCE_RATIO * spread.min():
            raise InputError("The columns differ too much in size for an exact fit. Leave scaling on.")

    def varying(self, columns: np.ndarray) -> np.ndarray:
        """A column that is constant in training gets no weight, so it need not be solved for."""
        return columns[self.scaling.variance[columns] > 0]

    def moments(self, target: Target, fold: int | None = None) -> list[Array]:
        """F'X of the rows that are fitted, and of the held-out fold if any, about the fitted rows' means."""
        device, training = self.device, slice(self.sample.folds)
        counts, left, right = self.sample.counts, self.gram.products.sums, target.products.sums
        rows, left_sum, right_sum = (each[training].sum(0) for each in (counts, left, right))
        cross = target.training_cross

        def minus_outer(matrix: Array, lefts: list[np.ndarray], rights: list[np.ndarray]) -> Array:
            a, b = (device.cast(device.put(np.array(each)), matrix.dtype) for each in (lefts, rights))
            centred = matrix - a.T @ b
            return centred if target.factor is None else centred * device.put(target.factor)

        if fold is None:
            return [minus_outer(device.cast(cross, np.float64), [left_sum / rows], [right_sum])]
        rows -= counts[fold]
        left_mean, right_mean = (left_sum - left[fold]) / rows, (right_sum - right[fold]) / rows
        left_rest = left[fold] - counts[fold] * left_mean
        return [
            minus_outer(cross - target.cross[fold], [left_mean], [rows * right_mean]),
            minus_outer(target.cross[fold], [left_mean, left_rest], [right[fold], right_mean]),
        ]

    def scaled(self, gram: Array, columns: np.ndarray) -> Array:
        index, factor = self.device.put(columns), self.device.put(self.scaling.factor[columns])
        return gram[index][:, index] * factor * factor[:, None]

    def basis(self, columns: np.ndarray, fold: int | None, dtype: np.dtype) -> list[Array]:
        """The decomposition of the fitted rows' F'F and, with a fold, the held-out rows' F'F in its basis."""
        fitted, *held = self.moments(self.gram, fold)
        values, vectors = self._decompose(fitted, columns)
        if not held:
            return [values, vectors]
        index = self.device.put(columns)
        rotated = vectors @ held[0][index][:, index] @ vectors.T
        # Rounding here perturbs the data alike for every alpha, so the statistics' own precision will do.
        return [values, self.device.cast(vectors, dtype), self.device.cast(rotated, dtype)]

    def _decompose(self, gram: Array, columns: np.ndarray) -> tuple[Array, Array]:
        """Eigenvalues (r,) and eigenvectors (r, columns) that take unscaled statistics.

        Null directions, as from duplicate columns or a full one-hot block, are dropped: their weight is
        exactly 0, and a small alpha would blow up the rounding in them.
        """
        values, vectors = self.device.xp.linalg.eigh(self.scaled(gram, columns))
        floor = _NULL_EIGENVALUE * max(float(values[-1]), 0) if len(columns) else 0
        null = int((values <= floor).sum())
        return values[null:], vectors[:, null:].T * self.device.put(self.scaling.factor[columns])

    def choose_alphas(
        self, targets: Sequence[Target], subsets: Sequence[np.ndarray], alphas: np.ndarray
    ) -> np.ndarray:
        """For each subset of columns and each target, the alpha with the least validation error."""
        errors = np.zeros((len(subsets), len(targets), len(alphas)))
        folds = range(self.sample.folds if len(alphas) > 1 and subsets else 0)
        pairs, dtype = list(product(folds, targets)), targets[0].products.cross.dtype
        moments = dict(
            zip(pairs, thread_map(lambda pair: self.moments(pair[1], pair[0]), pairs), strict=True)
        )

        def validate(case: tuple[int, int]) -> np.ndarray:
            subset, fold = case
            return self._validation_errors(
                [moments[fold, each] for each in targets], subsets[subset], alphas, fold, dtype
            )

        cases = sorted(product(range(len(subsets)), folds), key=lambda case: -len(subsets[case[0]]))
        for (subset, _), found in zip(cases, thread_map(validate, cases), strict=True):
            errors[subset] += found
        return np.asarray(alphas[::-1][errors[..., ::-1].argmin(-1)])  # ties go to the larger

    def _validation_errors(
        self, moments: list[list[Array]], columns: np.ndarray, alphas: np.ndarray, fold: int, dtype: np.dtype
    ) -> np.ndarray:
        """(targets, alphas), without the term that no alpha changes."""
        device, xp, index = self.device, self.device.xp, self.device.put(columns)
        values, vectors, held = self.basis(columns, fold, dtype)
        shrink = 1 / (values + device.put(alphas)[:, None])
        errors = []
        for fitted_cross, held_cross in moments:
            rotated = vectors @ fitted_cross[index]
            agreement = device.cast(xp.vecdot(rotated, vectors @ held_cross[index]), np.float64)
            spread = shrink @ device.cast(held * (rotated @ rotated.T), np.float64)
            errors.append(device.get(xp.sum((spread - 2 * agreement) * shrink, axis=1)))
        return np.array(errors)

    def solve(self, crosses: Sequence[Array], columns: np.ndarray, alphas: np.ndarray) -> list[Array]:
        """Weights (columns, q) in the inputs' own units, for each centred F'X and its alpha."""
        values, vectors = self.basis(columns, None, np.dtype(float))
        index = self.device.put(columns)
        inverses = {alpha: vectors / (values[:, None] + float(alpha)) ** 0.5 for alpha in set(alphas)}
        inverses = {alpha: root.T @ root for alpha, root in inverses.items()}
        return [inverses[alpha] @ cross[index] for cross, alpha in zip(crosses, alphas, strict=True)]

    def linear(self, target: Target, columns: np.ndarray, weights: Array) -> Linear:
        """The fitted map over all input columns."""
        training, products = slice(self.sample.folds), target.products
        full = np.zeros((len(self.scaling.mean), len(products.shift)))
        full[columns] = self.device.get(weights) / (1 if target.factor is None else target.factor)
        mean = products.shift + products.sums[training].sum(0) / self.sample.counts[training].sum()
        return Linear(full, mean - self.scaling.mean @ full)

    def test_errors(
        self, targets: Sequence[Target], columns: np.ndarray, weights: Sequence[Array]
    ) -> np.ndarray:
        """The squared error (targets, test blocks), summed over each target's columns."""
        device, xp = self.device, self.device.xp
        test, width, index = slice(self.sample.folds, None), len(self.scaling.mean), device.put(columns)
        outers = device.zeros((len(targets), width, width))
        errors = np.empty((len(targets), self.sample.blocks))
        for number, (target, fitted) in enumerate(zip(targets, weights, strict=True)):
            outers[number][index[:, None], index] = fitted @ fitted.T
            full = device.zeros(target.cross.shape[1:], target.products.cross.dtype)
            full[index] = device.cast(fitted, full.dtype)
            agreement = xp.sum(xp.vecdot(target.cross[test], full), axis=1, dtype=xp.float64)
            errors[number] = self._other_terms(target, columns, fitted).sum(1) - 2 * device.get(agreement)
        grams = self.gram.cross[test].reshape(self.sample.blocks, -1)
        return np.maximum(errors + device.get(outers.reshape(len(targets), -1) @ grams.T), 0)

    def unit_errors(self, target: Target, columns: np.ndarray, weights: Array) -> np.ndarray:
        """The squared error (q,) of each of a target's columns, over all test rows."""
        device, test, index = self.device, slice(self.sample.folds, None), self.device.put(columns)
        gram = self.gram.cross[test].sum(0)[index[:, None], index]
        cross = device.xp.sum(target.cross[test], axis=0, dtype=device.xp.float64)[index]
        fitted = device.get((weights * (gram @ weights - 2 * cross)).sum(0))
        return np.asarray(np.maximum(self._other_terms(target, columns, weights).sum(0) + fitted, 0))

    def _other_terms(self, target: Target, columns: np.ndarray, weights: Array) -> np.ndarray:
        """The terms (blocks, q) of |X - FW - b|^2 that involve neither F'F nor F'X."""
        folds, counts, right = self.sample.folds, self.sample.counts, target.products
        predicted = self.device.get(self.device.put(self.gram.products.sums[:, columns]) @ weights)
        residual = right.sums - predicted
        intercept = residual[:folds].sum(0) / counts[:folds].sum()
        return np.asarray((right.squares - 2 * intercept * residual + counts[:, None] * intercept**2)[folds:])
