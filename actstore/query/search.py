"""The rows nearest to a given one, and those that drive a unit most, with their words in context."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from actstore.errors import InputError, unknown_name
from actstore.query.selection import Where, select
from actstore.store.dataset import layer_variables
from actstore.store.lazy import slabs
from actstore.store.transcripts import read_transcripts
from actstore.work import thread_map

METRICS = ("cosine", "euclidean")
_SHOWN = ("utterance", "speaker", "time", "word", "phone")
_CONTEXT = 30  # characters on each side


def nearest(
    dataset: xr.Dataset,
    row: Any,
    *,
    layer: int | str | None = None,
    count: int = 10,
    metric: str = "cosine",
    where: Where | None = None,
) -> pd.DataFrame:
    """The other rows most like the one whose `row` index is given. `where` limits them, but not that one."""
    if metric not in METRICS:
        raise unknown_name("metric", metric, METRICS)
    dataset = _one_layer(dataset, layer)
    if not len(places := np.flatnonzero(dataset["row"].values == row)):
        raise InputError(f"There is no row {row!r}. Rows are named by the `row` column of a query.")
    (activations,) = layer_variables(dataset).values()
    anchor = activations[places[0]].values.astype(np.result_type(activations.dtype, np.float32))

    def cosine(values: np.ndarray) -> np.ndarray:
        norms = np.sqrt(np.vecdot(values, values)) * np.linalg.norm(anchor)
        return np.asarray(np.vecdot(values, anchor) / np.where(norms, norms, np.nan))

    def distance(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(values - anchor, axis=1))

    dataset = select(dataset, where)
    scores = _scores(dataset, cosine if metric == "cosine" else distance)
    scores[dataset["row"].values == row] = np.nan
    return _best(dataset, metric, scores, count, lowest=metric == "euclidean")


def top_rows(
    dataset: xr.Dataset,
    unit: int,
    *,
    layer: int | str | None = None,
    count: int = 10,
    lowest: bool = False,
    where: Where | None = None,
) -> pd.DataFrame:
    """The rows where a unit is highest, or lowest."""
    dataset = select(_one_layer(dataset, layer), where)
    units = dataset["unit"].values
    if not len(places := np.flatnonzero(units == unit)):
        raise InputError(f"There is no unit {unit!r}. The units run from {units[0]} to {units[-1]}.")
    scores = _scores(dataset, lambda values: values[:, places[0]].copy())
    return _best(dataset, "activation", scores, count, lowest=lowest)


def _one_layer(dataset: xr.Dataset, layer: int | str | None) -> xr.Dataset:
    dataset = select(dataset, layers=layer)
    if len(layers := list(layer_variables(dataset))) > 1:
        raise InputError(f"Name one layer, from {layers[0]} to {layers[-1]}.")
    return dataset.assign_coords(row=dataset["row"].values)


def _scores(dataset: xr.Dataset, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    (layer,) = layer_variables(dataset).values()
    precision = np.result_type(layer.dtype, np.float32)
    parts = thread_map(lambda rows: score(layer[rows].values.astype(precision, copy=False)), slabs(layer))
    return np.concatenate(parts)


def _best(dataset: xr.Dataset, name: str, scores: np.ndarray, count: int, *, lowest: bool) -> pd.DataFrame:
    if count < 1:
        raise InputError(f"Ask for at least one row, not {count}.")
    order = np.argsort(scores if lowest else -scores, kind="stable")[:count]
    order = order[~np.isnan(scores[order])]
    return in_context(dataset.isel(row=order)).assign(**{name: scores[order]})


def in_context(dataset: xr.Dataset) -> pd.DataFrame:
    """A few rows' main labels. Where the store has the text, `context` shows each one's place in it."""
    names = [name for name, each in dataset.coords.items() if each.dims == ("row",) and name != "row"]
    shown = [name for name in _SHOWN if name in names] if "char_start" in names else names
    table = pd.DataFrame(
        {name: dataset[name].values for name in shown}, pd.Index(dataset["row"].values, name="row")
    )
    if {"utterance", "char_start", "char_end"} <= set(names):
        texts = read_transcripts(dataset, table["utterance"])
        places = zip(
            table["utterance"],
            dataset["char_start"].values.tolist(),
            dataset["char_end"].values.tolist(),
            strict=True,
        )
        if any(texts.values()):
            table["context"] = [_around(texts.get(name, ""), start, end) for name, start, end in places]
    return table


def _around(text: str, start: int, end: int) -> str:
    if start < 0:
        return text[: 2 * _CONTEXT] + "…" * (len(text) > 2 * _CONTEXT)
    before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
    return f"{'…' * (start > _CONTEXT)}{before}[{text[start:end]}]{after}{'…' * (len(text) > end + _CONTEXT)}"
