"""A dataset's variables as a probe sees them: numbers that are read in slabs, or labels as codes."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from actstore.digest import digest
from actstore.errors import InputError
from actstore.labels import Labels, read_labels
from actstore.store.dataset import as_labels, holds_labels, plain_numbers
from actstore.store.lazy import StoredRows, stored_rows
from actstore.work import read_map
from probes.cache import Cache

SCAN_ROWS = 16384


@dataclass(frozen=True)
class _Unstored:
    """Numbers (row, column) in memory, or lazy in some other library."""

    variable: xr.Variable

    @cached_property
    def key(self) -> str:
        starts = range(0, self.variable.shape[0], SCAN_ROWS)
        return digest([digest(self.variable[start : start + SCAN_ROWS].values) for start in starts])

    def read_into(self, out: np.ndarray, rows: np.ndarray) -> None:
        first = rows.min()
        values = self.variable[first : rows.max() + 1].values
        for start in range(0, len(rows), 256):  # a small copy stays in the CPU's cache
            out[start : start + 256] = values[rows[start : start + 256] - first]


@dataclass(frozen=True)
class Numbers:
    name: str
    source: StoredRows | _Unstored
    rows: int
    columns: np.ndarray  # names
    dtype: np.dtype

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Numbers":
        return _numbers(name, xr.DataArray(values, dims=("row", "column")))

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def key(self) -> str:
        return self.source.key

    @property
    def is_stored(self) -> bool:
        return isinstance(self.source, StoredRows)

    def read(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.width), self.dtype)
        self.source.read_into(out, rows)
        return out

    def missing(self, executor: Executor | None = None) -> np.ndarray:
        """Whether each row holds a value that is not finite."""
        cache, key = Cache(), digest("missing", self.key)
        missing = np.empty(self.rows, bool)
        if not (cache.has(key) and cache.load_into(key, [missing])):
            cluster = executor if self.is_stored else None
            missing = np.concatenate(read_map(self._missing_from, range(0, self.rows, SCAN_ROWS), cluster))
            cache.save(key, [missing])
        return missing

    def _missing_from(self, start: int) -> np.ndarray:
        return np.asarray(
            ~np.isfinite(self.read(np.arange(start, min(start + SCAN_ROWS, self.rows)))).all(axis=1)
        )

    def taken(self, name: str, rows: np.ndarray) -> "Numbers":
        return replace(Numbers.of(name, self.read(rows)), columns=self.columns)


Variable = Numbers | Labels


def read_variable(name: str, array: xr.DataArray) -> Variable:
    if "row" not in array.dims or array.ndim > 2:
        raise InputError(f"{name!r} has dims {array.dims}. A feature needs (row,) or (row, column).")
    if (plain := plain_numbers(name, array.variable)) is not array.variable:
        array = xr.DataArray(plain, array.coords).drop_vars(name, errors="ignore")
    is_flags = array.dtype == bool and array.ndim == 2
    return (
        read_labels(name, array)
        if holds_labels(name, array.variable) and not is_flags
        else _numbers(name, array)
    )


def _numbers(name: str, array: xr.DataArray) -> Numbers:
    variable = array.variable
    source: StoredRows | _Unstored | None = stored_rows(variable) if array.dims[0] == "row" else None
    if array.ndim == 1:
        columns = np.array([""], dtype=object)
        source = source or _Unstored(xr.Variable(("row", "column"), variable.values[:, None]))
    else:
        columns = as_labels(array[next(dim for dim in array.dims if dim != "row")].values)
        source = source or _Unstored(variable.transpose("row", ...))
    return Numbers(name, source, array.sizes["row"], columns, np.result_type(variable.dtype, np.float32))
