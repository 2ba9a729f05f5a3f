"""Which rows train and which test. Whole groups go to one side, in the inner folds too."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from actstore.digest import random_keys
from actstore.errors import InputError
from actstore.labels import Labels, row_label
from actstore.query.selection import Where, matching

TEST, LEFT_OUT = -1, -2
AUTO = "auto"


@dataclass(frozen=True, kw_only=True)
class Split:
    """How rows are divided. See docs/probes.md.

    group: the label whose values never cross the split; None splits row by row. By default the
        utterance, or for a text model the sentence, if several utterances say the same one.
    stratify: the label whose values each give their share of groups to every side.
    balance: a label whose values each keep the same number of groups.
    train_on, test_on: train on one selection of rows and test on another.
    """

    group: str | None = AUTO
    stratify: str | None = "speaker"
    test: float = 0.2
    folds: int = 5
    seed: int = 0
    balance: str | None = None
    train_on: Where | None = None
    test_on: Where | None = None

    def __post_init__(self) -> None:
        if not 0 < self.test < 1:
            raise InputError(f"The test share must lie between 0 and 1, not {self.test}.")
        if not 2 <= self.folds <= 100:
            raise InputError(f"There must be 2 to 100 folds, not {self.folds}.")
        if (self.train_on is None) != (self.test_on is None):
            raise InputError("Give both train_on and test_on, or neither.")


@dataclass(frozen=True)
class Assignment:
    fold: np.ndarray  # for each row: 0..k-1, TEST or LEFT_OUT
    group: np.ndarray  # for each row, its group's place in a random order
    reasons: dict[str, np.ndarray]  # why, and which rows are left out
    settings: dict[str, Any]  # the split as it was applied


def assign(dataset: xr.Dataset, split: Split) -> Assignment:
    """The same groups get the same folds on every machine, in any row order."""
    group_name = group_of(dataset, split)
    group = row_label(dataset, group_name) if group_name else None
    is_unwanted = split.stratify is None or (
        split.stratify == Split.stratify and not _has(dataset, "speaker")
    )
    stratum = None if is_unwanted else row_label(dataset, str(split.stratify))
    rows = dataset.sizes["row"]
    reasons = {f"no {group.name}": group.missing()} if group else {}
    members = _shuffled_codes(group, split.seed) if group else _ranks(random_keys(rows, "rows", split.seed))
    may_train, may_test = (matching(dataset, selection) for selection in (split.train_on, split.test_on))
    reasons["in neither selection"] = ~(may_train | may_test)
    if split.balance:
        label = row_label(dataset, split.balance)
        reasons[f"no {label.name}"] = label.missing()
        reasons[f"to balance {label.name}"] = _surplus(members, label, _unmarked(reasons))
        stratum = label if stratum is None or (group and stratum.name == group.name) else stratum
    usable = _unmarked(reasons)

    count = int(members.max()) + 1
    trains, tests = (
        np.bincount(members[usable & side], minlength=count) > 0 for side in (may_train, may_test)
    )
    strata = _commonest(members, _shuffled_codes(stratum, split.seed), count) if stratum else np.zeros(count)
    order = np.argsort(strata, kind="stable")
    # Walking through the strata and taking every n-th group gives each stratum its share, to within one.
    either = order[(trains & tests)[order]]
    is_taken = np.diff(np.floor(np.arange(len(either) + 1) * split.test + 0.5 + 1e-9)) > 0
    trains[either[is_taken]] = tests[either[~is_taken]] = False
    training = order[trains[order]]
    group_fold = np.full(count, TEST, np.int8)
    group_fold[training] = np.arange(len(training)) % split.folds

    fold = group_fold[members]
    reasons["its group is on the other side"] = usable & ~np.where(fold == TEST, may_test, may_train)
    fold[~_unmarked(reasons)] = LEFT_OUT
    settings = asdict(split) | {"group": group and group.name, "stratify": stratum and stratum.name}
    return Assignment(fold, members, reasons, settings)


def group_of(dataset: xr.Dataset, split: Split) -> str | None:
    if split.group != AUTO:
        return split.group
    if not _has(dataset, "utterance"):
        return "sentence" if _has(dataset, "sentence") else None
    # A text model gives equal texts equal states, whoever says them, so the copies must stay together.
    if dataset.attrs.get("modality") == "text" and _has(dataset, "sentence"):
        return min(("utterance", "sentence"), key=lambda name: row_label(dataset, name).width)
    return "utterance"


def _has(dataset: xr.Dataset, name: str) -> bool:
    return name in dataset.variables and dataset[name].ndim > 0


def _shuffled_codes(label: Labels, seed: int) -> np.ndarray:
    """Codes renumbered in an order that follows from the seed and the labels' own text."""
    keys = [xxhash.xxh3_64_intdigest(f"{seed} {name}".encode()) for name in [*label.columns, ""]]
    return _ranks(np.array(keys, np.uint64))[label.codes]


def _ranks(keys: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(keys)).astype(np.int32)


def _unmarked(reasons: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.asarray(~np.logical_or.reduce(list(reasons.values())))


def _commonest(members: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """The code that most rows of each group have."""
    base = int(codes.max()) + 1
    pairs, sizes = np.unique(members.astype(np.int64) * base + codes, return_counts=True)
    groups, values = np.divmod(pairs[np.argsort(-sizes, kind="stable")], base)
    present, first = np.unique(groups, return_index=True)
    commonest = np.zeros(count, np.int64)
    commonest[present] = values[first]
    return commonest


def _surplus(members: np.ndarray, label: Labels, usable: np.ndarray) -> np.ndarray:
    """The rows of the groups that each value of the label has beyond the rarest value's count."""
    pairs = pd.DataFrame({"group": members[usable], "value": label.codes[usable]}).drop_duplicates()
    if pairs["group"].duplicated().any():
        raise InputError(
            f"Cannot balance {label.name!r}: it varies within a group. Balance a label that each group has "
            "one value of, or split row by row."
        )
    pairs = pairs.sort_values("group")
    beyond = pairs.groupby("value").cumcount() >= pairs["value"].value_counts().min()
    return usable & np.isin(members, pairs["group"][beyond])
