"""Multinomial logistic regression for many targets at once.

Each target minimises  sum_i loss(x_i W + b, y_i) + |W|^2 / 2C,  as scikit-learn does, by its own L-BFGS.
All targets share two products with the inputs in each step. Three things keep the steps few and cheap:

- The starting curvature is the mean class covariance times X'X, which is diagonal in X'X's eigenbasis.
- K classes take K - 1 columns, as contrasts. The optimum lies in their span, so nothing is lost.
- Logits are linear along a direction, so the line search never touches the inputs.
"""

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from itertools import compress, pairwise

import numpy as np
import scipy.linalg

from actstore.work import cores, thread_map
from probes.device import Array, Device
from probes.ridge import Linear

MAX_STEPS = 1000
_TOLERANCE = 3e-8  # the drop in loss, for each row, that a further step must promise
_MEMORY = 20
_CURVATURE_ROWS = 4096
_TILE_ROWS = 1024
_LANES = 16  # a product is fastest when its columns fill whole vector registers


class NotConvergedWarning(UserWarning):
    """A logistic probe stopped at the step limit."""


class Problem:
    """One target. Only the rows in `mask` are fitted, which is how folds are held out."""

    def __init__(self, codes: np.ndarray, c: float, mask: np.ndarray | None = None) -> None:
        self.codes, self.c, self.mask = codes, c, mask
        self.classes, self.counts = np.unique(codes if mask is None else codes[mask], return_counts=True)
        # scikit-learn penalises the single column of a two-class problem.
        count = len(self.classes)
        self.contrasts = np.array([[-0.5], [0.5]]) if count == 2 else scipy.linalg.helmert(count).T


