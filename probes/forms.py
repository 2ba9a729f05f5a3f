"""Other forms of a variable, named by a prefix: `number:age`, `onehot:phonetics`, `id:phonetics`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from actstore.digest import digest
from actstore.errors import InputError
from actstore.labels import Labels
from actstore.store.dataset import ID_COLUMNS
from actstore.tables import TEXT, as_numbers
from probes.variables import SCAN_ROWS, Numbers, Variable


def _number(variable: Variable) -> Variable:
    """Labels that were typed as numbers, as numbers."""
    if isinstance(variable, Numbers):
        return variable
    values = as_numbers(pd.Series(variable.columns, dtype=TEXT, name=variable.name), "number:")
    return Numbers.of(f"number:{variable.name}", np.append(values, np.nan)[variable.codes, None])


def _one_hot(variable: Variable) -> Labels:
    """Each row's largest column, such as its likeliest phone. A single number is its own label."""
    name = f"onehot:{variable.name}"
    if isinstance(variable, Labels):
        return replace(variable, name=name)
    if variable.width == 1:
        return Labels.of(name, variable.read(np.arange(variable.rows))[:, 0])
    return Labels.of(name, np.append(variable.columns, "")[_largest(variable)])


def _id(variable: Variable) -> Variable:
    """One number: the index of the largest column, or of the label among the sorted labels."""
    if variable.width == 1:
        raise InputError(f"id:{variable.name} needs labels or several columns, such as posteriors.")
    codes = variable.codes if isinstance(variable, Labels) else _largest(variable)
    ids = Numbers.of(f"id:{variable.name}", np.where(codes < 0, np.nan, codes).astype(np.float32)[:, None])
    # Named by what is counted, so that a fitted probe refuses a dataset that numbers other labels.
    return replace(ids, columns=np.array([f"index among {digest(variable.columns)[:8]}"], dtype=object))


def _largest(variable: Numbers) -> np.ndarray:
    parts = (
        variable.read(rows)
        for rows in np.split(np.arange(variable.rows), range(SCAN_ROWS, variable.rows, SCAN_ROWS))
    )
    return np.concatenate(
        [np.where(np.isfinite(part).all(axis=1), part.argmax(axis=1), -1) for part in parts]
    )


FORMS: dict[str, Callable[[Variable], Variable]] = {"number": _number, "onehot": _one_hot, "id": _id}


def refuse_decimal_labels(variable: Variable) -> Variable:
    """A corpus's columns are text, so a measurement would otherwise be probed as hundreds of classes."""
    if isinstance(variable, Labels) and variable.name not in ID_COLUMNS and variable.width > 2:
        classes = pd.Series(variable.columns[:1000], dtype=object)
        if classes.str.fullmatch(r"-?\d*[.,]?\d+(e-?\d+)?").all() and classes.str.contains("[.,]").any():
            raise InputError(
                f"{variable.name} holds text that reads as numbers, such as {classes.iloc[-1]}. Write "
                f"number:{variable.name} to use them as numbers, or onehot:{variable.name} as classes."
            )
    return variable
