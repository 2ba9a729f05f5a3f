"""A probe repeated over seeds."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from actstore.errors import InputError
from probes.intervals import half_width, scores_of
from probes.split import Split


def repeat(
    probe: Callable[..., xr.Dataset],
    dataset: xr.Dataset | Sequence[xr.Dataset],
    *arguments: Any,
    seeds: Sequence[int],
    **options: Any,
) -> xr.Dataset:
    """Run `encode`, `decode` or `retrieve` once for each seed of the split.

    Give a dataset for each seed to vary the sampled rows too. Each score and each end of its interval
    is averaged over the seeds. SCORE_by_seed keeps the runs, and SCORE_seed_margin is the half-width of
    the 95% interval of their mean, which covers the luck of the seed and nothing else.
    """
    seeds = [int(seed) for seed in seeds]
    datasets = [dataset] * len(seeds) if isinstance(dataset, xr.Dataset) else dataset
    if len(set(seeds)) < max(2, len(seeds)) or len(datasets) != len(seeds):
        raise InputError("Give two or more different seeds, and either one dataset or one for each seed.")
    if options.get("weights") or options.get("predictions"):
        raise InputError("Weights and predictions belong to one fit. Ask for them without repeats.")
    split = options.pop("split", None) or Split()
    runs = [
        probe(each, *arguments, split=replace(split, seed=seed), **options)
        for each, seed in zip(datasets, seeds, strict=True)
    ]
    if len({run.attrs["test_digest"] for run in runs}) == 1:
        warnings.warn(
            "Every seed tests on the same rows, so the seed margins leave out the luck of the split.",
            stacklevel=2,
        )
    stacked = xr.concat(
        [run.drop_dims(["row", "replicate"]) for run in runs], "seed", join="outer", data_vars="all"
    )
    stacked = stacked.assign_coords(seed=seeds)
    penalties = [name for name in stacked if name in ("alpha", "C")]
    result = stacked.drop_vars(penalties).mean("seed")
    for name in scores_of(runs[0]):
        scores = stacked[name].transpose(..., "seed")
        draws = scores.count("seed").where(lambda count: count > 1)
        squares = ((scores - result[name]) ** 2).sum("seed")
        result[f"{name}_by_seed"] = scores
        result[f"{name}_seed_margin"] = half_width((squares / (draws - 1) / draws) ** 0.5, draws)
    result.update({f"{name}_by_seed": stacked[name].transpose(..., "seed") for name in penalties})
    attrs = {key: value for key, value in runs[0].attrs.items() if key != "test_digest"}
    return result.assign_attrs(attrs, seeds=json.dumps(seeds))
