"""Figures of decoding results."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from probes.figures.canvas import (
    GREY,
    MARKERS,
    METRIC_NAMES,
    MOST_ROW_LABELS,
    Drawings,
    Results,
    curve,
    grid,
    heat_map,
    looks,
    name_of,
    one_legend,
    wrapped,
)


def draw(results: Results) -> Drawings:
    yield "scores", partial(by_target, results, "accuracy")
    if any(result["macro_f1"].notnull().any() for result in results):
        yield "macro_f1", partial(by_target, results, "macro_f1", labels_only=True)
    for extra in ("selectivity", "gain"):
        if all(f"accuracy_{extra}" in result for result in results):
            yield extra, partial(by_target, results, "accuracy", extra)
    if all("level" in result.dims for result in results):
        yield "breakdown", partial(_breakdown, results)
        if all(
            result.sizes["level"] <= len(MARKERS) and result.sizes.get("layer", 0) > 1 for result in results
        ):
            yield "levels", partial(_levels, results)
    if all("contrast" in result.dims for result in results):
        yield "contrast", partial(_contrast, results)


def _metric(target: xr.Dataset, for_labels: str) -> str:
    return for_labels if target[for_labels].notnull().any() else "r2"


def by_target(results: Results, for_labels: str, extra: str = "", *, labels_only: bool = False) -> Figure:
    """A panel for each target, with each model's curve and a dashed baseline."""
    targets = list(
        dict.fromkeys(
            name
            for result in results
            for name in result["target"].values
            if not labels_only or _metric(result.sel(target=name), for_labels) == for_labels
        )
    )
    figure, panels = wrapped(len(targets), height=2.2)
    styles = looks(range(len(results)))
    for panel, name in zip(panels, targets, strict=True):
        for index, result in enumerate(results):
            if name not in result["target"]:
                continue
            target = result.sel(target=name)
            metric = _metric(target, for_labels)
            curve(
                panel,
                target,
                f"{metric}_{extra}" if extra else metric,
                results,
                label=name_of(result),
                **styles[index],
            )
            if extra or f"{metric}_baseline" not in target:
                panel.axhline(0, color=GREY, linestyle="--", linewidth=1)
            else:
                level, colour = float(target[f"{metric}_baseline"][0]), styles[index]["color"]
                panel.axhline(level, color=colour, linestyle="--", linewidth=1)
            panel.set(title=name, ylabel=f"{METRIC_NAMES[metric]} {extra}".strip())
    if not extra and "r2_baseline" in results[0]:
        panels[0].plot([], [], color=GREY, linestyle="--", linewidth=1, label="Baseline")
    return one_legend(figure)


def _breakdown(results: Results) -> Figure:
    """Each value of the label: against the layers for one target, or against the targets for several."""
    height = max(2.5, 1.2 + 0.15 * min(MOST_ROW_LABELS, max(result.sizes["level"] for result in results)))
    figure, axes = grid(1, len(results), height=height)
    figure.set_figwidth(max(figure.get_figwidth(), len(results) * (2.4 + 0.3 * results[0].sizes["target"])))
    for panel, result in zip(axes[0], results, strict=True):
        scores = result["by_macro_f1"].fillna(result["by_r2"])
        scale = " or ".join(METRIC_NAMES[name] for name in ("macro_f1", "r2") if result[name].notnull().any())
        first = str(scores.dims[0])
        if result.sizes["target"] == 1:
            scores, scale = scores.squeeze("target"), f"{scale} of {result['target'].item()}"
        else:
            scores = scores.mean(first)
            scale = scale + (f", mean over {first.removesuffix('s')}s" if result.sizes[first] > 1 else "")
        heat_map(panel, scores.transpose("level", ...), scale, vmin=max(0, float(scores.min())))
        panel.set(title=name_of(result), ylabel=result.attrs["by"])
    return figure


def _levels(results: Results) -> Figure:
    """A panel for each model and target, with a curve for each value of the label."""
    shown = [result.sel(target=name) for result in results for name in result["target"].values]
    figure, panels = wrapped(len(shown), height=2.0)
    styles = looks(list(dict.fromkeys(level for result in results for level in result["level"].values)))
    for panel, target in zip(panels, shown, strict=True):
        metric = _metric(target, "macro_f1")
        for level in target["level"].values:
            curve(panel, target.sel(level=level), f"by_{metric}", label=level, **styles[level])
        model = f", {name_of(target)}" if len(results) > 1 else ""
        panel.set(title=f"{target['target'].item()}{model}", ylabel=METRIC_NAMES[metric])
    return one_legend(figure)


def _contrast(results: Results) -> Figure:
    """The largest difference is at the top."""
    figure, axes = grid(1, len(results), height=0.9 + 0.19 * max(each.sizes["contrast"] for each in results))
    for panel, result in zip(axes[0], results, strict=True):
        ranked = result.sortby(abs(result["difference"]))
        places, score = np.arange(ranked.sizes["contrast"]), ranked["difference"].values
        panel.axvline(0, color=GREY, linestyle="--", linewidth=1)
        panel.errorbar(
            score, places, xerr=ranked["difference_high"].values - score, linestyle="none", **looks([0])[0]
        )
        panel.set_yticks(places, ranked["contrast"].values)
        panel.set(title=name_of(result), xlabel=f"Score for {result.attrs['reference']} minus the rest")
    return figure
