"""Paired differences between two results on the same test rows."""

import xarray as xr

from actstore.errors import InputError
from probes.intervals import REPLICATES, scores_of, with_interval


def compare(first: xr.Dataset, second: xr.Dataset) -> xr.Dataset:
    """Every score of `first` minus that of `second`, with paired 95% intervals.

    Layers, targets and ablations are matched by label. To set one layer against another, select it in
    each result first: `compare(a.sel(layer=6), b.sel(layer=9))`.
    """
    kinds = [result.attrs.get("probe") for result in (first, second)]
    if kinds[0] != kinds[1] or "test_digest" not in first.attrs:
        raise InputError("compare takes two results of one kind, from encode, decode or retrieve.")
    if first.attrs["test_digest"] != second.attrs["test_digest"]:
        raise InputError(
            "These results were not tested on the same rows, so they cannot be paired. Extract both models "
            "from one corpus with the same sampling, select the rows that both have, and use one split."
        )
    variables: dict[str, xr.DataArray] = {}
    for name in scores_of(first):
        if name + REPLICATES in second:
            difference = first[name + REPLICATES] - second[name + REPLICATES]
            if not difference.size:
                raise InputError(f"These results share no layer, target or ablation for {name}.")
            variables |= with_interval(name, difference)
    shared = {key: value for key, value in first.attrs.items() if second.attrs.get(key) == value}
    names = [result.attrs["dataset"] or side for result, side in ((first, "first"), (second, "second"))]
    attrs = {"probe": "compare", "compared": kinds[0], "dataset": " minus ".join(names)}
    return xr.Dataset(variables, attrs=shared | attrs)
