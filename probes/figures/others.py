"""Figures of retrieval, similarity and comparisons."""

from functools import partial

from matplotlib.figure import Figure

from probes.figures.canvas import (
    GREY,
    METRIC_NAMES,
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
from probes.figures.decoding import by_target


def draw(results: Results) -> Drawings:
    kind, function = {
        "retrieve": ("retrieval", _retrieval),
        "similarity": ("similarity", _similarity),
        "compare": ("difference", _comparison),
    }[results[0].attrs["probe"]]
    yield kind, partial(function, results)


def _retrieval(results: Results) -> Figure:
    figure, panels = wrapped(3)
    styles = looks(range(len(results)))
    for panel, metric in zip(panels, ("top1", "top5", "mrr"), strict=True):
        for index, result in enumerate(results):
            name, style = name_of(result), styles[index]
            curve(panel, result.sel(trials="all"), metric, results, label=name, **style)
            if all(result[metric].sel(trials=trials).notnull().any() for trials in ("seen", "unseen")):
                style = style | {"linestyle": ":", "markerfacecolor": "white"}
                curve(
                    panel,
                    result.sel(trials="unseen"),
                    metric,
                    results,
                    label=f"{name}, unseen sentences",
                    **style,
                )
            has_chance = f"{metric}_baseline" in result
            level = float(result[f"{metric}_baseline"].max()) if has_chance else 0
            panel.axhline(
                level, color=GREY, linestyle="--", linewidth=1, label="Chance" if has_chance else None
            )
        panel.set_ylabel(METRIC_NAMES[metric])
    return one_legend(figure)


def _similarity(results: Results) -> Figure:
    figure, panels = wrapped(len(results), height=3.2)
    for panel, result in zip(panels, results, strict=True):
        scale = {"cka": "Linear CKA", "cca": "Mean canonical correlation"}[result.attrs["method"]]
        heat_map(panel, result["similarity"], scale, vmin=0, vmax=1, origin="lower")
        panel.set(
            ylabel=f"Layer of {name_of(result)}", xlabel=f"Layer of {result.attrs['other'] or 'the other'}"
        )
    return figure


def _comparison(results: Results) -> Figure:
    compared = results[0].attrs["compared"]
    if compared == "encode":
        figure = _encoding_differences(results)
    else:
        figure = by_target(results, "accuracy") if compared == "decode" else _retrieval(results)
    for panel in figure.axes:
        panel.set_ylabel(f"{panel.get_ylabel()},\ndifference")
    return figure


def _encoding_differences(results: Results) -> Figure:
    figure, axes = grid(len(results), 2)
    for row, result in zip(axes, results, strict=True):
        styles = looks([name for name in result["removed"].values if name != "none"])
        for panel, score, shown in zip(row, ("uv", "gap"), (["none"], styles), strict=True):
            panel.axhline(0, color=GREY, linestyle="--", linewidth=1)
            for name in shown:
                label = f"Without {name}" if name in styles else "Full probe"
                curve(
                    panel, result.sel(removed=name), score, label=label, **styles.get(name, {"color": GREY})
                )
            panel.set_ylabel({"uv": "UV", "gap": "Gap to the full probe"}[score])
    figure.suptitle("\n".join(map(name_of, results)), fontsize="medium")
    return one_legend(figure)
