"""Variables side by side as the columns of one matrix: numbers first, then one-hot labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from actstore.errors import InputError, check_size
from actstore.labels import Labels
from probes.sample import Sample
from probes.variables import Numbers, Variable

_SHIFT_ROWS = 1024


@dataclass(frozen=True)
class Batch:
    numbers: np.ndarray  # (rows, numeric columns)
    codes: np.ndarray  # (rows, label variables): the one-hot columns that are set


class Table:
    def __init__(self, variables: Iterable[Variable]) -> None:
        by_name = {variable.name: variable for variable in variables}
        self.numbers = [each for each in by_name.values() if isinstance(each, Numbers)]
        self.labels = [each for each in by_name.values() if isinstance(each, Labels)]
        self.variables: list[Variable] = [*self.numbers, *self.labels]
        self.spans: dict[str, slice] = {}
        self.width = 0
        for variable in self.variables:
            self.spans[variable.name] = slice(self.width, self.width + variable.width)
            self.width += variable.width
        self.numeric_width = sum(variable.width for variable in self.numbers)
        self.dtype = np.result_type(np.float32, *(variable.dtype for variable in self.numbers))

    def __str__(self) -> str:
        return "+".join(self.spans)

    def columns_of(self, variables: Iterable[Variable]) -> np.ndarray:
        chosen = np.zeros(self.width, bool)
        for variable in variables:
            chosen[self.spans[variable.name]] = True
        return np.flatnonzero(chosen)

    def column_names(self) -> tuple[np.ndarray, np.ndarray]:
        """For each column, its variable, and its class or name within that."""
        owners = [variable.name for variable in self.variables for _ in variable.columns]
        return np.array(owners, dtype=object), np.concatenate([each.columns for each in self.variables])

    def read(self, rows: np.ndarray, buffer: np.ndarray | None = None) -> Batch:
        shape = (len(rows), self.numeric_width)
        numbers = (
            np.empty(shape, self.dtype) if buffer is None else np.ndarray(shape, self.dtype, buffer.data)
        )
        for variable in self.numbers:
            variable.source.read_into(numbers[:, self.spans[variable.name]], rows)
        codes = np.empty((len(rows), len(self.labels)), np.int32)
        for index, label in enumerate(self.labels):
            codes[:, index] = label.codes[rows] + (self.spans[label.name].start - self.numeric_width)
        return Batch(numbers, codes)

    def matrix(self, rows: np.ndarray) -> np.ndarray:
        """The rows with their one-hot columns written out."""
        check_size(len(rows) * self.width * self.dtype.itemsize, f"Holding {len(rows):,} rows of {self}")
        batch = self.read(rows)
        if not self.labels:
            return batch.numbers
        one_hot = np.zeros((len(rows), self.width - self.numeric_width), self.dtype)
        np.put_along_axis(one_hot, batch.codes, 1, axis=1)  # a row without a label is the caller's to mask
        return np.hstack([batch.numbers, one_hot])

    def shift(self, sample: Sample) -> np.ndarray:
        """A value near each column's mean. Taking it off first keeps float32 products accurate."""
        rows = sample.training_rows[:_SHIFT_ROWS]
        shift = np.zeros(self.width)
        for variable in self.numbers:
            shift[self.spans[variable.name]] = variable.read(rows).mean(0, dtype=float).astype(variable.dtype)
        return shift

    def check_finite(self, values: np.ndarray) -> None:
        """`values` holds something computed from each column."""
        for name, span in self.spans.items():
            if not np.isfinite(values[..., span]).all():
                raise InputError(
                    f"{name} holds NaN, infinite or overflowing values. Select the rows that are finite, "
                    "or open the store with actstore.open, which leaves out skipped utterances."
                )
