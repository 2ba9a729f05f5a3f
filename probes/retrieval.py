"""Retrieval probes: map each trial's mean activation to a sentence target, and rank the true sentence."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from actstore.errors import InputError, unknown_name
from actstore.labels import Labels, row_label
from actstore.query.pooling import means_by
from probes.device import Device
from probes.intervals import leave_one_out, ratio, with_interval
from probes.naming import feature_sets, layers_of
from probes.placement import run_tasks
from probes.provenance import describe
from probes.ridge import ALPHAS, Linear, Ridge, Target, check_alphas
from probes.sample import Sample, draw_sample
from probes.scaling import Scaling
from probes.split import Split, group_of
from probes.statistics import gather
from probes.table import Table
from probes.variables import Numbers

METHODS = ("ridge", "infonce")
METRICS = ("top1", "top5", "mrr")
_TIE = 1e-9  # cosines closer than this are equal
_RANK_ROWS = 1024


def retrieve(
    dataset: xr.Dataset,
    targets: xr.Dataset | str,
    *,
    target_layer: int | str | None = None,
    method: str = "ridge",
    trial: str = "utterance",
    sentence: str = "sentence",
    split: Split | None = None,
    alphas: Sequence[float] = ALPHAS,
    scale: bool = True,
    device: str = "cpu",
    executor: Executor | None = None,
) -> xr.Dataset:
    """Rank each test trial's sentence among the test split's distinct sentences. See docs/probes.md.

    targets: a numeric feature of the dataset, or another dataset with the same trials, of which
        `target_layer` (by default the middle one) is used. Either is averaged over each trial.
    trial, sentence: row labels. Without `sentence`, trials with equal targets share a sentence.
    """
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    split, place = split or Split(), Device(device)
    labels, layers = layers_of(dataset)
    trial_of = row_label(dataset, trial)
    vectors, origin = target_vectors(dataset, targets, target_layer, trial_of, split.seed)
    split = replace(split, group=group_of(dataset, split) or trial)
    trials, first_rows = _trial_labels(dataset, trial_of, split)
    sentences = sentences_of(dataset, sentence, first_rows, vectors)
    sample = draw_sample(trials, split, [Numbers.of("target", vectors), sentences])

    # On each side of the split, a sentence has one target, whichever trial says it.
    sided = Labels.of(sentence, 2 * sentences.codes + (sample.cell >= sample.folds))
    by_sentence = _pooled(sided, Numbers.of("target", vectors), sample.cell >= 0)
    wanted = Numbers.of("target", by_sentence[sided.codes])
    task = _Task(trial_of, wanted, sentences.codes, sample, method, check_alphas(alphas), scale, place)
    candidates = len(np.unique(sentences.codes[sample.test_rows]))
    if candidates < 2:
        raise InputError(
            "The test trials hold a single sentence, so there is nothing to rank. Use more data."
        )
    fits = run_tasks(task, layers, executor, place)

    ranks = np.array([ranks for ranks, _, _ in fits])
    seen = np.isin(sentences.codes[sample.test_rows], sentences.codes[sample.training_rows])
    subsets = {"all": np.ones_like(seen), "seen": seen, "unseen": ~seen}
    result = xr.Dataset(coords={"layer": labels, "trials": list(subsets)})
    chance = _credits(np.arange(1, candidates + 1))
    for metric, credits in _credits(ranks).items():
        means = [[_mean(each, sample, chosen) for chosen in subsets.values()] for each in credits]
        result.update(with_interval(metric, xr.DataArray(means, dims=("layer", "trials", "replicate"))))
        result[f"{metric}_baseline"] = xr.full_like(result[metric], chance[metric].mean())
    result["test_trials"] = ("trials", [int(chosen.sum()) for chosen in subsets.values()])
    result["alpha"] = ("layer", [alpha for _, alpha, _ in fits])
    if method == "infonce":
        result["temperature"] = ("layer", [temperature for _, _, temperature in fits])
    result["rank"] = xr.DataArray(
        ranks, {"test_row": trial_of.columns[sample.test_rows]}, ("layer", "test_row")
    )
    settings = {"method": method, "targets": origin, "trial": trial, "candidates": candidates, "scale": scale}
    return describe(result, trials, sample, "retrieve", **settings, alphas=task.alphas)


def target_vectors(
    dataset: xr.Dataset, targets: xr.Dataset | str, layer: int | str | None, trial_of: Labels, seed: int
) -> tuple[np.ndarray, str]:
    """Each trial's target (NaN if it has none), and where the targets came from."""
    if isinstance(targets, str):
        numbers, *more = feature_sets(dataset, targets, seed)[targets]
        if more or not isinstance(numbers, Numbers):
            raise InputError(f"A retrieval target must be one variable of numbers, and {targets} is not.")
        return _pooled(trial_of, numbers, ~numbers.missing()), targets
    labels, layers = layers_of(targets)
    by_label = {str(label): each for label, each in zip(labels, layers, strict=True)}
    chosen = str(labels[len(labels) // 2] if layer is None else layer)
    if chosen not in by_label:
        raise unknown_name("target layer", chosen, by_label)
    theirs = row_label(targets, trial_of.name)
    means = _pooled(theirs, by_label[chosen], ~theirs.missing())
    aligned = pd.DataFrame(means, index=theirs.columns).reindex(trial_of.columns).to_numpy()
    return aligned, f"{targets.attrs.get('name', 'another dataset')}, layer {chosen}"


def _pooled(label: Labels, numbers: Numbers, used: np.ndarray) -> np.ndarray:
    return means_by(np.where(used, label.codes, -1), label.width, numbers.read, numbers.width, numbers.name)


def _trial_labels(dataset: xr.Dataset, trial_of: Labels, split: Split) -> tuple[xr.Dataset, np.ndarray]:
    """A row for each trial, with the labels that the split needs; and each trial's first row."""
    present, first_rows = np.unique(trial_of.codes, return_index=True)
    first_rows = first_rows[present >= 0]
    names = {split.group, split.stratify, split.balance, *(split.train_on or ()), *(split.test_on or ())}
    trials = xr.Dataset(coords={"row": trial_of.columns}, attrs=dataset.attrs)
    for name in names.intersection(dataset.variables):
        label = row_label(dataset, str(name))
        if (label.codes != label.codes[first_rows][trial_of.codes])[trial_of.codes >= 0].any():
            raise InputError(f"{name} varies within a {trial_of.name}, so trials cannot be split by it.")
        trials.coords[name] = ("row", np.append(label.columns, "")[label.codes[first_rows]])
    return trials, first_rows


def sentences_of(dataset: xr.Dataset, name: str, first_rows: np.ndarray, vectors: np.ndarray) -> Labels:
    if name != "sentence" or (name in dataset.variables and row_label(dataset, name).width):
        return row_label(dataset, name).taken(name, first_rows)
    # Averaging equal rows in different numbers can differ in the last bits.
    rounded = np.nan_to_num(vectors / np.abs(np.nan_to_num(vectors)).max(initial=1e-300)).round(10) + 0.0
    return Labels.of(name, np.unique(rounded, axis=0, return_inverse=True)[1].ravel())


def _credits(ranks: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(METRICS, (ranks <= 1, ranks <= 5, 1 / ranks), strict=True))


def _mean(credits: np.ndarray, sample: Sample, chosen: np.ndarray) -> np.ndarray:
    sums, counts = (np.bincount(sample.test_blocks, each * chosen, sample.blocks) for each in (credits, 1))
    return np.where(np.append(True, counts > 0), ratio(leave_one_out(sums), leave_one_out(counts)), np.nan)


def rank_truth(predicted: np.ndarray, candidates: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The rank by cosine of each row's true candidate, placed behind all that tie with it."""
    predicted, candidates = (
        each / np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-300)
        for each in (predicted, candidates)
    )
    ranks = np.empty(len(truth), np.int64)
    for start in range(0, len(truth), _RANK_ROWS):
        rows = slice(start, start + _RANK_ROWS)
        cosines = predicted[rows] @ candidates.T
        ranks[rows] = (~(cosines < np.take_along_axis(cosines, truth[rows, None], 1) - _TIE)).sum(1)
    return ranks


@dataclass(frozen=True)
class _Task:
    trial_of: Labels
    targets: Numbers  # (trials, q)
    sentences: np.ndarray
    sample: Sample  # of trials
    method: str
    alphas: np.ndarray
    scale: bool
    device: Device

    def __call__(self, layer: Numbers) -> tuple[np.ndarray, float, float]:
        """Each test trial's rank, the alpha, and the temperature."""
        sample, device = self.sample, self.device
        pooled = _pooled(self.trial_of, layer, np.append(sample.cell >= 0, False)[self.trial_of.codes])
        inputs, outputs = Table([Numbers.of(layer.name, pooled)]), Table([self.targets])
        training = sample.training_only()
        gram, products = gather(inputs, [inputs, outputs], training, np.dtype(float), device)
        scaling = Scaling.from_products(inputs, gram, training, self.scale)
        output_scaling = Scaling.from_products(outputs, products, training, self.scale)
        ridge = Ridge(gram, scaling, training, device)
        target = Target(products, sample.folds, device, output_scaling.factor)
        columns = ridge.varying(np.arange(inputs.width))
        (alpha,) = ridge.choose_alphas([target], [columns], self.alphas)
        pooled = scaling.apply(pooled.copy())
        wanted = output_scaling.apply(outputs.matrix(np.arange(len(pooled))))

        weights, temperature = np.zeros((inputs.width + 1, outputs.width)), np.nan
        if self.method == "ridge":
            (solved,) = ridge.solve(ridge.moments(target), columns, alpha)
            weights[columns] = device.get(solved) / scaling.factor[columns, None]
        else:
            from probes.infonce import train_head

            # The head starts from ridge without the first fold, which then says when to stop.
            rows = sample.training_rows
            held = sample.cell[rows] == 0
            x, y = pooled[rows[~held]], wanted[rows[~held]]
            weights[:-1] = np.linalg.solve(x.T @ x + alpha * np.eye(inputs.width), x.T @ y)
            seed = sample.settings["seed"]
            weights, temperature = train_head(
                pooled[rows], wanted[rows], self.sentences[rows], held, weights, seed, device
            )
        test = sample.test_rows
        _, first, truth = np.unique(self.sentences[test], return_index=True, return_inverse=True)
        predicted = Linear(weights[:-1], weights[-1])(pooled[test])
        return rank_truth(predicted, wanted[test[first]], truth), float(alpha[0]), temperature
