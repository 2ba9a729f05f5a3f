"""Showing a result in the terminal, and writing the files that `--out` names."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import xarray as xr

import probes
from actstore.errors import unknown_name
from actstore.printing import printable
from probes.results import check_destination
from probes.results import tables as score_tables

_DATA, _IMAGES = (".zarr", ".csv"), (".png", ".svg", ".pdf")


def check(paths: Sequence[str]) -> None:
    """Before the fit, so that no work is lost to a wrong name."""
    for path in map(Path, paths):
        if path.suffix.lower() in _DATA:
            check_destination(path)
        elif path.suffix.lower() not in (".html", *_IMAGES):
            raise unknown_name("file ending for --out", path.suffix, (*_DATA, ".html", *_IMAGES))


def deliver(result: xr.Dataset, paths: Sequence[str]) -> None:
    written = []
    for path in map(Path, paths):
        if path.suffix.lower() in _DATA:
            written += probes.save(result, path)
        else:
            (probes.report if path.suffix.lower() == ".html" else probes.plot)(result, path)
            written.append(path)
    print(*_tables(result), *(f"Wrote {path}" for path in written), sep="\n")


def print_table(table: pd.DataFrame) -> None:
    """Rows with their labels, without the columns that are empty."""
    shown = table.loc[:, (table.notna() & table.ne("")).any()]
    print(
        shown.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        .reset_index()
        .to_string(index=False)
    )


def _tables(result: xr.Dataset) -> list[str]:
    """Each score with the half-width of its 95% interval, a line for each layer."""
    tables = []
    for name in [name for name in result if f"{name}_low" in result] or ["similarity"]:
        score = result[name]
        if score.ndim != 2 or score.isnull().all():
            continue
        values = pd.DataFrame(score.to_pandas()).dropna(axis=1, how="all")
        if name == "gap":
            values = values.drop(columns="none")
        table = values.map("{:.4f}".format)
        if f"{name}_high" in result:
            table += (result[f"{name}_high"] - score).to_pandas()[values.columns].map(" ±{:.4f}".format)
        if f"{name}_baseline" in result:
            table.loc["baseline"] = (
                result[f"{name}_baseline"].to_pandas()[values.columns].iloc[0].map("{:.4f}        ".format)
            )
        if table.size:
            tables.append(f"{name}\n{table.to_string()}\n")
    if "contrast" in result.dims:
        tables.append(
            dict(score_tables(result))["-contrast"].to_string(index=False, float_format="%.4f") + "\n"
        )
    return ["\n".join(map(printable, table.split("\n"))) for table in tables]
