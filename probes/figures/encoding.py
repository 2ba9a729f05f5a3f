"""Figures of encoding results."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from probes.figures.canvas import (
    GREY,
    METRIC_NAMES,
    Drawings,
    Results,
    curve,
    depth_axis,
    grid,
    looks,
    name_of,
    one_legend,
    wrapped,
)

FULL = "none"


def draw(results: Results) -> Drawings:
    yield "uv", partial(_unexplained_variance, results)
    if len(results) > 1 and _ablations(results):
        yield "gap", partial(_gaps, results)
    if all("alone" in result for result in results):
        yield "shares", partial(_shares, results)
    if all("unit_r2" in result and FULL in result["removed"] for result in results):
        yield "units", partial(_units, results)


def _ablations(results: Results) -> list[str]:
    return list(
        dict.fromkeys(name for result in results for name in result["removed"].values if name != FULL)
    )


def _unexplained_variance(results: Results) -> Figure:
    """A column for each model, and a row for each joint ablation beside its parts."""
    names = _ablations(results)
    rows = [[*(part for part in name.split("+") if part in names), name] for name in names if "+" in name]
    rest = [name for name in names if not any(name in row for row in rows)]
    rows = [rest, *rows] if rest or not rows else rows
    styles = looks([name for name in names if "+" not in name])
    figure, axes = grid(len(rows), len(results), sharex="col")
    for row, shown in zip(axes, rows, strict=True):
        for panel, result in zip(row, results, strict=True):
            if FULL in result["removed"]:
                curve(
                    panel,
                    result.sel(removed=FULL),
                    "uv",
                    band="gap",
                    color=GREY,
                    linestyle="--",
                    label="Full probe",
                )
            for name in shown:
                if name in result["removed"]:
                    style = styles.get(name, {"color": "black", "marker": "x"})
                    curve(
                        panel,
                        result.sel(removed=name),
                        "uv",
                        band="gap",
                        label=f"− {name.replace('+', ' − ')}",
                        **style,
                    )
        row[0].set_ylabel(METRIC_NAMES["uv"])
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    for panel, result in zip(axes[0], results, strict=True):
        panel.set_title(name_of(result))
    for panel in axes[:-1].flat:
        panel.set_xlabel("")
    return figure


def _gaps(results: Results) -> Figure:
    """A panel for each ablation, with all models in it."""
    names, styles = _ablations(results), looks(range(len(results)))
    figure, panels = wrapped(len(names), height=2.2)
    for panel, name in zip(panels, names, strict=True):
        panel.axhline(0, color=GREY, linestyle="--", linewidth=1)
        for index, result in enumerate(results):
            if name in result["removed"]:
                curve(panel, result.sel(removed=name), "gap", results, label=name_of(result), **styles[index])
        panel.set_title(f"Without {name.replace('+', ' and ')}")
    figure.supylabel(METRIC_NAMES["gap"], fontsize="medium")
    return one_legend(figure)


def _shares(results: Results) -> Figure:
    titles = {"shapley": "Shapley share of R²", "unique": "Unique R²", "alone": "R² of the set alone"}
    scores = [score for score in titles if all(score in result for result in results)]
    styles = looks(list(dict.fromkeys(name for result in results for name in result["feature_set"].values)))
    figure, axes = grid(len(results), len(scores), sharey="row")
    for row, result in zip(axes, results, strict=True):
        for panel, score in zip(row, scores, strict=True):
            panel.axhline(0, color=GREY, linewidth=0.6)
            for name in result["feature_set"].values:
                curve(panel, result.sel(feature_set=name), score, label=name, **styles[name])
            panel.set(title=name_of(result), ylabel=titles[score])
    return one_legend(figure)


def _units(results: Results) -> Figure:
    """The spread of the full probe's R² over each layer's units."""
    figure, panels = wrapped(len(results))
    for panel, result in zip(panels, results, strict=True):
        x = depth_axis(panel, result, [result])
        least, low, median, high, most = np.nanpercentile(
            result["unit_r2"].sel(removed=FULL), [5, 25, 50, 75, 95], axis=1
        )
        style = looks([0])[0]
        panel.vlines(x, least, most, color=style["color"], linewidth=1, label="5th to 95th percentile")
        panel.vlines(x, low, high, color=style["color"], linewidth=5, label="Middle half")
        panel.plot(x, median, "o", color="white", markeredgecolor="black", label="Median")
        panel.set(title=name_of(result), ylabel="R² of single units")
    return one_legend(figure)
