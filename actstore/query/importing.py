"""Activations that were dumped elsewhere, as .npy or safetensors files, with a table of their labels."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from actstore.corpus.manifest import ALIASES
from actstore.errors import InputError, some
from actstore.store.dataset import ACTIVATION_DIMS
from actstore.store.folder import Location
from actstore.tables import as_numbers, read_table, take_aliases

_NAMES = {"utterance": (*ALIASES["id"][1:], "sentence_id"), "speaker": ALIASES["speaker"]}
_NUMERIC = ("time", "position", "char_start", "char_end")
_KEYS = [
    *_NAMES["utterance"],
    *_NAMES["speaker"],
    "id",
    "sentence",
    "word",
    "token",
    "phone",
    "label",
    "row",
    *_NUMERIC,
]


@dataclass(frozen=True)
class _Dump:
    name: str
    shape: tuple[int, ...]
    read: Callable[[Any], np.ndarray]


def read_dumps(files: Location | Sequence[Location], labels: Any) -> xr.Dataset:
    """A lazy dataset, ready to probe or to `actstore.write`. See docs/queries.md.

    files: each array in them is a layer (rows, units), or one array holds all layers.
    labels: a table with a line for each row, in the same order.
    """
    table = take_aliases(read_table(labels, _KEYS), _NAMES)
    if "utterance" not in table and "id" in table and table["id"].duplicated().any():  # not a row number
        table = table.rename(columns={"id": "utterance"})
    paths = [Path(each).expanduser() for each in ([files] if isinstance(files, str | os.PathLike) else files)]
    dumps = [dump for path in paths for dump in _open(path)]
    if len(dumps) == 1 and len(dumps[0].shape) == 3:
        dumps = _unstacked(dumps[0], len(table))
    if wrong := [each for each in dumps if each.shape != (len(table), *dumps[0].shape[-1:])]:
        raise InputError(
            f"The table has {len(table):,} rows, so each layer must have the shape ({len(table)}, units), "
            f"with the same units. These do not: {some(f'{each.name} {each.shape}' for each in wrong)}."
        )
    if not dumps:
        raise InputError("Name at least one file that holds an array.")
    layers = _layer_labels([each.name for each in dumps])
    stack: Any = indexing.LazilyIndexedArray(_Stack([dumps[index] for index in np.argsort(layers)]))
    coordinates = {
        f"table_{name}" if name in ("activations", *ACTIVATION_DIMS) else name: (
            "row",
            as_numbers(column, "The label table") if name in _NUMERIC else column.to_numpy(object),
        )
        for name, column in table.items()
    }
    return xr.Dataset(
        {"activations": xr.Variable(ACTIVATION_DIMS, stack)},
        {"layer": sorted(layers), "row": np.arange(len(table)), **coordinates},
        {"name": paths[0].stem, "imported_from": some((path.name for path in paths), 100)},
    )


def _open(path: Path) -> Iterator[_Dump]:
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix.lower() == ".safetensors":
            file = safe_open(path, "pt")  # NumPy has no bfloat16
            for key in file.keys():  # noqa: SIM118  (it is no mapping)
                yield _tensor(f"{path.stem} {key}", file.get_slice(key))
        else:
            array = np.lib.format.open_memmap(path, "r")
            if array.dtype.kind not in "fiub":
                raise ValueError(f"it holds {array.dtype}")
            yield _Dump(path.stem, array.shape, array.__getitem__)
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Save plain arrays of numbers with numpy.save or safetensors; "
            "pickles are never opened."
        ) from None


def _tensor(name: str, tensor: Any) -> _Dump:
    def read(index: Any) -> np.ndarray:
        values = tensor[index]
        return np.asarray((values if tensor.get_dtype() in ("F16", "F64") else values.float()).numpy())

    return _Dump(name, tuple(tensor.get_shape()), read)


def _unstacked(dump: _Dump, rows: int) -> list[_Dump]:
    if dump.shape[:2].count(rows) != 1:
        raise InputError(
            f"{dump.name} has the shape {dump.shape}. Exactly one of its first two axes must match the "
            f"table's {rows:,} rows; otherwise save a file for each layer."
        )
    axis = 1 - dump.shape.index(rows)

    def layer(index: int) -> _Dump:
        def read(span: slice) -> np.ndarray:
            return dump.read((span, index) if axis else (index, span))

        return _Dump(str(index), (rows, dump.shape[2]), read)

    return [layer(index) for index in range(dump.shape[axis])]


def _layer_labels(names: list[str]) -> list[Any]:
    """The one number in which the names differ, as in layer_2 and layer_10; failing that, the names."""
    if len(set(names)) < len(names):
        raise InputError(f"Two layers have one name, among {some(names)}. Rename their files.")
    if len(names) == 1:
        return [int(named[1]) if (named := re.search(r"(?i)layers?[\W_]?(\d+)", names[0])) else 0]
    if len({re.sub(r"\d+", "0", name) for name in names}) == 1:
        numbers = zip(*(map(int, re.findall(r"\d+", name)) for name in names), strict=True)
        if len(varying := [list(each) for each in numbers if len(set(each)) > 1]) == 1:
            return varying[0]
    return names


class _Stack(BackendArray):
    def __init__(self, layers: list[_Dump]) -> None:
        self.layers, self.shape = layers, (len(layers), *layers[0].shape)
        self.dtype = np.result_type(*(each.read(slice(1)).dtype for each in layers), np.float16)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Stack":
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        layers, rows = (part if isinstance(part, slice) else slice(part, part + 1) for part in key[:2])
        values = np.array([each.read(rows) for each in self.layers[layers]], self.dtype)
        return np.asarray(
            values[*(slice(None) if isinstance(part, slice) else 0 for part in key[:2]), key[2]]
        )
