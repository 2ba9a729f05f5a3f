"""A fitted linear probe as plain arrays in its result, and applying it to other rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from actstore.errors import InputError, check_size, unknown_name
from actstore.labels import Labels
from probes.naming import feature_sets, layers_of, row_names
from probes.ridge import Linear
from probes.table import Table
from probes.variables import Variable

ACTIVATIONS = "activations"  # among a decoding probe's inputs: the layer that it was fitted on
_BATCH_ROWS = 4096


def column_coordinates(dim: str, table: Table) -> dict[str, tuple[str, np.ndarray]]:
    """For each column: its variable, its class or name there, and whether it is a class."""
    owners, names = table.column_names()
    is_class = np.arange(table.width) >= table.numeric_width
    return {
        f"{dim}_variable": (dim, owners),
        f"{dim}_column": (dim, names),
        f"{dim}_is_class": (dim, is_class),
    }


def decoding_weights(
    maps: list[list[Linear]],
    sources: list[list[Variable]],
    given: list[Variable],
    targets: list[Variable],
    dim: str,
) -> xr.Dataset:
    """Every probe's weights over one shared list of inputs, in which each layer is `activations`."""
    given_names = {each.name for each in given}

    def shared(variable: Variable) -> Variable:
        is_layer = dim == "layer" and variable.name not in given_names
        return replace(variable, name=ACTIVATIONS) if is_layer else variable

    inputs = Table(map(shared, [*(each for source in sources for each in source), *given]))
    outputs = Table(targets)
    weights = np.zeros((len(maps), inputs.width, outputs.width))
    intercept = np.zeros((len(maps), outputs.width))
    for index, (source, by_target) in enumerate(zip(sources, maps, strict=True)):
        order = np.concatenate(
            [inputs.columns_of([shared(each)]) for each in Table([*source, *given]).variables]
        )
        for target, linear in zip(targets, by_target, strict=True):
            weights[index, order, outputs.spans[target.name]] = linear.weights
            intercept[index, outputs.spans[target.name]] = linear.offset
    return xr.Dataset(
        {"weights": ((dim, "input", "output"), weights), "intercept": ((dim, "output"), intercept)},
        column_coordinates("input", inputs) | column_coordinates("output", outputs),
    )


def predict(fit: xr.Dataset, dataset: xr.Dataset) -> xr.Dataset:
    """Apply a probe that was fitted with `weights=True` to the rows of any dataset.

    An encoding probe gives `activations`, and a decoding probe a variable for each target.
    A row that lacks an input gets NaN, or "" for a label.
    """
    if "weights" not in fit:
        raise InputError("This result holds no fitted probe. Fit it with weights=True.")
    return predict_rows(fit, dataset, np.arange(dataset.sizes["row"]))


def predict_rows(fit: xr.Dataset, dataset: xr.Dataset, rows: np.ndarray) -> xr.Dataset:
    weights = fit["weights"]
    check_size(8 * len(rows) * weights.size / weights.sizes["input"], "The predictions")
    names = [name for name in dict.fromkeys(fit["input_variable"].values) if name != ACTIVATIONS]
    seed = json.loads(fit.attrs["split"])["seed"]
    inputs = [
        next(each for each in feature_sets(dataset, name, seed)[name] if each.name == name) for name in names
    ]
    if ACTIVATIONS in fit["input_variable"]:
        layers = dict(zip(*layers_of(dataset), strict=True))
        parts = []
        for label in np.atleast_1d(fit["layer"].values):
            if label not in layers:
                raise unknown_name("layer", str(label), layers)
            one = fit.sel(layer=[label]) if "layer" in fit.dims else fit
            parts.append(_apply(one, [*inputs, replace(layers[label], name=ACTIVATIONS)], rows))
        outputs = xr.concat(parts, "layer") if "layer" in fit.dims else parts[0]
    else:
        outputs = _apply(fit, inputs, rows)
    outputs = outputs.assign_coords(row=row_names(dataset)[rows])
    return outputs.to_dataset(name=ACTIVATIONS) if fit.attrs["probe"] == "encode" else _by_target(outputs)


def _apply(fit: xr.Dataset, inputs: Sequence[Variable], rows: np.ndarray) -> xr.DataArray:
    weights = fit["weights"].transpose(..., "input", fit["weights"].dims[-1])
    table = Table(inputs)
    matched = np.zeros((*weights.shape[:-2], table.width, weights.shape[-1]))
    for variable in table.variables:
        columns, fitted = _match(fit, variable)
        matched[..., table.spans[variable.name].start + columns, :] = weights.values[..., fitted, :]

    def batches() -> Iterator[np.ndarray]:
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = rows[start : start + _BATCH_ROWS]
            matrix = table.matrix(batch).astype(float)
            for label in table.labels:
                matrix[label.codes[batch] < 0] = np.nan
            yield matrix @ matched

    dims = (*weights.dims[:-2], "row", weights.dims[-1])
    return xr.DataArray(np.concatenate(list(batches()), axis=-2), dims=dims) + fit["intercept"]


def _match(fit: xr.Dataset, variable: Variable) -> tuple[np.ndarray, np.ndarray]:
    """The variable's columns, and the probe's inputs that they are. A new class has no weight."""
    own = np.flatnonzero(fit["input_variable"].values == variable.name)
    names = fit["input_column"].values[own]
    is_labels = isinstance(variable, Labels)
    if is_labels != fit["input_is_class"].values[own[0]] or not (
        is_labels or np.array_equal(names, variable.columns)
    ):
        raise InputError(
            f"The probe was fitted on other columns of {variable.name} ({len(names)}) than this dataset has "
            f"({variable.width}). Give it the same columns, in the same order."
        )
    if not is_labels:
        return np.arange(variable.width), own
    found = pd.Index(names).get_indexer(pd.Index(variable.columns))
    return np.flatnonzero(found >= 0), own[found[found >= 0]]


def _by_target(outputs: xr.DataArray) -> xr.Dataset:
    targets = xr.Dataset()
    for name in dict.fromkeys(outputs["output_variable"].values):
        part = outputs.isel(output=outputs["output_variable"].values == name)
        columns, is_labels = part["output_column"].values, part["output_is_class"].values[0]
        part = part.drop_vars(["output_variable", "output_column", "output_is_class"])
        first = part.isel(output=0)
        if is_labels:
            targets[name] = first.copy(data=np.where(first.isnull(), "", columns[part.values.argmax(-1)]))
        elif list(columns) == [""]:
            targets[name] = first
        else:
            targets[name] = part.rename(output=f"{name}_column").assign_coords({f"{name}_column": columns})
    return targets
