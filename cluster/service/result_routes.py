"""Routes that give finished results: whole, as tables, as figures, and as the code that makes them."""

import threading
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import pandas as pd
import xarray as xr
from fastapi import APIRouter, Query
from fastapi.responses import Response

from actstore.errors import InputError, unknown_name
from actstore.printing import as_csv
from actstore.store.store import Store
from cluster.service import wire
from cluster.service.results import Results
from cluster.service.schema import Key, RefusedError, Summary, Table
from cluster.service.snippet import program
from probes import figures, methods
from probes.figures.captions import CAPTIONS
from probes.results import tables

Keys = Annotated[list[Key], Query(alias="result", min_length=1, max_length=16)]

_IMAGES = {"svg": "image/svg+xml", "png": "image/png", "pdf": "application/pdf"}
_ROWS_SHOWN = 2000
_drawing = threading.Lock()  # matplotlib's settings are global


def result_routes(store: Store, results: Results) -> APIRouter:
    routes = APIRouter(tags=["results"])

    def read(key: str) -> bytes:
        if (data := results.read(key)) is None:
            raise RefusedError(404, "There is no such result. Run its job again.")
        return data

    def loaded(packed: Iterable[bytes]) -> list[xr.Dataset]:
        found = [wire.unpack(data).drop_dims("test_row", errors="ignore") for data in packed]
        if len({(each.attrs["probe"], "inputs" in each.dims) for each in found}) > 1:
            raise InputError("These results come from different kinds of probe. Ask for each kind apart.")
        return found

    @routes.get("/results/{key}", **_returning(wire.MEDIA_TYPE))
    def result(key: Key) -> Response:
        """A whole result, as `cluster.Client` reads it."""
        return Response(read(key), media_type=wire.MEDIA_TYPE)

    @routes.get("/summary")
    def summary(keys: Keys) -> Summary:
        """The scores, methods and figures of some results of one kind."""
        found = loaded(packed := list(map(read, keys)))
        shown = [
            Table(name=name, columns=list(table), rows=_cells(table.head(_ROWS_SHOWN)))
            for name, table in _tables(found).items()
        ]
        return Summary(
            figures={kind: CAPTIONS[kind] for kind in figures.drawings(found)},
            tables=shown,
            methods=list(dict.fromkeys(methods.describe_probe(each) for each in found)),
            cautions=[
                f"{each.attrs['dataset']}: {text}" for each in found for text in methods.cautions(each)
            ],
            python=program(store, found[0].attrs["probe"], list(map(wire.request_of, packed))),
        )

    @routes.get("/table", **_returning("text/csv"))
    def table(keys: Keys, name: str = "scores") -> Response:
        """One of the summary's tables, whole."""
        if name not in (found := _tables(loaded(map(read, keys)))):
            raise unknown_name("table", name, found)
        return Response(as_csv(found[name]), media_type="text/csv")

    @routes.get("/figure", **_returning(*_IMAGES.values()))
    def figure(keys: Keys, kind: str | None = None, format: Literal["svg", "png", "pdf"] = "svg") -> Response:
        """The figure that `probes.plot` draws."""
        found = loaded(map(read, keys))
        with _drawing:
            return Response(
                figures.render(figures.plot(found, kind=kind), format), media_type=_IMAGES[format]
            )

    return routes


def _returning(*media_types: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {each: {} for each in media_types}}}}


def _tables(results: list[xr.Dataset]) -> dict[str, pd.DataFrame]:
    """The results' tables joined, each line with its dataset."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for result in results:
        for suffix, table in tables(result):
            table.insert(0, "dataset", result.attrs["dataset"])
            parts.setdefault(f"scores{suffix}", []).append(table)
    return {name: pd.concat(each, ignore_index=True) for name, each in parts.items()}


def _cells(table: pd.DataFrame) -> list[list[Any]]:
    return list(table.astype(object).where(table.notna(), None).to_numpy().tolist())
