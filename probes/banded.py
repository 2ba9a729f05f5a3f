"""Banded ridge: an alpha for each band of columns, found by descending the validation error."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize

from probes.device import Array
from probes.ridge import Ridge, Target

_MAX_STEPS = 30
_TOLERANCE = 1e-7  # of the target's variance, for each step


def fit_banded(
    ridge: Ridge, target: Target, start: float, bands: Sequence[np.ndarray], limits: tuple[float, float]
) -> tuple[np.ndarray, Array]:
    """Each band's alpha, and the weights of the bands' columns in order.

    With A = (F'F + diag(alpha))^-1, W = A F'X and the held-out residual R = F*'X* - F*'F* W, the
    error's slope in log(alpha_j) is 2 alpha_j sum over the band's rows i of (A R)_i . W_i. The search
    starts from the best shared alpha, so it never validates worse than plain ridge.
    """
    device, xp = ridge.device, ridge.device.xp
    columns = np.concatenate(bands)
    band = np.repeat(np.arange(len(bands)), [len(each) for each in bands])
    index, factor = device.put(columns), device.put(ridge.scaling.factor[columns])[:, None]

    def moments(fold: int | None) -> tuple[list[Array], list[Array]]:
        grams = [ridge.scaled(gram, columns) for gram in ridge.moments(ridge.gram, fold)]
        return grams, [cross[index] * factor for cross in ridge.moments(target, fold)]

    def inverse(gram: Array, alphas: np.ndarray) -> Array:
        return xp.linalg.inv(gram + xp.diag(device.put(alphas[band])))

    folds = [moments(fold) for fold in range(ridge.sample.folds)]
    unit = _TOLERANCE * max(target.products.squares[: ridge.sample.folds].sum(), np.finfo(float).tiny)

    def error(logs: np.ndarray) -> tuple[float, np.ndarray]:
        total, slopes = 0.0, np.zeros(len(columns))
        for (gram, held_gram), (cross, held_cross) in folds:
            solver = inverse(gram, np.exp(logs))
            weights = solver @ cross
            residual = held_cross - held_gram @ weights
            total -= float((weights * (held_cross + residual)).sum())
            slopes += device.get(xp.vecdot(solver @ residual, weights))
        return total / unit, 2 * np.exp(logs) * np.bincount(band, slopes, len(bands)) / unit

    def stop_when_flat(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        history.append(intermediate_result.fun)
        if len(history) > 2 and history[-3] - history[-1] < 1:
            raise StopIteration

    history: list[float] = []
    found = scipy.optimize.minimize(
        error,
        np.full(len(bands), np.log(start)),
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log(limits)] * len(bands),
        callback=stop_when_flat,
        options={"maxiter": _MAX_STEPS, "ftol": 0},
    )
    alphas = np.exp(found.x)
    (gram,), (cross,) = moments(None)
    return alphas, factor * (inverse(gram, alphas) @ cross)