def fit_logistic(inputs: Array, problems: Sequence[Problem], device: Device) -> list[Linear]:
    """For centred inputs (n, p), each problem's map to the logits of its `classes`."""
    xp, rows = device.xp, len(inputs)
    values, basis = xp.linalg.eigh(device.cast(inputs.T @ inputs, np.float64))
    curvature = device.put(np.append(device.get(values).clip(0), rows))  # the intercept comes last
    searches = [_Search(problem, curvature, inputs.dtype, device) for problem in problems]

    # BLAS threads share out such thin products badly, so each core takes some rows instead.
    edges = np.linspace(0, rows, (1 if device.is_gpu else min(cores(), rows)) + 1).astype(int)
    tile_rows = rows if device.is_gpu else _TILE_ROWS
    parts = [slice(*edge) for edge in pairwise(edges)]

    def gradients(residuals: Array) -> Array:
        slopes = sum(thread_map(lambda part: residuals[:, part] @ inputs[part], parts))
        sums = xp.sum(residuals, axis=1, dtype=xp.float64)[:, None]
        return xp.concat([device.cast(slopes, np.float64) @ basis, sums], axis=1)

    def changes(directions: Array) -> Array:
        count = len(directions)
        weights = device.zeros((len(basis), -(-count // _LANES) * _LANES))
        weights[:, :count] = basis @ directions[:, :-1].T
        weights = device.cast(weights, inputs.dtype)
        intercepts = device.cast(directions[:, -1:], inputs.dtype)
        found = xp.empty((count, rows), dtype=inputs.dtype, device=inputs.device)

        def fill(part: slice) -> None:
            for start in range(part.start, part.stop, tile_rows):
                tile = slice(start, min(start + tile_rows, part.stop))
                found[:, tile] = (inputs[tile] @ weights)[:, :count].T + intercepts

        thread_map(fill, parts)
        return found

    def going_on(
        active: list[_Search], move: Callable[[_Search, Array], bool], stacked: Array
    ) -> list[_Search]:
        """Give each search its own rows of `stacked`, and keep those that are not done."""
        starts = np.cumsum([0, *(len(search.point) for search in active)])
        kept = thread_map(lambda i: move(active[i], stacked[starts[i] : starts[i + 1]]), range(len(active)))
        return list(compress(active, kept))

    active = [search for search in searches if len(search.point)]
    for _ in range(MAX_STEPS):
        if active:
            active = going_on(active, _Search.aim, gradients(xp.concat([each.residual for each in active])))
        if not active:
            break
        active = going_on(active, _Search.step, changes(xp.concat([each.direction for each in active])))
    if active:
        message = f"{len(active)} logistic fits had not converged after {MAX_STEPS} steps. Use a smaller C."
        warnings.warn(message, NotConvergedWarning, stacklevel=2)
    points = [
        problem.contrasts @ device.get(search.point)
        for problem, search in zip(problems, searches, strict=True)
    ]
    return [Linear(device.get(basis) @ point[:, :-1].T, point[:, -1]) for point in points]


class _Search:
    """One problem's L-BFGS. A point (contrasts, p + 1) is in the eigenbasis; logits are (contrasts, n)."""

    def __init__(self, problem: Problem, curvature: Array, dtype: Array, device: Device) -> None:
        self.device, self.xp, self.curvature = device, device.xp, curvature
        self.rows = int(problem.counts.sum())
        self.mask = None if problem.mask is None else device.cast(device.put(problem.mask), dtype)
        self.contrasts = device.cast(device.put(problem.contrasts.copy()), dtype)
        self.truth = self.contrasts.T[
            :, device.put(np.searchsorted(problem.classes, problem.codes).clip(max=len(problem.classes) - 1))
        ]
        self.penalty = device.put(np.append(np.full(len(curvature) - 1, 1 / problem.c), 0))
        self.history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
        self.moved: Array = None
        start = np.zeros((problem.contrasts.shape[1], len(curvature)))
        start[:, -1] = np.linalg.pinv(problem.contrasts) @ np.log(problem.counts)  # the classes' frequencies
        self.point = device.put(start)
        self.logits = device.cast(self.point[:, -1:], dtype) + self.xp.zeros_like(self.truth)
        self._evaluate(self.logits)

    def _evaluate(self, logits: Array) -> None:
        xp = self.xp
        scores = self.contrasts @ logits
        scores -= xp.max(scores, axis=0)
        self.chances = xp.exp(xp.clip(scores, min=-40))  # denormal numbers are slow
        self.chances /= xp.sum(self.chances, axis=0)
        self.residual = self.contrasts.T @ self.chances - self.truth
        if self.mask is not None:
            self.residual *= self.mask

    def aim(self, data_gradient: Array) -> bool:
        """Choose the next direction, and say whether it is worth taking."""
        gradient = data_gradient + self.penalty * self.point
        if self.moved is not None:
            change = gradient - self.gradient  # type: ignore[has-type]
            if (agreement := _dot(self.moved, change)) > 0:
                self.history.append((self.moved, change, agreement))
        self.gradient = direction = gradient
        weights = []
        for moved, change, agreement in reversed(self.history):
            weights.append(_dot(moved, direction) / agreement)
            direction = direction - weights[-1] * change
        rotation, diagonal = self._starting_curvature()
        direction = rotation @ (rotation.T @ direction / diagonal)
        if self.history:
            _, change, agreement = self.history[-1]
            direction *= agreement / float(((rotation.T @ change) ** 2 / diagonal).sum())
        for (moved, change, agreement), weight in zip(self.history, reversed(weights), strict=True):
            direction += (weight - _dot(change, direction) / agreement) * moved
        self.direction = -direction
        return _dot(gradient, direction) / 2 > _TOLERANCE * self.rows

    def _starting_curvature(self) -> tuple[Array, Array]:
        xp, cast = self.xp, self.device.cast
        chances = cast(self.chances[:, :: max(1, self.chances.shape[1] // _CURVATURE_ROWS)], np.float64)
        covariance = xp.diag(xp.mean(chances, axis=1)) - chances @ chances.T / chances.shape[1]
        contrasts = cast(self.contrasts, np.float64)
        values, rotation = xp.linalg.eigh(contrasts.T @ covariance @ contrasts)
        return rotation, xp.clip(values, min=0.1 / self.rows)[:, None] * self.curvature + self.penalty

    def step(self, change: Array) -> bool:
        """Move until the slope has mostly gone. `change` is the direction's effect on the logits."""
        start = _dot(self.gradient, self.direction)
        penalised = self.penalty * self.direction
        low, high, size = (0.0, start), None, 1.0
        for _ in range(30):
            logits = self.logits + size * change
            self._evaluate(logits)
            slope = _dot(self.residual, change) + _dot(self.point + size * self.direction, penalised)
            if abs(slope) <= -0.2 * start:
                self.moved, self.logits = size * self.direction, logits
                self.point = self.point + self.moved
                return True
            low, high = ((size, slope), high) if slope < 0 else (low, (size, slope))
            if high is None:
                size *= 3
            else:
                size = low[0] + (high[0] - low[0]) * float(np.clip(low[1] / (low[1] - high[1]), 0.1, 0.9))
        return False  # the slope is lost in rounding


def _dot(a: Array, b: Array) -> float:
    return float(a.reshape(-1) @ b.reshape(-1))
