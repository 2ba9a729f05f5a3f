"""The look that all figures share, and the marks that they are made of."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which stay apart in every common kind of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<P>"
MOST_ROW_LABELS = 100
GREY = "#666666"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.2,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "text.parse_math": False,  # a "$" in a label is text
}
METRIC_NAMES = {
    "uv": "Unexplained variance",
    "gap": "Rise in unexplained variance",
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "r2": "R²",
    "top1": "Top-1",
    "top5": "Top-5",
    "mrr": "Mean reciprocal rank",
}
_SHARES = ("accuracy", "macro_f1", "top1", "top5", "mrr")  # they lie between 0 and 1

Results = Sequence[xr.Dataset]
Drawings = Iterator[tuple[str, Callable[[], Figure]]]
"""Each kind of figure that some results have, with what draws it."""


def name_of(result: xr.Dataset) -> str:
    return str(result.attrs.get("dataset") or "activations")


def looks(keys: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """A colour and a marker for each key, so that lines also differ in grey print."""
    pairs = islice(zip(cycle(COLOURS), cycle(MARKERS)), len(keys))
    return {
        key: {"color": colour, "marker": marker} for key, (colour, marker) in zip(keys, pairs, strict=True)
    }


def grid(rows: int, columns: int, *, height: float = 2.5, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(1.6 + 3.1 * columns, 0.4 + height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def wrapped(panels: int, **options: Any) -> tuple[Figure, list[Axes]]:
    """Panels in rows of three, or of four if there are many."""
    columns = 2 if panels == 4 else min(panels, 3 if panels <= 12 else 4)
    figure, axes = grid(math.ceil(panels / columns), columns, **options)
    for spare in axes.flat[panels:]:
        spare.remove()
    return figure, list(axes.flat[:panels])


def depth_axis(axes: Axes, result: xr.Dataset, among: Results) -> np.ndarray:
    """Label the x axis and place the result's layers on it: by relative depth if `among` differ in depth."""
    if "layer" not in result.dims or result["layer"].dtype.kind not in "iuf":
        dim = "layer" if "layer" in result.dims else "inputs"
        names = list(dict.fromkeys(name for each in among for name in each[dim].values))
        axes.set_xticks(range(len(names)), [str(name).replace("+", "\n+ ") for name in names])
        axes.set_xlim(-0.5, len(names) - 0.5)
        axes.set_xlabel(dim.capitalize())
        return np.array([names.index(name) for name in result[dim].values])

    def depth(each: xr.Dataset) -> float:
        return float(each.attrs.get("depth") or np.max(each["layer"].values) or 1)

    if len({depth(each) for each in among}) > 1:
        axes.set_xlabel("Relative depth")
        return np.asarray(result["layer"].values / depth(result))
    axes.set_xlabel("Layer")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    return result["layer"].values


def curve(
    axes: Axes, result: xr.Dataset, score: str, among: Results = (), band: str = "", **style: Any
) -> None:
    """A score by layer with its 95% interval, or with as wide an interval as the score `band` has."""
    x, y = depth_axis(axes, result, among or [result]), result[score].values
    band = band or score
    low, high = (
        y + result.get(f"{band}_{end}", result[band]).values - result[band].values for end in ("low", "high")
    )
    if score.removeprefix("by_") in _SHARES and result.attrs.get("probe") != "compare":
        low, high = low.clip(0, 1), high.clip(0, 1)
    if len(x) == 1 or "layer" not in result.dims:  # nothing to join with a line
        place = next((index for index, each in enumerate(among) if name_of(each) == name_of(result)), 0)
        is_named = "layer" not in result.dims or result["layer"].dtype.kind not in "iuf"
        x = x + 0.12 * (place - (max(len(among), 1) - 1) / 2) * is_named  # side by side
        axes.errorbar(
            x,
            y,
            np.abs([y - low, high - y]),
            **{"marker": "_", **style, "linestyle": "none", "markersize": 6},
        )
    else:
        axes.plot(x, y, **style)
        axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)


def heat_map(axes: Axes, values: xr.DataArray, scale: str, **options: Any) -> None:
    """Rows and columns are the two dims. Small maps have their numbers written in."""
    image = axes.imshow(values.values, cmap="cividis", aspect="auto", interpolation="nearest", **options)
    for dim, axis in zip(values.dims, (axes.yaxis, axes.xaxis), strict=True):
        labels = [str(label) for label in values[dim].values]
        step = math.ceil(len(labels) / (MOST_ROW_LABELS if axis is axes.yaxis else 20))
        slanted = axis is axes.xaxis and max(map(len, labels)) > 3
        turn: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        axis.set_ticks(range(0, len(labels), step), labels[::step], fontsize=8, **turn)
        axis.set_label_text(str(dim).replace("_", " ").capitalize())
    if values.shape[1] <= 8 and values.shape[0] <= 20:
        for (row, column), value in np.ndenumerate(values.values):
            if np.isfinite(value):
                ink = "black" if np.asarray(image.norm(value)) > 0.55 else "white"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=ink, fontsize=7.5)
    axes.figure.colorbar(image, ax=axes, label=scale)


def one_legend(figure: Figure) -> Figure:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    room = int(figure.get_figwidth() / (0.8 + 0.075 * max(map(len, entries), default=0)))
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=max(1, room))
    return figure
