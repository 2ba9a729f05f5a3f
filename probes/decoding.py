"""Decoding probes: predict features from each layer, or from other features."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import xarray as xr

from actstore.digest import random_keys
from actstore.errors import InputError, some, unknown_name
from actstore.labels import Labels, row_label
from probes.decoding_tasks import DecodingTask, TargetFit
from probes.device import Device
from probes.estimators import check_kind, describe_method, resolve_method
from probes.fitted import decoding_weights, predict_rows
from probes.naming import Names, feature_sets, layers_of, listed
from probes.placement import run_tasks
from probes.provenance import describe
from probes.ridge import ALPHAS, check_alphas
from probes.sample import Sample, draw_sample
from probes.scaling import Scaling
from probes.scores import Scorer, contrast, rows_by_level, score_variables
from probes.split import Split
from probes.statistics import gather, products_bytes
from probes.table import Table
from probes.variables import Variable

METHODS = ("ridge", "logistic")
_SIDE_BY_SIDE_BYTES = 1e9  # layers whose fits are larger than this take turns


def decode(
    dataset: xr.Dataset,
    targets: Names,
    *,
    method: Any = "ridge",
    inputs: Sequence[Names] | None = None,
    given: Names | None = None,
    control: str | None = None,
    by: str | None = None,
    reference: str | None = None,
    weights: bool = False,
    predictions: bool = False,
    split: Split | None = None,
    alphas: Sequence[float] = ALPHAS,
    C: float | Sequence[float] = 1.0,
    scale: bool = True,
    device: str = "cpu",
    executor: Executor | None = None,
) -> xr.Dataset:
    """Predict each target from each layer. A set such as `syntax` gives a target for each member.

    method: "ridge", "logistic", or a scikit-learn estimator. See docs/probes.md.
    inputs: probe from each of these feature sets (or lists of sets) instead of from the layers.
    given: features, or a layer as "layer:0", that the probe also gets; adds the gain over them alone.
    control: a row label such as "word"; adds a control task on its values, and selectivity.
    by: a row label to break the scores down by.
    reference: one value of `by`; adds its scores minus those of the rest, averaged over the layers.
    C: logistic regression's inverse penalty; several are cross-validated.
    """
    split, place = split or Split(), Device(device)
    method = resolve_method(method, METHODS)
    keep_weights, given = weights or predictions, [] if given is None else listed(given)
    if keep_weights and not isinstance(method, str):
        raise InputError("Only ridge and logistic probes can return weights and predictions.")

    def variables(names: Names) -> list[Variable]:
        found = feature_sets(dataset, names, split.seed).values()
        return list({each.name: each for members in found for each in members}.values())

    wanted, baseline = variables(targets), variables(given) if given else []
    if inputs is None:
        dim, (labels, layers) = "layer", layers_of(dataset)
        sources: list[list[Variable]] = [[layer] for layer in layers]
    else:
        chosen = [listed(names) for names in ([inputs] if isinstance(inputs, str) else inputs)]
        dim, labels = "inputs", np.array(["+".join(each) for each in chosen])
        sources = list(map(variables, chosen))
    types = [row_label(dataset, control)] if control else []
    levels = row_label(dataset, by) if by else None
    if reference is not None and (levels is None or str(reference) not in levels.columns):
        raise unknown_name("reference value of `by`", reference, levels.columns if levels else ())
    needed = [*wanted, *baseline, *types, *(each for source in sources if dim == "inputs" for each in source)]
    sample = draw_sample(dataset, split, needed, executor)

    wanted = _varying(wanted, listed(targets), sample)
    controls = [_control_task(target, each, sample) for each in types for target in wanted]
    scalings = [_target_scaling(target, sample, scale) for target in wanted + controls]
    for target, scaling in zip(wanted, scalings, strict=False):
        _check_target(target, scaling, sample, method)
    penalties = check_alphas(C if method == "logistic" else alphas)
    task = DecodingTask(wanted + controls, scalings, sample, method, penalties, scale, keep_weights, place)
    tables = [Table([*source, *baseline]) for source in sources] + ([Table(baseline)] if baseline else [])
    fits = _fit_all(task, tables, executor)

    result = xr.Dataset(coords={dim: labels, "target": [target.name for target in wanted]})
    scorers = [
        Scorer(target, scaling, sample, [fit[index].outcome for fit in fits])
        for index, (target, scaling) in enumerate(zip(task.targets, scalings, strict=True))
    ]
    result.update(
        score_variables(scorers, [np.arange(len(sample.test_rows))], dim, len(sources), len(wanted)).isel(
            level=0
        )
    )
    if levels is not None:
        names, selections = rows_by_level(levels, sample)
        broken_down = score_variables(scorers, selections, dim, len(sources), len(wanted), prefix="by_")
        result.update(broken_down.assign_coords(level=names))
    if levels is not None and reference is not None:
        result.update(contrast(scorers[: len(wanted)], levels, str(reference), sample, len(sources)))
        result.coords["contrast"] = result["target"].values
    own = [fit[: len(wanted)] for fit in fits[: len(sources)]]
    if isinstance(method, str):
        result["C" if method == "logistic" else "alpha"] = (
            (dim, "target"),
            [[each.penalty for each in fit] for fit in own],
        )
    if keep_weights:
        maps = [[each.linear for each in fit if each.linear] for fit in own]
        result.update(decoding_weights(maps, sources, baseline, wanted, dim))
    settings = {
        "method": describe_method(method),
        "given": given,
        "control": control or "",
        "by": by or "",
        "reference": "" if reference is None else str(reference),
    }
    result = describe(result, dataset, sample, "decode", **settings, penalties=penalties, scale=scale)
    if predictions:
        predicted = predict_rows(result, dataset, sample.test_rows).rename(row="test_row")
        result.update(predicted.rename({name: f"predicted_{name}" for name in predicted}))
    return result


def _fit_all(task: DecodingTask, tables: list[Table], executor: Executor | None) -> list[list[TargetFit]]:
    """In this process, small fits take a core each; large ones take turns with all cores."""
    table, sample = tables[0], task.sample
    statistics = products_bytes(table, table, sample.training_only(), np.dtype(float))
    rows_held = 0 if task.method == "ridge" else 8 * len(sample.cell) * table.width
    side_by_side = (
        executor is None and not task.device.is_gpu and max(statistics, rows_held) < _SIDE_BY_SIDE_BYTES
    )
    jobs = [tables] if side_by_side else [[each] for each in tables]
    return [fit for group in run_tasks(task, jobs, executor, task.device) for fit in group]


def _varying(targets: list[Variable], named: list[str], sample: Sample) -> list[Variable]:
    """Without the members of a set that have one class, as English has for tone."""
    rows = sample.training_rows
    constant = [
        each.name
        for each in targets
        if isinstance(each, Labels) and each.name not in named and not np.ptp(each.codes[rows])
    ]
    if not 0 < len(constant) < len(targets):
        return targets
    warnings.warn(f"Not decoded, having one class in the training rows: {some(constant, 30)}.", stacklevel=3)
    return [each for each in targets if each.name not in constant]


def _control_task(target: Variable, types: Labels, sample: Sample) -> Variable:
    """Every type gets the value of one random training row, so only memorising types can predict it."""
    rows = sample.training_rows
    drawn = rows[random_keys(types.width, "control", sample.settings["seed"]) % np.uint64(len(rows))]
    return target.taken(f"control:{target.name}", drawn[types.codes])


def _target_scaling(target: Variable, sample: Sample, scale: bool) -> Scaling:
    table = Table([target])
    if isinstance(target, Labels):
        return Scaling.from_counts(
            table, np.bincount(target.codes[sample.training_rows], None, target.width), scale
        )
    (margins,) = gather(Table([]), [table], sample, np.dtype(float), Device())
    return Scaling.from_products(table, margins, sample, scale)


def _check_target(target: Variable, scaling: Scaling, sample: Sample, method: Any) -> None:
    is_labels = isinstance(target, Labels)
    if not scaling.variance.any():
        holds = "one class" if is_labels else "one value"
        raise InputError(
            f"{target.name} has only {holds} in the training rows, so there is nothing to decode."
        )
    if isinstance(target, Labels) and not scaling.mean[target.codes[sample.test_rows]].any():
        raise InputError(
            f"No {target.name} of the test rows occurs in training, so it cannot be decoded: the split keeps "
            f"each {sample.settings['group'] or 'row'} on one side. Split by a finer group."
        )
    if method == "logistic" and not is_labels:
        raise InputError(
            f"{target.name} holds numbers, and logistic regression needs labels. Use ridge for it."
        )
    if not isinstance(method, str):
        check_kind(method, target.name, labels=is_labels)
