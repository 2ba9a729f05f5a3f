"""Figures of results. No display is needed, and matplotlib's global state is left alone."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib
import xarray as xr
from matplotlib.figure import Figure

from actstore.errors import InputError, unknown_name
from actstore.store.folder import Location
from probes.figures import decoding, encoding, others
from probes.figures.canvas import STYLE

FORMATS = ("png", "svg", "pdf")
_DRAW = {
    "encode": encoding.draw,
    "decode": decoding.draw,
    **dict.fromkeys(("retrieve", "similarity", "compare"), others.draw),
}


def plot(
    results: xr.Dataset | Sequence[xr.Dataset], path: Location | None = None, *, kind: str | None = None
) -> Figure:
    """The main figure of one result or of several of a kind, saved as PNG, SVG or PDF if `path` is given.

    kind: another of the result's figures, such as "gap" or "shares". See docs/results.md.
    """
    figures = drawings([results] if isinstance(results, xr.Dataset) else results)
    if kind is not None and kind not in figures:
        raise unknown_name("kind of figure", kind, figures)
    with matplotlib.rc_context(STYLE):
        figure = figures[kind or next(iter(figures))]()
    if path is not None:
        path = Path(path).expanduser()
        image = render(figure, path.suffix.lower().removeprefix("."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image)
    return figure


def drawings(results: Sequence[xr.Dataset]) -> dict[str, Callable[[], Figure]]:
    kinds = {result.attrs.get("probe") for result in results}
    if len(kinds) != 1 or not kinds <= set(_DRAW):
        raise InputError("A figure shows the results of one kind of probe, such as those of probes.encode.")
    return dict(_DRAW[str(kinds.pop())]([_with_dims(result) for result in results]))


def render(figure: Figure, image_format: str) -> bytes:
    if image_format not in FORMATS:
        raise unknown_name("image format", image_format, FORMATS)
    with matplotlib.rc_context(STYLE), io.BytesIO() as file:
        figure.savefig(file, format=image_format)
        return file.getvalue()


def _with_dims(result: xr.Dataset) -> xr.Dataset:
    """Bring back the dims that a selection such as `sel(layer=6)` dropped."""
    if not {"layer", "inputs"}.intersection(result.coords):
        result = result.assign_coords(layer="selected")
    dropped = [
        name
        for name in ("layer", "inputs", "removed", "target")
        if name in result.coords and name not in result.dims
    ]
    result = result.drop_dims("row", errors="ignore").expand_dims(dropped)
    return (
        result.sortby("layer") if "layer" in result.dims and result["layer"].dtype.kind in "iuf" else result
    )
