"""Results on disk: Zarr for the whole of one, CSV for its scores."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from actstore.digest import digest
from actstore.errors import InputError, StoreError
from actstore.printing import as_csv
from actstore.store.folder import Folder, Location

_NOT_SCORES = {"row", "test_row", "replicate", "input", "output", "unit"}


def save(result: xr.Dataset, path: Location) -> list[Path]:
    """Write NAME.zarr (everything, with no pickle) or NAME.csv (the scores). Returns what was written."""
    path = Path(path).expanduser()
    check_destination(path)
    if "probe" not in result.attrs:
        raise InputError("Only a probe's result, with its attributes, can be saved this way.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zarr":
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as staging:  # a reader never sees half
            staged, plain = Path(staging, "new"), _text_as_objects(result).drop_encoding()
            plain = plain.assign_attrs(digest=_content_digest(plain), order=json.dumps(list(plain)))
            plain.to_zarr(staged, zarr_format=3, consolidated=False, write_empty_chunks=True)
            if path.exists():
                path.rename(Path(staging, "old"))
            staged.rename(path)
        return [path]
    written = []
    for suffix, table in tables(result):
        written.append(path.with_stem(path.stem + suffix))
        written[-1].write_bytes(as_csv(table))
    return written


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".zarr", ".csv"):
        raise InputError(f"Cannot tell how to save {path}. End its name with .zarr or .csv.")
    if path.is_dir() and any(path.iterdir()) and not is_result(path):
        raise InputError(f"{path} holds something other than a probe's result. Choose another name.")


def is_result(path: Path) -> bool:
    return "probe" in (Folder.at(path).read_group() or {})


def load(path: Location) -> xr.Dataset:
    """Read a result that was saved as Zarr."""
    path = Path(path).expanduser()
    if not is_result(path):
        raise InputError(f"There is no saved result at {path}. Give a .zarr folder that a probe wrote.")
    try:
        result = _text_as_objects(xr.load_dataset(path, engine="zarr", consolidated=False)).drop_encoding()
        order = json.loads(result.attrs.pop("order"))
        is_whole = result.attrs.pop("digest") == _content_digest(result)
    except (KeyError, ValueError, RuntimeError):
        is_whole = False
    if not is_whole:
        raise StoreError(f"The result at {path} is damaged. Run its probe again.")
    return xr.Dataset({name: result[name].variable for name in order}, result.coords, result.attrs)


def find_results(path: Path) -> list[Path]:
    """The saved result at a path, or all those below it."""
    found = [path] if is_result(path) else []
    for folder, subfolders, _ in os.walk(path) if not found else ():
        found += [Path(folder, name) for name in subfolders if is_result(Path(folder, name))]
        subfolders[:] = [name for name in subfolders if not name.endswith(".zarr") and name[0] != "."]
    if not found:
        raise InputError(f"There is no saved result in {path}. Save one with --out NAME.zarr.")
    return sorted(found)


def _text_as_objects(result: xr.Dataset) -> xr.Dataset:
    texts = {name: each.astype(object) for name, each in result.variables.items() if each.dtype.kind in "UT"}
    return result.assign(texts)


def _content_digest(result: xr.Dataset) -> str:
    """Zarr reads a lost chunk as NaN or 0, so a result carries its own checksum."""
    return digest({str(name): digest(each.values) for name, each in result.variables.items()})


def tables(result: xr.Dataset) -> Iterator[tuple[str, pd.DataFrame]]:
    """The scores as tidy tables, each with a suffix for its name. The main table comes first, with none."""
    scores = {
        name: each for name, each in result.items() if each.ndim and not _NOT_SCORES.intersection(each.dims)
    }
    shapes = list(dict.fromkeys(each.dims for each in scores.values()))

    def holds(outer: tuple[Any, ...], inner: tuple[Any, ...]) -> bool:
        """Single seeds' scores get tables of their own."""
        return set(inner) <= set(outer) and ("seed" in inner) == ("seed" in outer)

    widest = [
        dims
        for dims in shapes
        if dims == shapes[0] or not any(holds(other, dims) for other in shapes if set(other) != set(dims))
    ]
    for dims in widest:
        chosen = [name for name, each in scores.items() if holds(dims, each.dims)]
        if not chosen:
            continue
        table = result[chosen].to_dataframe(dim_order=dims).dropna(axis=1, how="all").reset_index()
        if dims == ("contrast",):
            table = table.sort_values("difference", key=abs, ascending=False, ignore_index=True)
        scores = {name: each for name, each in scores.items() if name not in chosen}
        yield "".join(f"-{dim}" for dim in dims if dim not in shapes[0]), table
