"""Dividing the explained variance among feature sets, from the R² of every subset of them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import comb

import xarray as xr

from actstore.errors import InputError

MAX_SETS = 8

Subset = frozenset[str]


def every_subset(names: Sequence[str]) -> list[Subset]:
    """All but the empty one, smallest first."""
    if len(names) > MAX_SETS:
        raise InputError(
            f"Shares of {len(names)} feature sets take {2 ** len(names) - 1:,} fits for each layer, and the "
            f"limit is {MAX_SETS} sets. Merge some: features={{'name': ['one', 'another'], ...}}."
        )
    return [frozenset(chosen) for size in range(1, len(names) + 1) for chosen in combinations(names, size)]


def subset_name(subset: Subset, order: Sequence[str]) -> str:
    return "+".join(name for name in order if name in subset)


def divide(r2: Mapping[Subset, xr.DataArray], names: Sequence[str]) -> dict[str, xr.DataArray]:
    """Shapley, unique and shared variance for each set, and the part common to each subset of sets.

    No features explain nothing, so both the Shapley shares and the common parts add up to the full R².
    """
    subsets, full = every_subset(names), frozenset(names)
    r2 = {**r2, frozenset(): r2[full] * 0}

    def shapley(name: str) -> xr.DataArray:
        gains = [
            (r2[each] - r2[each - {name}]) / comb(len(names) - 1, len(each) - 1)
            for each in subsets
            if name in each
        ]
        return sum(gains[1:], gains[0]) / len(names)

    def common(among: Subset) -> xr.DataArray:
        """What all of `among` explain and no other set does, by inclusion and exclusion."""
        terms = ((-1) ** (len(each) + 1) * r2[(full - among) | each] for each in subsets if each <= among)
        return sum(terms, -r2[full - among])

    unique = {name: r2[full] - r2[full - {name}] for name in names}
    return {
        "shapley": stack({name: shapley(name) for name in names}, "feature_set"),
        "unique": stack(unique, "feature_set"),
        "shared": stack({name: r2[frozenset([name])] - unique[name] for name in names}, "feature_set"),
        "common": stack({subset_name(each, names): common(each) for each in subsets}, "among"),
    }


def stack(parts: Mapping[str, xr.DataArray], dim: str) -> xr.DataArray:
    return xr.concat(list(parts.values()), dim).assign_coords({dim: list(parts)}).transpose("layer", ...)
