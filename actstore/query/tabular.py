"""A dataset as Arrow batches, a slab of rows at a time, and the way back."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import xarray as xr

from actstore.digest import json_value
from actstore.store.dataset import ACTIVATION_DIMS, as_labels, holds_labels, layer_variables
from actstore.store.group import LABEL_BLOCK_ROWS
from actstore.store.lazy import slabs

_SLAB_VALUES = 8_000_000


def record_batches(dataset: xr.Dataset, *, activations: bool = True) -> Iterator[pa.RecordBatch]:
    """A column for each row label and feature, and one of vectors for each layer, named `layer_N`."""
    layers = layer_variables(dataset)
    dataset = dataset.assign_coords(row=dataset["row"].values)
    variables = {
        str(name): each.variable if each.dims[0] == "row" else each.variable.transpose("row", ...)
        for name, each in {"row": dataset["row"], **dataset.coords, **dataset}.items()
        if "row" in each.dims and each.ndim <= 2 and name != "activations"
    }
    others = {dim for each in variables.values() for dim in each.dims[1:]} | {"unit"}
    layout = {
        "attrs": dataset.attrs,
        "layers": list(layers) if activations else [],
        "indexes": {dim: dataset[dim].values for dim in sorted(map(str, others))},
        "variables": {name: [each.dims, each.attrs] for name, each in variables.items()},
        "coordinates": [name for name in variables if name in dataset.coords],
    }
    metadata = {"actstore": json.dumps(layout, default=json_value)}
    size = min(LABEL_BLOCK_ROWS, max(256, _SLAB_VALUES // (len(layers) * dataset.sizes["unit"])))
    # Labels are stored in far longer chunks than numbers, so each is read well ahead.
    labels = [name for name, each in variables.items() if name in dataset.coords and each.ndim == 1]
    ahead, start, stop = {}, 0, 0
    for rows in slabs(next(iter(layers.values())), size):
        if rows.stop > stop:
            start, stop = rows.start, rows.stop + LABEL_BLOCK_ROWS
            ahead = {name: _column(name, variables[name][start:stop]) for name in labels}
        columns = {
            name: ahead[name][rows.start - start : rows.stop - start]
            if name in ahead
            else _column(name, each[rows])
            for name, each in variables.items()
        }
        for label, layer in layers.items() if activations else ():
            columns[f"layer_{label}"] = _column("", layer[rows])
        yield pa.record_batch(columns).replace_schema_metadata(metadata)


def _column(name: str, variable: xr.Variable) -> pa.Array:
    values = variable.values
    is_text = holds_labels(name, variable) and values.dtype != bool
    flat = pa.array(as_labels(values).ravel(), pa.string()) if is_text else pa.array(values.ravel())
    return pa.FixedSizeListArray.from_arrays(flat, values.shape[1]) if values.ndim == 2 else flat


def from_table(table: pa.Table) -> xr.Dataset:
    """The dataset that `record_batches` came from."""
    layout = json.loads(table.schema.metadata[b"actstore"])

    def values(name: str) -> np.ndarray:
        column = table[name].combine_chunks()
        if pa.types.is_fixed_size_list(column.type):
            return np.array(column.flatten().to_numpy(zero_copy_only=False)).reshape(len(column), -1)
        return np.array(column.to_numpy(zero_copy_only=False))

    variables = {name: (dims, values(name), attrs) for name, (dims, attrs) in layout["variables"].items()}
    dataset = xr.Dataset(variables, layout["indexes"], layout["attrs"]).set_coords(layout["coordinates"])
    if not layout["layers"]:
        return dataset
    activations = np.stack([values(f"layer_{label}") for label in layout["layers"]])
    return dataset.assign(activations=(ACTIVATION_DIMS, activations)).assign_coords(layer=layout["layers"])
