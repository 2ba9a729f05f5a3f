"""Decoding scores with their replicates, from what happened on each test row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from actstore.errors import InputError
from actstore.labels import Labels
from probes.intervals import half_width, leave_one_out, ratio, with_interval
from probes.sample import Sample
from probes.scaling import Scaling
from probes.variables import Variable

METRICS = ("accuracy", "macro_f1", "r2")
MAX_LEVELS = 10_000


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


def rows_by_level(label: Labels, sample: Sample) -> tuple[np.ndarray, list[np.ndarray]]:
    """The label's values among the test rows, and the test rows of each."""
    codes = label.codes[sample.test_rows]
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    if len(present) > MAX_LEVELS:
        raise InputError(
            f"{label.name} has {len(present):,} values; scores break down by {MAX_LEVELS:,} at most."
        )
    return np.append(label.columns, "")[present], np.split(order, starts[1:])


def contrast(scorers: list[Scorer], label: Labels, reference: str, sample: Sample, probes: int) -> xr.Dataset:
    """Macro-F1 or R² on the test rows of one value and on all the others, as means over the probes."""
    codes, own = label.codes[sample.test_rows], label.columns.tolist().index(reference)
    sides = [np.flatnonzero(codes == own), np.flatnonzero((codes != own) & (codes >= 0))]
    if not all(map(len, sides)):
        raise InputError(
            f"The test rows need both {label.name} {reference} and another. Stratify the split by "
            f"{label.name}."
        )

    def scored(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Each target's score, each block's part in its standard error, and how many blocks have rows."""
        scores = np.array(
            [
                each(rows).scores[METRICS.index("macro_f1" if each.is_labels else "r2"), :probes]
                for each in scorers
            ]
        ).mean(1)
        has_rows = np.bincount(sample.test_blocks[rows], minlength=sample.blocks) > 0
        without, blocks = scores[:, 1:], int(has_rows.sum())
        deviations = np.where(has_rows, without - without[:, has_rows].mean(1, keepdims=True), 0)
        return scores[:, 0], deviations * np.sqrt((blocks - 1) / blocks), blocks

    (first, first_parts, first_blocks), (rest, rest_parts, rest_blocks) = map(scored, sides)
    error = xr.DataArray(np.linalg.norm(first_parts - rest_parts, axis=1))
    margin = half_width(error, min(first_blocks, rest_blocks)).values  # the smaller side sets Student's t
    found = {"reference_score": first, "others_score": rest, "difference": first - rest}
    found |= {"difference_low": first - rest - margin, "difference_high": first - rest + margin}
    return xr.Dataset({name: ("contrast", values) for name, values in found.items()})


def score_variables(
    scorers: list[Scorer], selections: list[np.ndarray], dim: str, probes: int, targets: int, prefix: str = ""
) -> xr.Dataset:
    """Beyond `probes` comes the probe on the given features alone, and beyond `targets` the control tasks."""
    scored = [[scorer(rows) for rows in selections] for scorer in scorers]
    every = xr.DataArray(
        [[each.scores for each in row] for row in scored],
        dims=("target", "level", "metric", dim, "replicate"),
    )
    every = every.transpose("metric", dim, ...)
    own = {dim: slice(probes), "target": slice(targets)}
    baselines = xr.DataArray(
        [[each.baselines for each in row] for row in scored[:targets]], dims=("target", "level", "metric")
    )
    variables: dict[str, Any] = {}
    for index, metric in enumerate(METRICS):
        score = every[index].isel(own)
        found = {metric: score}
        if every.sizes[dim] > probes:
            alone = every[index].isel({**own, dim: -1}).broadcast_like(score)
            found |= {f"{metric}_given": alone, f"{metric}_gain": score - alone}
        if len(scorers) > targets:
            on_control = every[index].isel({**own, "target": slice(targets, None)})
            found |= {f"{metric}_control": on_control, f"{metric}_selectivity": score - on_control}
        for name, replicates in found.items():
            variables |= with_interval(prefix + name, replicates)
        variables[f"{prefix}{metric}_baseline"] = baselines.isel(metric=index).broadcast_like(
            score.isel(replicate=0)
        )
    variables[f"{prefix}classes"] = (
        ("target", "level"),
        [[each.classes for each in row] for row in scored[:targets]],
    )
    if prefix:
        variables[f"{prefix}rows"] = ("level", [len(rows) for rows in selections])
    return xr.Dataset(variables)
