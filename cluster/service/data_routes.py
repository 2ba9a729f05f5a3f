"""Routes that read the store: its datasets, their labels, and slices of them."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import xarray as xr
from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from actstore.errors import StoreError, UnknownNameError
from actstore.labels import read_labels, row_variable
from actstore.query.exporting import FORMATS
from actstore.query.selection import select
from actstore.store.dataset import holds_labels
from actstore.store.store import Store
from cluster.service import wire
from cluster.service.schema import DatasetEntry, LabelValues, RefusedError, Slice
from probes.naming import default_features

LARGEST_SLICE = 4e9
MOST_SLICES = 16
_VALUES_SHOWN = 500
_MEDIA_TYPES = {"arrow": wire.MEDIA_TYPE, "npy": "application/octet-stream"}


def opened(store: Store, name: str) -> xr.Dataset:
    try:
        return store[name]
    except UnknownNameError as error:
        raise RefusedError(404, str(error)) from None


def data_routes(store: Store) -> APIRouter:
    routes, room = APIRouter(tags=["data"]), threading.BoundedSemaphore(MOST_SLICES)

    @routes.get("/datasets")
    def datasets() -> list[DatasetEntry]:
        """The datasets that can be read."""
        entries = []
        for name in store:
            with suppress(StoreError, UnknownNameError):  # it is being replaced or awaits repair
                entries.append(_entry(name, store[name]))
        return entries

    @routes.get("/info")
    def info() -> dict[str, Any]:
        """What `actstore info --json` prints."""
        return store.info()

    @routes.get("/datasets/{name}/labels/{label}")
    def label_values(name: str, label: str) -> LabelValues:
        """A row label's values."""
        array = row_variable(opened(store, name), label)
        if array.dims == ("row",) and not holds_labels(label, array.variable):
            values = np.unique(array.values)
            values = values[np.isfinite(values)]
            return LabelValues(
                counts={}, distinct=len(values), range=values[[0, -1]].tolist() if len(values) else None
            )
        labels = read_labels(label, array)
        counts = np.bincount(labels.codes[labels.codes >= 0], minlength=labels.width)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_VALUES_SHOWN])
        shown = dict(zip(labels.columns[commonest], counts[commonest].tolist(), strict=True))
        return LabelValues(counts=shown, distinct=labels.width, range=None)

    content: dict[str, Any] = {kind: {} for kind in _MEDIA_TYPES.values()}

    @routes.post(
        "/datasets/{name}/rows", response_class=StreamingResponse, responses={200: {"content": content}}
    )
    def rows(name: str, request: Slice) -> StreamingResponse:
        """Some rows: an Arrow stream with their labels and features, or their activations as .npy."""
        dataset = select(opened(store, name), request.where, layers=request.layers)
        size = sum(
            each.nbytes for key, each in dataset.items() if request.activations or key != "activations"
        )
        if size > LARGEST_SLICE:
            raise RefusedError(
                413,
                f"This slice takes {size / 1e9:,.1f} GB, over the limit of {LARGEST_SLICE / 1e9:.0f} GB. "
                "Ask for fewer layers or rows at a time.",
            )
        if not room.acquire(blocking=False):
            raise RefusedError(429, f"{MOST_SLICES} slices are being sent. Ask again in a moment.")
        parts = _releasing(FORMATS[f".{request.format}"](dataset, request.activations), room)
        # Damage in the first rows gets its message. Later, it breaks the connection off.
        return StreamingResponse(
            chain(list(islice(parts, 2)), parts), media_type=_MEDIA_TYPES[request.format]
        )

    return routes


def _releasing(parts: Iterator[Any], room: threading.BoundedSemaphore) -> Iterator[Any]:
    """Gives its place back when it ends, fails, or is dropped because the client left."""
    try:
        yield from parts
    finally:
        room.release()


def _entry(name: str, dataset: xr.Dataset) -> DatasetEntry:
    return DatasetEntry(
        name=name,
        model=str(dataset.attrs.get("model", "")),
        rows=dataset.sizes["row"],
        units=dataset.sizes["unit"],
        layers=dataset["layer"].values.tolist(),
        labels=[
            str(key) for key, each in dataset.variables.items() if each.dims == ("row",) and key != "row"
        ],
        features=default_features(dataset),
    )
