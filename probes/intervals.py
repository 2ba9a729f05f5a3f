"""95% intervals from leaving out one block of whole test groups at a time (the jackknife).

A score travels with its replicates along the dim `replicate`: first the score on all test rows, then
without each block. Sums and differences of scores carry their replicates along, which pairs them.
"""

import numpy as np
import xarray as xr
from scipy.special import stdtrit

LEVEL = 0.95
REPLICATES = "_replicates"


def leave_one_out(totals: np.ndarray, axis: int = -1) -> np.ndarray:
    """From each block's total to the grand total, followed by the total without each block."""
    grand = totals.sum(axis, keepdims=True)
    return np.concatenate([grand, grand - totals], axis)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where the denominator is 0."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def half_width(standard_error: xr.DataArray, draws: xr.DataArray | int) -> xr.DataArray:
    return standard_error * stdtrit(draws - 1, (1 + LEVEL) / 2)


def with_interval(name: str, replicates: xr.DataArray) -> dict[str, xr.DataArray]:
    """The variables NAME, NAME_low, NAME_high and NAME_replicates.

    A NaN replicate is a block with no rows for this score, and does not count.
    """
    replicates = replicates.transpose(..., "replicate")
    score, without = replicates.isel(replicate=0), replicates.isel(replicate=slice(1, None))
    blocks = without.count("replicate").where(lambda count: count > 1)
    spread = ((without - without.sum("replicate") / blocks) ** 2).sum("replicate")
    margin = half_width((spread * (blocks - 1) / blocks) ** 0.5, blocks)
    return {
        name: score,
        f"{name}_low": score - margin,
        f"{name}_high": score + margin,
        name + REPLICATES: replicates,
    }


def scores_of(result: xr.Dataset) -> list[str]:
    """The variables of a result that have replicates."""
    return [str(name).removesuffix(REPLICATES) for name in result if str(name).endswith(REPLICATES)]
