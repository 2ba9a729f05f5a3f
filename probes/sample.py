"""The rows that one fit uses, sorted into cells: the training folds, then blocks of whole test groups."""

import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from actstore.digest import digest, random_keys
from actstore.errors import InputError
from probes.split import LEFT_OUT, TEST, Split, assign
from probes.variables import Numbers, Variable

TEST_BLOCKS = 20


class RowsLeftOutWarning(UserWarning):
    """Some rows lack a value that the probe needs."""


@dataclass(frozen=True)
class Sample:
    cell: np.ndarray  # for each row; -1 if it is left out
    folds: int
    reason: np.ndarray | None = None  # for each row, an index into `reasons`
    reasons: tuple[str, ...] = ("",)
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.cell[self.cell >= 0]).astype(np.float64)

    @cached_property
    def key(self) -> str:
        return digest(self.cell, self.folds)  # the same cells can be cut into training and test elsewhere

    @property
    def blocks(self) -> int:
        return len(self.counts) - self.folds

    @property
    def training_rows(self) -> np.ndarray:
        return np.flatnonzero((self.cell >= 0) & (self.cell < self.folds))

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.cell >= self.folds)

    @property
    def test_blocks(self) -> np.ndarray:
        """The block of each test row."""
        return self.cell[self.test_rows].astype(np.intp) - self.folds

    @property
    def fold(self) -> np.ndarray:
        return np.select([self.cell < 0, self.cell >= self.folds], [LEFT_OUT, TEST], self.cell)

    def training_only(self) -> "Sample":
        return replace(self, cell=np.where(self.cell < self.folds, self.cell, -1))

    def slabs(self, size: int) -> list[np.ndarray]:
        """The rows in even runs of at most `size`."""
        used = np.flatnonzero(self.cell >= 0)
        return np.array_split(used, -(-len(used) // size))


def draw_sample(
    dataset: xr.Dataset, split: Split, variables: Iterable[Variable], executor: Executor | None = None
) -> Sample:
    """Split the rows, then leave out those that lack any of the variables."""
    assignment = assign(dataset, split)
    reason, reasons, lacking = np.zeros(len(assignment.fold), np.int16), [""], []
    gaps = {
        f"no {each.name}": each.missing(executor) if isinstance(each, Numbers) else each.missing()
        for each in variables
    }
    for text, rows in [*assignment.reasons.items(), *gaps.items()]:
        if (fresh := rows & (reason == 0)).any():
            reason[fresh] = len(reasons)
            reasons.append(text)
            if text.startswith("no "):
                lacking.append(f"{fresh.sum():,} have {text}")
    fold = np.where(reason == 0, assignment.fold, LEFT_OUT)
    lack = f"Of {len(fold):,} rows, {', '.join(lacking)} (a missing or non-finite value)." if lacking else ""

    test_groups, test_group = np.unique(assignment.group[fold == TEST], return_inverse=True)
    if len(test_groups) < 2 or len(np.unique(fold[fold >= 0])) < split.folds:
        training_groups = len(np.unique(assignment.group[fold >= 0]))
        raise InputError(
            f"Too few groups: splitting by {assignment.settings['group'] or 'row'} leaves {training_groups} "
            f"to fill {split.folds} training folds, and {len(test_groups)} to test on where 2 are needed. "
            f"Use more data, a finer group, fewer folds or a larger test share. {lack}".strip()
        )
    if lack:
        message = f"{lack} They are left out of every fit; see the result's `left_out`."
        warnings.warn(message, RowsLeftOutWarning, stacklevel=3)
    # Dealt afresh, because the split's own order follows the strata.
    block = np.argsort(random_keys(len(test_groups), "blocks", split.seed)) % TEST_BLOCKS
    cell = np.where(fold >= 0, fold, -1).astype(np.int16)
    cell[fold == TEST] = split.folds + block[test_group]
    settings = assignment.settings | {"test_groups": len(test_groups)}
    return Sample(cell, split.folds, reason, tuple(reasons), settings)
