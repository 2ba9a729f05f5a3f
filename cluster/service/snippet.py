"""The Python program that reproduces some results. Users' text goes into it only as literals."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from actstore.store.store import Store


def program(store: Store, probe: str, requests: Sequence[dict[str, Any]]) -> str:
    lines = ["import actstore, probes", "", f"store = actstore.open({store.folder.url!r})", "results = []"]
    for options, same in groupby(requests, lambda request: request["options"]):
        names = [request["dataset"] for request in same]
        lines.append(f"for name in {names!r}:")
        lines += [f"    {line}" for line in _statements(store, probe, dict(options))]
    return "\n".join([*lines, "probes.plot(results, 'figure.pdf')", ""])


def _statements(store: Store, probe: str, options: dict[str, Any]) -> list[str]:
    options.pop("title", None)
    selection: dict[str, Any] = {key: options.pop(key) for key in ("where", "layers") if key in options}
    count, split = options.pop("per_utterance", None), options.pop("split", {})
    arguments = {key: repr(value) for key, value in options.items()}
    if split:
        arguments["split"] = f"probes.Split({_keywords(split)})"
    if probe == "retrieve" and options["targets"] in store:
        arguments["targets"] = f"store[{options['targets']!r}]"
    if options.get("other"):
        arguments["other"] = f"actstore.select(store[{options['other']!r}], {selection.get('where')!r})"
    lines = [
        f"ds = actstore.select(store[name], {_keywords(selection)})" if selection else "ds = store[name]"
    ]
    if "layers" in selection and (named := sorted(set(re.findall(r"layer:(\d+)", repr(options))))):
        listed = ", ".join(
            f"'layer:{each}': store[name].activations.sel(layer={int(each)}, drop=True)" for each in named
        )
        lines[0] = lines[0].replace("store[name]", f"store[name].assign({{{listed}}})", 1)
    seeds, drawn = options.get("seeds"), f"actstore.select(ds, per_utterance={count}, seed={{}})"
    if count and seeds:
        lines.append(f"ds = [{drawn.format('seed')} for seed in {seeds!r}]")
    elif count:
        lines.append(f"ds = {drawn.format(split.get('seed', 0))}")
    call = f"probes.repeat(probes.{probe}, ds" if seeds else f"probes.{probe}(ds"
    listed = "".join(f", {key}={value}" for key, value in arguments.items())
    return [*lines, f"results.append({call}{listed}))"]


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in values.items())
