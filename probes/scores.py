"""Decoding scores with their replicates, from what happened on each test row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probes.intervals import leave_one_out, ratio
from probes.sample import Sample
from probes.scaling import Scaling
from probes.variables import Labels, Variable

METRICS = ("accuracy", "macro_f1", "r2")


@dataclass(frozen=True)
class Scored:
    """NaN where a metric does not suit the target."""

    scores: np.ndarray  # (metrics, probes, replicates)
    baselines: np.ndarray  # (metrics,)
    classes: int


class Scorer:
    """Scores any selection of the test rows, for several probes of one target."""

    def __init__(
        self, target: Variable, scaling: Scaling, sample: Sample, outcomes: Sequence[np.ndarray]
    ) -> None:
        self.outcomes, self.block, self.blocks = outcomes, sample.test_blocks, sample.blocks
        self.is_labels = isinstance(target, Labels)
        if isinstance(target, Labels):
            self.truth = target.codes[sample.test_rows]
            self.majority = np.bincount(target.codes[sample.training_rows]).argmax()
        else:
            self.truth = (target.read(sample.test_rows) - scaling.mean) * scaling.factor

    def __call__(self, rows: np.ndarray) -> Scored:
        """`rows` index the test rows."""
        scores = np.full(
            (len(METRICS), len(self.outcomes) + 1, self.blocks + 1), np.nan
        )  # the baseline is last
        block, truth, outcomes = self.block[rows], self.truth[rows], [each[rows] for each in self.outcomes]
        classes = 0
        if self.is_labels:
            classes = len(np.unique(truth))
            for index, predicted in enumerate([*outcomes, np.full(len(rows), self.majority)]):
                scores[:2, index] = self._classification(truth, predicted, block)
        else:
            total = self._totals(block, ((truth - truth[0] - (truth - truth[0]).mean(0)) ** 2).sum(1))
            for index, errors in enumerate([*outcomes, (truth**2).sum(1)]):
                scores[2, index] = 1 - ratio(self._totals(block, errors), total)
        scores[..., 1:][..., np.bincount(block, minlength=self.blocks) == 0] = np.nan
        return Scored(scores[:, :-1], scores[:, -1, 0], classes)

    def _totals(self, block: np.ndarray, values: np.ndarray) -> np.ndarray:
        return leave_one_out(np.bincount(block, values, self.blocks))

    def _classification(
        self, truth: np.ndarray, predicted: np.ndarray, block: np.ndarray
    ) -> list[np.ndarray]:
        """Accuracy, and F1 averaged over the classes that the scored rows hold."""
        width = int(max(truth.max(), predicted.max())) + 1

        def counts(codes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            by_block = np.bincount(block * width + codes, weights, self.blocks * width)
            return leave_one_out(by_block.reshape(self.blocks, width), axis=0)

        right, actual, claimed = counts(truth, truth == predicted), counts(truth), counts(predicted)
        f1 = 2 * right / np.maximum(actual + claimed, 1)
        return [ratio(right.sum(1), actual.sum(1)), ratio(f1.sum(1), (actual > 0).sum(1))]
