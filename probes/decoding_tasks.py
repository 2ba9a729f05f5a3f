"""The work of a decoding task: fit each target from one table of inputs, and predict the test rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from actstore.errors import check_size
from actstore.labels import Labels
from actstore.work import thread_map
from probes.device import Device
from probes.estimators import fit_estimator
from probes.logistic import Problem, fit_logistic
from probes.ridge import Linear, Ridge, Target
from probes.sample import Sample
from probes.scaling import Scaling
from probes.statistics import gather
from probes.table import Table
from probes.variables import Variable

_BATCH_ROWS = 4096
_NEVER = -1e30  # the score of a class that training never saw


@dataclass(frozen=True)
class TargetFit:
    outcome: np.ndarray  # for each test row: the predicted class, or the squared error in scaled units
    penalty: float  # the chosen alpha or C
    linear: Linear | None


Fitted = tuple[Callable[[np.ndarray], np.ndarray], float]
"""A map from raw inputs to class scores or numbers, and its penalty."""


def _all_at_once(probes: list[Any]) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Each probe's output. Linear probes share one product."""
    if not all(isinstance(probe, Linear) for probe in probes):
        return lambda inputs: [probe(inputs) for probe in probes]
    joined = Linear(np.hstack([each.weights for each in probes]), np.hstack([each.offset for each in probes]))
    return lambda inputs: np.hsplit(
        joined(inputs), np.cumsum([len(each.offset) for each in probes[:-1]], dtype=int)
    )


@dataclass(frozen=True)
class DecodingTask:
    targets: list[Variable]
    scalings: list[Scaling]  # of the targets
    sample: Sample
    method: Any
    penalties: np.ndarray
    scale: bool
    keep_weights: bool
    device: Device

    def __call__(self, tables: list[Table]) -> list[list[TargetFit]]:
        return thread_map(self._decode, tables)

    def _decode(self, inputs: Table) -> list[TargetFit]:
        fit = (
            {"ridge": self._ridge, "logistic": self._logistic}[self.method]
            if isinstance(self.method, str)
            else self._estimator
        )
        fitted = fit(inputs)
        predict = _all_at_once([probe for probe, _ in fitted])
        outcomes: list[list[np.ndarray]] = [[] for _ in self.targets]
        test_rows = self.sample.test_rows
        for rows in np.split(test_rows, range(_BATCH_ROWS, len(test_rows), _BATCH_ROWS)):
            matrix = inputs.matrix(rows).astype(float)
            inputs.check_finite(matrix.sum(0))
            for target, scaling, output, outcome in zip(
                self.targets, self.scalings, predict(matrix), outcomes, strict=True
            ):
                if isinstance(target, Labels):
                    outcome.append(output.argmax(1).astype(np.int32))
                else:
                    outcome.append((((output - target.read(rows)) * scaling.factor) ** 2).sum(1))
        return [
            TargetFit(
                np.concatenate(outcome),
                penalty,
                probe if self.keep_weights and isinstance(probe, Linear) else None,
            )
            for outcome, (probe, penalty) in zip(outcomes, fitted, strict=True)
        ]

    def _ridge(self, inputs: Table) -> list[Fitted]:
        """One-hot targets rank alphas and classes exactly as targets coded +1 and -1 do."""
        sample, device = self.sample.training_only(), self.device
        rights = [inputs, *(Table([target]) for target in self.targets)]
        gram, *products = gather(inputs, rights, sample, np.dtype(float), device)
        ridge = Ridge(gram, Scaling.from_products(inputs, gram, sample, self.scale), sample, device)
        targets = [
            Target(each, sample.folds, device, None if isinstance(target, Labels) else scaling.factor)
            for each, target, scaling in zip(products, self.targets, self.scalings, strict=True)
        ]
        columns = ridge.varying(np.arange(inputs.width))
        (alphas,) = ridge.choose_alphas(targets, [columns], self.penalties)
        weights = ridge.solve([ridge.moments(target)[0] for target in targets], columns, alphas)
        return [
            (ridge.linear(target, columns, each), alpha)
            for target, each, alpha in zip(targets, weights, alphas, strict=True)
        ]

    def _training_matrix(self, inputs: Table) -> tuple[np.ndarray, Scaling]:
        matrix = inputs.matrix(self.sample.training_rows)
        scaling = Scaling.from_matrix(inputs, matrix, self.scale)
        return matrix, scaling

    def _logistic(self, inputs: Table) -> list[Fitted]:
        matrix, scaling = self._training_matrix(inputs)
        rows = self.sample.training_rows
        labels = [target for target in self.targets if isinstance(target, Labels)]
        codes = [label.codes[rows] for label in labels]
        copies = self.sample.folds if len(self.penalties) > 1 else 1
        check_size(
            8 * matrix.itemsize * len(rows) * copies * sum(each.width for each in labels),
            "Logistic regression",
        )
        on_device = self.device.put(scaling.apply(matrix))
        chosen = self._choose_c(matrix, on_device, codes)
        problems = [Problem(each, c) for each, c in zip(codes, chosen, strict=True)]
        fitted: list[Fitted] = []
        for label, problem, found in zip(
            labels, problems, fit_logistic(on_device, problems, self.device), strict=True
        ):
            weights, offset = np.zeros((inputs.width, label.width)), np.full(label.width, _NEVER)
            weights[:, problem.classes] = found.weights * (scaling.factor * (scaling.variance > 0))[:, None]
            offset[problem.classes] = found.offset
            fitted.append((Linear(weights, offset - scaling.mean @ weights), problem.c))
        return fitted

    def _choose_c(self, matrix: np.ndarray, on_device: Any, codes: list[np.ndarray]) -> np.ndarray:
        """For each target, the C with the least log loss on the validation folds; ties go to the smaller."""
        losses = np.zeros((len(self.penalties), len(codes)))
        fold = self.sample.cell[self.sample.training_rows]
        cases = [(target, held) for target in range(len(codes)) for held in range(self.sample.folds)]
        for index, c in enumerate(self.penalties) if len(self.penalties) > 1 else ():
            problems = [Problem(codes[target], c, fold != held) for target, held in cases]
            for (target, held), problem, found in zip(
                cases, problems, fit_logistic(on_device, problems, self.device), strict=True
            ):
                scored = (fold == held) & np.isin(problem.codes, problem.classes)
                truth = np.searchsorted(problem.classes, problem.codes[scored])
                losses[index, target] -= log_softmax(found(matrix[scored]), axis=1)[
                    np.arange(len(truth)), truth
                ].sum()
        return np.asarray(self.penalties[losses.argmin(0)])

    def _estimator(self, inputs: Table) -> list[Fitted]:
        matrix, scaling = self._training_matrix(inputs)
        rows, seed = self.sample.training_rows, self.sample.settings["seed"]

        def prepared(values: np.ndarray) -> np.ndarray:
            return scaling.apply(values.astype(inputs.dtype)) if self.scale else values

        matrix = prepared(matrix)

        def fit(target: Variable, output: Scaling) -> Fitted:
            if isinstance(target, Labels):
                model = fit_estimator(self.method, matrix, target.codes[rows], seed)
                return (
                    lambda values: model.predict(prepared(values))[:, None] == np.arange(target.width)
                ), np.nan
            mean = output.mean * self.scale
            model = fit_estimator(self.method, matrix, (target.read(rows) - mean) * output.factor, seed)
            return (
                lambda values: model.predict(prepared(values)).reshape(len(values), -1) / output.factor + mean
            ), np.nan

        return [fit(*each) for each in zip(self.targets, self.scalings, strict=True)]
