"""A result as bytes: one row of an Arrow table, with a list for each variable. It holds no pickle."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from actstore.digest import json_value

MEDIA_TYPE = "application/vnd.apache.arrow.stream"


def pack(result: xr.Dataset, request: dict[str, Any]) -> bytes:
    """`request` is what was asked, and is kept beside the answer."""
    columns, layout = {}, {}
    for name, variable in result.variables.items():
        flat = pa.array(variable.values.ravel())
        flat = flat.dictionary_encode() if flat.type == pa.string() else flat
        columns[name] = pa.LargeListArray.from_arrays([0, len(flat)], flat)
        layout[name] = (variable.dims, variable.shape, variable.dtype.str, variable.attrs)
    about = {
        "variables": layout,
        "coordinates": list(result.coords),
        "attrs": result.attrs,
        "request": request,
    }
    table, sink = (
        pa.table(columns, metadata={"actstore": json.dumps(about, default=json_value)}),
        pa.BufferOutputStream(),
    )
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(data: bytes) -> xr.Dataset:
    table = pa.ipc.open_stream(data).read_all()
    about = json.loads(table.schema.metadata[b"actstore"])
    variables = {
        name: (
            dims,
            np.array(table[name][0].values.to_numpy(zero_copy_only=False), dtype).reshape(shape),
            attrs,
        )
        for name, (dims, shape, dtype, attrs) in about["variables"].items()
    }
    return xr.Dataset(variables, attrs=about["attrs"]).set_coords(about["coordinates"])


def request_of(data: bytes) -> dict[str, Any]:
    return dict(json.loads(pa.ipc.open_stream(data).schema.metadata[b"actstore"])["request"])
