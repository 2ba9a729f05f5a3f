"""Writing a selection out: as NumPy, Arrow, Parquet or CSV, as a store, or as a corpus of arrays."""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from pyarrow import parquet

from actstore.errors import InputError, unknown_name
from actstore.printing import as_csv
from actstore.query.arrays import write_arrays
from actstore.query.tabular import from_table, record_batches
from actstore.store.dataset import layer_variables
from actstore.store.folder import Location
from actstore.store.lazy import slabs
from actstore.store.store import write
from actstore.store.transcripts import without_gaps


def export(dataset: xr.Dataset, path: Location, *, activations: bool = True) -> None:
    """By the path's ending: .npy, .arrow, .parquet, .csv, .zarr (a store) or .arrays (a corpus).

    activations: False leaves them out of a table, which then holds the labels and features.
    """
    suffix = check_ending(path)
    if not activations and suffix in (".zarr", ".arrays"):
        raise InputError(f"{suffix} always holds activations. Write the labels alone as .parquet or .csv.")
    dataset = without_gaps(dataset)
    if suffix == ".zarr":
        write(path, dataset, name=dataset.attrs.get("name", "activations"))
        return
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder that exists already. Remove it, or choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as staging:  # never half a file
        staged = Path(staging, path.name)
        if suffix == ".arrays":
            write_arrays(dataset, staged)
        else:
            with staged.open("wb") as file:
                file.writelines(FORMATS[suffix](dataset, activations))
        staged.replace(path)


def check_ending(path: Location) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (known := (*FORMATS, ".zarr", ".arrays")):
        raise unknown_name("file ending", suffix, known)
    if "://" in str(path) and suffix != ".zarr":
        raise InputError("Only a store can be written to a URL. Give a path on this machine.")
    return suffix


def _npy(dataset: xr.Dataset, activations: bool) -> Iterator[Any]:
    """(rows, units) for one layer, and (layers, rows, units) for several."""
    if not activations:
        raise InputError(".npy holds only activations. Ask for the labels alone as a table.")
    layers = list(layer_variables(dataset).values())
    shape = layers[0].shape if len(layers) == 1 else (len(layers), *layers[0].shape)
    header = io.BytesIO()
    description = {"descr": layers[0].dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    yield header.getvalue()
    for layer in layers:
        for rows in slabs(layer):
            yield np.ascontiguousarray(layer[rows].values).reshape(-1).view(np.uint8).data


def _columnar(open_writer: Callable[..., Any], dataset: xr.Dataset, activations: bool) -> Iterator[bytes]:
    batches, sink = record_batches(dataset, activations=activations), _Sink()
    first = next(batches)
    with open_writer(sink, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
            yield from sink.taken()
    yield from sink.taken()


class _Sink(io.RawIOBase):
    """A file whose bytes are handed on as they come."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(self._parts[-1])

    def taken(self) -> Iterator[bytes]:
        parts, self._parts = self._parts, []
        yield b"".join(parts)


def _parquet_writer(sink: Any, schema: pa.Schema) -> parquet.ParquetWriter:
    """Activations neither repeat nor compress, so only text gets a dictionary."""
    texts = [field.name for field in schema if field.type == pa.string()]
    return parquet.ParquetWriter(
        sink, schema, use_dictionary=texts, compression="none", write_statistics=texts
    )


def _csv(dataset: xr.Dataset, activations: bool) -> Iterator[bytes]:
    """A vector's columns are `NAME_COLUMN`, and a layer's `layer_N_UNIT`."""
    for number, batch in enumerate(record_batches(dataset, activations=activations)):
        part, tables = from_table(pa.Table.from_batches([batch])), []
        for name in batch.column_names:
            layers = {f"layer_{label}": label for label in part.indexes.get("layer", ())}
            array = part["activations"].sel(layer=layers[name]) if name in layers else part[name]
            columns = (
                [name] if array.ndim == 1 else [f"{name}_{each}" for each in array[array.dims[1]].values]
            )
            tables.append(pd.DataFrame(array.values, columns=columns))
        yield as_csv(pd.concat(tables, axis=1), header=not number)


FORMATS: dict[str, Callable[[xr.Dataset, bool], Iterator[Any]]] = {
    ".npy": _npy,
    ".arrow": partial(_columnar, pa.ipc.new_stream),
    ".parquet": partial(_columnar, _parquet_writer),
    ".csv": _csv,
}
