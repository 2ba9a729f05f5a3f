"""Choosing rows by their labels, and layers by theirs. Nothing but those labels is read."""

import json
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from actstore.digest import json_value, random_keys
from actstore.errors import InputError, unknown_name
from actstore.labels import read_labels, row_label, row_variable
from actstore.store.dataset import holds_labels, layer_variables
from actstore.tables import TEXT, as_numbers

Where = Mapping[str, Any]
"""For each row label a value, a list of values, or a mapping with any of `in`, `not`, `min` and `max`."""

_PARTS = ("in", "not", "min", "max")


def select(
    dataset: xr.Dataset,
    where: Where | None = None,
    *,
    layers: Sequence[int | str] | int | str | None = None,
    per_utterance: int | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """The rows that meet every condition, still lazy. Its attribute `selection` says how they were chosen.

    per_utterance: then draw at most this many of each utterance's rows, by `seed`.
    """
    steps: list[Any] = []
    if layers is not None:
        known = [str(label) for label in layer_variables(dataset)]
        wanted = dict.fromkeys(_texts(layers))
        for layer in wanted.keys() - known if wanted else [""]:
            raise unknown_name("layer", layer, known)
        dataset = dataset.isel(layer=list(map(known.index, wanted)), missing_dims="ignore")
    if (where or per_utterance) and "row" not in dataset.coords:  # rows keep their numbers
        dataset = dataset.assign_coords(row=np.arange(dataset.sizes["row"]))
    if where:
        rows = np.flatnonzero(matching(dataset, where))
        steps.append({name: _parts(name, condition) for name, condition in where.items()})
        if not len(rows):
            raise InputError(f"No row meets all of {json.dumps(steps[0])}. Loosen a condition.")
        dataset = dataset.isel(row=rows)
    if per_utterance is not None:
        dataset = dataset.isel(row=_drawn(dataset, per_utterance, seed))
        steps.append({"per_utterance": per_utterance, "seed": seed})
    steps = json.loads(dataset.attrs.get("selection", "[]")) + steps
    return dataset.assign_attrs(selection=json.dumps(steps, default=json_value)) if steps else dataset


def matching(dataset: xr.Dataset, where: Where | None) -> np.ndarray:
    """Whether each row meets every condition. Ranges include both ends; `not` needs a value."""
    keep = np.ones(dataset.sizes["row"], bool)
    for name, condition in (where or {}).items():
        array, parts = row_variable(dataset, name), _parts(name, condition)
        if holds_labels(name, array.variable) or array.dims != ("row",):
            label = read_labels(name, array)
            keep &= _matching_labels(name, np.append(label.columns, ""), parts)[label.codes]
        else:
            keep &= _matching_numbers(name, array.values, parts)
    return keep


def label_rows(dataset: xr.Dataset, name: str, classes: Mapping[str, Where]) -> xr.Dataset:
    """Add a row label whose classes are selections. A row in none has no label."""
    if name in dataset.variables:
        raise InputError(f"There is a label {name!r} already. Give the new one another name.")
    labels = np.full(dataset.sizes["row"], "", dtype=object)
    for value, where in classes.items():
        rows = matching(dataset, where)
        if (taken := labels[rows] != "").any():
            raise InputError(f"Some rows are both {labels[rows][taken][0]} and {value} in {name}.")
        labels[rows] = value
    return dataset.assign_coords({name: ("row", labels)})


def _parts(name: str, condition: Any) -> dict[str, Any]:
    parts = dict(condition) if isinstance(condition, Mapping) else {"in": condition}
    for part in parts.keys() - _PARTS:
        raise unknown_name(f"part of the condition on {name}", part, _PARTS)
    return {
        part: _texts(value) if part in ("in", "not") else _numbers(name, [str(value)])[0]
        for part, value in parts.items()
        if value is not None
    }


def _texts(values: Any) -> list[str]:
    listed = sorted(map(str, values)) if isinstance(values, Set) else values
    return [str(value) for value in np.array(listed, dtype=object).ravel()]


def _numbers(name: str, texts: Any) -> np.ndarray:
    return as_numbers(pd.Series(texts, dtype=TEXT, name=name), "The selection")


def _matching_labels(name: str, classes: np.ndarray, parts: dict[str, Any]) -> np.ndarray:
    """A value that no row has is more likely a slip than a wish for nothing."""
    keep, index = np.ones(len(classes), bool), pd.Index(classes, dtype=object)
    for part in parts.keys() & {"in", "not"}:
        for value in pd.Index(parts[part], dtype=object).difference(index):
            raise unknown_name(name, value, classes[:-1])
        keep &= index.isin(parts[part]) if part == "in" else ~index.isin([*parts[part], ""])
    if bounds := {part: parts[part] for part in parts.keys() & {"min", "max"}}:
        keep &= _matching_numbers(name, _numbers(name, classes), bounds)
    return keep


def _matching_numbers(name: str, values: np.ndarray, parts: dict[str, Any]) -> np.ndarray:
    """Compared in the values' own precision, so that 0.1 finds a float32 0.1."""
    precision, keep = (
        values.dtype if values.dtype.kind == "f" else np.dtype(float),
        np.ones(len(values), bool),
    )
    with np.errstate(over="ignore"):
        for part, wanted in parts.items():
            if part in ("in", "not"):
                keep &= np.isin(values, _numbers(name, wanted).astype(precision), invert=part == "not")
                keep &= ~np.isnan(values)
            else:
                keep &= (np.greater_equal if part == "min" else np.less_equal)(values, precision.type(wanted))
    return keep


def _drawn(dataset: xr.Dataset, count: int, seed: int) -> np.ndarray:
    if count < 1:
        raise InputError(f"per_utterance must be at least 1, not {count}.")
    codes = row_label(dataset, "utterance").codes
    order = np.lexsort((random_keys(len(codes), "draw", seed), codes))
    place = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return np.sort(order[place < count])
