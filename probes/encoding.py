"""Encoding probes: rebuild each layer from feature sets, and see what removing a set costs."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from operator import call
from typing import Any

import numpy as np
import xarray as xr

from actstore.errors import InputError, check_size, unknown_name
from actstore.work import slots
from probes import shares as variance_shares
from probes.device import Device
from probes.encoding_tasks import EstimatorTask, LayerFit, RidgeTask
from probes.estimators import check_kind, describe_method, resolve_method
from probes.fitted import ACTIVATIONS, column_coordinates, predict_rows
from probes.intervals import leave_one_out, ratio, with_interval
from probes.naming import FeatureNames, Names, feature_sets, layers_of, listed
from probes.placement import pool_for, run_tasks
from probes.provenance import describe
from probes.ridge import ALPHAS, check_alphas
from probes.sample import draw_sample
from probes.shares import Subset
from probes.split import Split
from probes.statistics import gather, products_bytes, row_parts
from probes.table import Table
from probes.variables import Numbers

METHODS = ("ridge", "banded")
NOTHING = "none"
_TASK_BYTES = 1.1e9  # for the statistics and weights of the layers that one task holds


def encode(
    dataset: xr.Dataset,
    features: FeatureNames,
    *,
    ablate: Sequence[Names] | None = None,
    alone: bool = False,
    shares: bool = False,
    method: Any = "ridge",
    per_unit: bool = False,
    weights: bool = False,
    predictions: bool = False,
    split: Split | None = None,
    alphas: Sequence[float] = ALPHAS,
    scale: bool = True,
    device: str = "cpu",
    executor: Executor | None = None,
) -> xr.Dataset:
    """Fit activations from features, in full and without some sets. See docs/probes.md.

    ablate: the sets to remove in each ablation; by default each set in turn.
    alone: also fit each set by itself.
    shares: also fit every subset, for Shapley, unique and shared variance.
    method: "ridge", "banded" (an alpha for each set), or a scikit-learn regressor.
    per_unit, weights, predictions: also return R² by unit, the fitted maps, their output on the test rows.
    """
    split, place, grid = split or Split(), Device(device), check_alphas(alphas)
    method = resolve_method(method, METHODS)
    labels, layers = layers_of(dataset)
    sets = feature_sets(dataset, features, split.seed)
    names = list(sets)
    kept = ablations(names, ablate)
    extra = variance_shares.every_subset(names) if shares else [frozenset([name]) for name in names if alone]
    subsets = list(dict.fromkeys([*kept.values(), *extra]))
    table = Table(variable for variables in sets.values() for variable in variables)
    if len(table.variables) < sum(map(len, sets.values())):
        raise InputError("Two feature sets share a variable, so neither can be removed. Give each its own.")
    sample = draw_sample(dataset, split, table.variables, executor)
    size = 8 * len(layers) * len(subsets) * layers[0].width
    check_size(
        size * (table.width * weights + len(sample.test_rows) * predictions), "The weights and predictions"
    )

    bands = [{name: table.columns_of(sets[name]) for name in names if name in subset} for subset in subsets]
    task: RidgeTask | EstimatorTask
    if isinstance(method, str):
        (gram,) = gather(table, [table], sample, np.dtype(float), place, executor)
        options = (grid, method == "banded", per_unit, weights or predictions)
        task = RidgeTask(table, bands, sample, scale, place, gram, *options)
    elif weights or predictions:
        raise InputError("Only ridge and banded probes can return weights and predictions.")
    else:
        check_kind(method, "A layer", labels=False)
        task = EstimatorTask(table, bands, sample, scale, place, method)
    jobs = _jobs(task, layers, pool_for(executor, place))
    fits = [fit for group in run_tasks(call, jobs, executor, place) for fit in group]
    for layer, fit in zip(layers, fits, strict=True):
        if not fit.totals.any():
            raise InputError(
                f"{layer.name} is constant on the test rows, so there is no variance to explain."
            )

    order = [subsets.index(subset) for subset in kept.values()]
    result = xr.Dataset(coords={"layer": labels, "removed": list(kept)})
    result.update(_scores(fits, subsets, order, names, alone=alone, shares=shares))
    chosen = [[fit.subsets[index] for index in order] for fit in fits]
    if method == "ridge":
        result["alpha"] = (("layer", "removed"), [[each.alpha for each in row] for row in chosen])
    if method == "banded":
        found = [[[each.band_alphas.get(name, np.nan) for name in names] for each in row] for row in chosen]
        result["alpha"] = xr.DataArray(found, {"feature_set": names}, ("layer", "removed", "feature_set"))
    if per_unit or weights or predictions:
        result.coords["unit"] = dataset["unit"].values
    if per_unit:
        errors = np.array([[each.unit_errors for each in row] for row in chosen])
        totals = np.array([fit.totals.sum(0) for fit in fits])[:, None]
        result["unit_r2"] = (("layer", "removed", "unit"), 1 - ratio(errors, totals))
    if weights or predictions:
        maps = [[each.linear for each in row if each.linear] for row in chosen]
        result["weights"] = (
            ("layer", "removed", "input", "unit"),
            [[each.weights for each in row] for row in maps],
        )
        result["intercept"] = (("layer", "removed", "unit"), [[each.offset for each in row] for row in maps])
        result.coords.update(column_coordinates("input", table))
    members = {name: [variable.name for variable in variables] for name, variables in sets.items()}
    settings = {"method": describe_method(method), "features": members, "alphas": grid, "scale": scale}
    result = describe(result, dataset, sample, "encode", **settings, columns=table.width)
    if predictions:
        result["predictions"] = predict_rows(result, dataset, sample.test_rows)[ACTIVATIONS].rename(
            row="test_row"
        )
    return result


def ablations(names: Sequence[str], ablate: Sequence[Names] | None) -> dict[str, Subset]:
    """The sets that each fit keeps, by the name of what it removes."""
    if NOTHING in names:
        raise InputError(f"{NOTHING!r} names the full probe. Give that feature set another name.")
    kept = {NOTHING: frozenset(names)}
    for removed in map(listed, names if ablate is None else [ablate] if isinstance(ablate, str) else ablate):
        for name in set(removed).difference(names):
            raise unknown_name("feature set to ablate", name, names)
        kept["+".join(removed) or NOTHING] = frozenset(names).difference(removed)
    return kept


def _jobs(
    task: RidgeTask | EstimatorTask, layers: list[Numbers], pool: Executor | None
) -> list[Callable[[], list[LayerFit]]]:
    """Few groups of layers, because a group shares the reading of features.

    Where workers far outnumber the layers, they first gather the statistics together, by rows.
    """
    left, rights, dtype = task.features, [Table([layer]) for layer in layers], layers[0].dtype
    if isinstance(task, RidgeTask) and row_parts(left, rights, task.sample, dtype, pool) > 1:
        gathered = zip(layers, task.gather(layers, pool), strict=True)
        return [partial(task, [layer], [products]) for layer, products in gathered]
    size = products_bytes(left, rights[0], task.sample, dtype) * 1.35
    count = max(slots(pool), -(-len(layers) // max(1, int(_TASK_BYTES / size))))
    return [
        partial(task, [layers[index] for index in group])
        for group in np.array_split(range(len(layers)), min(count, len(layers)))
    ]


def _scores(
    fits: list[LayerFit],
    subsets: list[Subset],
    order: list[int],
    names: list[str],
    *,
    alone: bool,
    shares: bool,
) -> xr.Dataset:
    errors = leave_one_out(np.array([[each.errors for each in fit.subsets] for fit in fits]))
    totals = leave_one_out(np.array([fit.totals.sum(1) for fit in fits]))[:, None]
    uv = xr.DataArray(ratio(errors, totals), dims=("layer", "removed", "replicate"))
    scores = {"uv": uv.isel(removed=order), "gap": uv.isel(removed=order) - uv.isel(removed=0)}
    r2 = {subset: 1 - uv.isel(removed=index) for index, subset in enumerate(subsets)}
    if alone or shares:
        scores["alone"] = variance_shares.stack(
            {name: r2[frozenset([name])] for name in names}, "feature_set"
        )
    if shares:
        scores |= variance_shares.divide(r2, names)
    variables: dict[str, Any] = {
        key: value for name, score in scores.items() for key, value in with_interval(name, score).items()
    }
    variables["largest_units_share"] = ("layer", [fit.largest_units for fit in fits])
    variables["largest_rows_share"] = ("layer", [fit.largest_rows for fit in fits])
    return xr.Dataset(variables)
