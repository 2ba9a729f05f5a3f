"""Between an `xarray.Dataset` and its group in the store."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from actstore.digest import json_value
from actstore.errors import InputError
from actstore.store.array import BlockArray, block_rows_for
from actstore.store.group import LABEL_BLOCK_ROWS, Group, Manifest, check_name
from actstore.store.lazy import lazy_variable, stored_rows

ACTIVATION_DIMS = ("layer", "row", "unit")
ID_COLUMNS = frozenset({"utterance", "speaker", "sentence", "chapter", "word", "phone"})


def open_dataset(group: Group) -> xr.Dataset:
    """The finished layers and features, without the rows of skipped utterances."""
    manifest = group.manifest()
    record = group.activations(manifest).record()
    sources = {f"{name}_source": recipe["source"] for name, recipe in manifest.features.items()}
    if manifest.features:
        sources["feature_sets"] = json.dumps(
            {name: each["variables"] for name, each in manifest.features.items()}
        )
    dataset = xr.Dataset(
        {name: lazy_variable(group.array(name)) for name in manifest.variables},
        {name: lazy_variable(group.array(name)) for name in manifest.coordinates},
        {**manifest.notes, **manifest.recipe, **sources, "name": group.name},
    )
    dataset.encoding["source"] = group.folder.url
    if len(record.checksums) < dataset.sizes["layer"]:
        dataset = dataset.isel(layer=sorted(record.checksums))
    if record.skipped:
        dataset = dataset.isel(row=~pd.Index(dataset["utterance"].values).isin(list(record.skipped)))
    return dataset


def activations_of(dataset: xr.Dataset) -> xr.DataArray:
    """The activations, with dims (layer, row, unit) even after `sel(layer=6)`."""
    if not isinstance(dataset, xr.Dataset) or "activations" not in dataset:
        raise InputError(
            "Expected an xarray.Dataset with a variable 'activations' of dims (layer, row, unit), "
            "such as actstore.open(STORE)[NAME]."
        )
    activations = dataset["activations"]
    if set(activations.dims) | {"layer"} != set(ACTIVATION_DIMS):
        raise InputError(f"'activations' must have dims (layer, row, unit), not {activations.dims}.")
    if activations.dtype.kind not in "fiub" or not activations.size:
        raise InputError(f"'activations' holds no numbers: {activations.dtype}, {dict(activations.sizes)}.")
    return activations


def layer_variables(dataset: xr.Dataset) -> dict[Any, xr.Variable]:
    """Each layer's label and its activations (row, unit), still lazy."""
    activations = activations_of(dataset)
    has_labels = "layer" in {*activations.coords, *activations.dims}
    labels = np.atleast_1d(activations["layer"].values if has_labels else 0).tolist()
    if len(set(labels)) < len(labels):
        raise InputError(f"Each layer needs its own label, unlike {labels}.")
    layers = (activations.variable.isel(layer=i, missing_dims="ignore") for i in range(len(labels)))
    return {
        label: each if each.dims == ("row", "unit") else each.transpose("row", "unit")
        for label, each in zip(labels, layers, strict=True)
    }


def holds_labels(name: object, variable: xr.Variable) -> bool:
    """Text and truth values are labels, and so are ids that were typed in as numbers."""
    return not isinstance(variable.dtype, np.dtype) or variable.dtype.kind not in "fiu" or name in ID_COLUMNS


def plain_numbers(name: object, variable: xr.Variable) -> xr.Variable:
    """pandas' nullable numbers, and numbers kept as objects, as floats. Anything else is left alone."""
    is_objects = variable.dtype == object
    if name in ID_COLUMNS or not (is_objects or pd.api.types.is_extension_array_dtype(variable.dtype)):
        return variable
    if (
        not variable.size
        or isinstance(variable.dtype, pd.CategoricalDtype)
        or (variable.ndim == 1 and stored_rows(variable))
    ):
        return variable
    values = np.asarray(variable.values, dtype=object).ravel()
    if pd.api.types.infer_dtype(values) not in ("floating", "integer", "mixed-integer-float"):
        return variable
    numbers = np.where(pd.isna(values), np.nan, values).astype(float)
    return xr.Variable(variable.dims, numbers.reshape(variable.shape), variable.attrs)


def as_labels(values: Any) -> np.ndarray:
    """Python strings in an object array, with "" for a missing value."""
    values = np.asarray(values, dtype=object)
    codes, distinct = pd.factorize(values.ravel())
    names = [value.decode() if isinstance(value, bytes) else str(value) for value in distinct]
    return np.array([*names, ""], dtype=object)[codes].reshape(values.shape)


def write_dataset(group: Group, dataset: xr.Dataset) -> None:
    """Copy a dataset block by block, so that a lazy one is never loaded whole."""
    if "layer" not in activations_of(dataset).dims:
        layer = np.atleast_1d(dataset["layer"].values if "layer" in dataset.coords else 0)
        activations = dataset["activations"].variable.set_dims(ACTIVATION_DIMS)
        dataset = dataset.drop_vars("layer", errors="ignore").assign(activations=activations)
        dataset = dataset.assign_coords(layer=layer)
    if "layer" not in dataset.coords:
        dataset = dataset.assign_coords(layer=np.arange(dataset.sizes["layer"]))
    manifest = Manifest({"origin": "actstore.write"}, notes=_json_values(dataset.attrs))
    manifest.notes.pop("name", None)
    group.save(manifest)
    for key, variable in dataset.variables.items():
        name = check_name("variable", key)
        if not variable.ndim:
            manifest.notes |= _json_values({name: variable.values})
            continue
        is_coordinate = name in dataset.coords
        block_rows = LABEL_BLOCK_ROWS if variable.ndim == 1 else block_rows_for(dataset.sizes["row"])
        _write_variable(group, name, variable, block_rows, manifest.fingerprint)
        (manifest.coordinates if is_coordinate else manifest.variables).append(name)
    group.save(manifest)


def _write_variable(
    group: Group, name: str, variable: xr.Variable, block_rows: int, fingerprint: str
) -> None:
    is_layered = set(variable.dims) == set(ACTIVATION_DIMS)
    if is_layered:
        variable = variable.transpose(*ACTIVATION_DIMS)
    elif "row" in variable.dims:
        variable = variable.transpose("row", ...)
    variable = plain_numbers(name, variable)
    values: Any = variable
    if holds_labels(name, variable) and variable.dtype != bool:
        values = as_labels(variable.values)
    dims = tuple(map(str, variable.dims))
    attrs = _json_values(variable.attrs) | {"fingerprint": fingerprint}
    block_rows = min(block_rows, variable.shape[is_layered])
    if not variable.size:
        raise InputError(f"Variable {name!r} is empty. Drop it before writing.")
    dtype = values.dtype.newbyteorder("=")
    BlockArray(group.folder / name, dims, variable.shape, dtype, block_rows, attrs).ensure().write_whole(
        values
    )


def _json_values(attrs: Any) -> dict[str, Any]:
    return dict(json.loads(json.dumps(dict(attrs), default=json_value)))
