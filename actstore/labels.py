"""A row label as integer codes into its sorted classes."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from actstore.digest import digest
from actstore.errors import InputError, unknown_name
from actstore.store.dataset import as_labels
from actstore.store.group import LABEL_BLOCK_ROWS
from actstore.store.lazy import StoredRows, stored_rows


@dataclass(frozen=True)
class Labels:
    name: str
    codes: np.ndarray  # into `columns`; -1 for no label
    columns: np.ndarray  # the classes, sorted

    @classmethod
    def of(cls, name: str, values: Any) -> "Labels":
        codes, distinct = pd.factorize(np.asarray(values, dtype=object))
        classes, merged = np.unique(np.append(as_labels(distinct), ""), return_inverse=True)
        return cls(name, (merged - 1).astype(np.int32)[codes], classes[1:])

    @property
    def width(self) -> int:
        return len(self.columns)

    @cached_property
    def key(self) -> str:
        return digest(self.codes, self.width)

    def missing(self) -> np.ndarray:
        return self.codes < 0

    def taken(self, name: str, rows: np.ndarray) -> "Labels":
        return Labels(name, self.codes[rows], self.columns)


def row_variable(dataset: xr.Dataset, name: str) -> xr.DataArray:
    if name not in dataset.variables:
        known = (key for key, each in dataset.variables.items() if each.dims == ("row",))
        raise unknown_name("row label", name, known)
    return dataset[name]


def row_label(dataset: xr.Dataset, name: str) -> Labels:
    return read_labels(name, row_variable(dataset, name))


def read_labels(name: str, array: xr.DataArray) -> Labels:
    """Any values as labels."""
    if array.dims != ("row",):
        raise InputError(f"{name!r} has dims {array.dims}. Labels need one value for each row.")
    stored = stored_rows(array.variable)
    return replace(stored_labels(stored), name=name) if stored else Labels.of(name, array.values)


@lru_cache(16)
def stored_labels(stored: StoredRows) -> Labels:
    """Remembered, because decoding text is slow beside a fit from cached statistics."""
    codes, found, known = np.empty(len(stored.rows), np.int32), [], 0
    for start in range(0, len(codes), LABEL_BLOCK_ROWS):
        rows = np.arange(start, min(start + LABEL_BLOCK_ROWS, len(codes)))
        part = np.empty(len(rows), stored.array.dtype)
        stored.read_into(part, rows)
        own, distinct = pd.factorize(part)
        codes[rows] = np.where(own < 0, -1, own + known)
        found.append(distinct)
        known += len(distinct)
    return Labels.of("", np.concatenate([*found, [None]])).taken("", codes)
