"""The report: one HTML file that holds its figures, tables and methods."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from actstore.errors import InputError
from actstore.store.folder import Location
from probes.figures import FORMATS, drawings, plot, render
from probes.figures.captions import CAPTIONS
from probes.methods import TITLES, cautions, describe_data, describe_probe
from probes.results import tables

_TABLE_ROWS = 400


def report(
    results: xr.Dataset | Sequence[xr.Dataset],
    path: Location,
    *,
    title: str = "Probing report",
    description: str = "",
    figures: Location | None = None,
) -> Path:
    """Write the report. Results of one kind that share an attribute `title` share a section.

    figures: a folder that also gets each figure as PNG, SVG and PDF.
    """
    grouped: dict[tuple[str, ...], list[xr.Dataset]] = {}
    for result in [results] if isinstance(results, xr.Dataset) else results:
        if result.attrs.get("probe") not in TITLES:
            raise InputError("A report is made of the results of probes, such as those of probes.encode.")
        heading = result.attrs.get("title") or TITLES[result.attrs["probe"]]
        shape = [result.attrs["probe"], result.attrs.get("compared", ""), str("inputs" in result.coords)]
        grouped.setdefault((heading, *shape), []).append(result)
    sections = [
        _section(number, key[0], members, figures) for number, (key, members) in enumerate(grouped.items(), 1)
    ]
    sources = {
        result.attrs["dataset"]: (describe_data(source), source)
        for members in grouped.values()
        for result in members
        if result.attrs["probe"] != "compare" and (source := json.loads(result.attrs.get("source", "{}")))
    }
    environment = jinja2.Environment(loader=jinja2.PackageLoader("probes", "."), autoescape=True)
    page = environment.get_template("report.html").render(
        title=title, description=description, sections=sections, sources=sources, captions=CAPTIONS
    )
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


def _section(number: int, heading: str, results: list[xr.Dataset], folder: Location | None) -> dict[str, Any]:
    images = {}
    for kind in drawings(results):
        figure = plot(results, kind=kind)
        rendered = {each: render(figure, each) for each in (FORMATS if folder else ["svg"])}
        images[kind] = base64.b64encode(rendered["svg"]).decode()
        for image_format, image in rendered.items() if folder else ():
            path = Path(folder or "", f"{number}-{results[0].attrs['probe']}-{kind}.{image_format}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image)
    return {
        "heading": heading,
        "probe": results[0].attrs["probe"],
        "images": images,
        "results": map(_details, results),
    }


def _details(result: xr.Dataset) -> dict[str, Any]:
    attrs = result.attrs
    return {
        "attrs": attrs,
        "method": describe_probe(result),
        "settings": {
            key: value
            for key, value in attrs.items()
            if key not in ("source", "title") and value not in ("", "[]")
        },
        "cautions": list(cautions(result)),
        "tables": [
            {
                "columns": list(table.columns),
                "rows": table.head(_TABLE_ROWS).map(_cell).values.tolist(),
                "total": len(table),
            }
            for _, table in tables(result)
        ],
    }


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.0f}" if value.is_integer() else f"{value:.4f}"
    return str(value)
