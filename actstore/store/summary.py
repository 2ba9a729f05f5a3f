"""What `actstore info` says about a store."""

import html
from itertools import islice
from typing import Any

from tqdm import tqdm

from actstore.errors import StoreError
from actstore.printing import printable
from actstore.store.dataset import open_dataset
from actstore.store.group import Group

_SKIPPED_SHOWN = 20


def summarise(group: Group) -> dict[str, Any]:
    manifest = group.manifest()
    summary: dict[str, Any] = {
        "complete": False,
        "features": manifest.features,
        "provenance": manifest.notes | manifest.recipe,
        "skipped": manifest.skipped,
        "bytes": group.folder.size(),
    }
    try:
        array = group.array("activations")
        progress = array.progress()
        summary["skipped"] = manifest.skipped | progress.skipped
        written = min(map(len, progress.checksums.values()), default=0)
        summary["blocks"] = {"written": written, "planned": array.blocks}
        dataset = open_dataset(group)
    except StoreError:
        return summary
    return summary | {
        "complete": written == array.blocks,
        "rows": dataset.sizes["row"],
        "units": dataset.sizes["unit"],
        "layers": dataset["layer"].values.tolist(),
        "labels": [
            name for name, label in dataset.coords.items() if label.dims == ("row",) and name != "row"
        ],
        "variables": [name for name in dataset.data_vars if name != "activations"],
    }


def _overview(summary: dict[str, Any]) -> dict[str, str]:
    fields = {}
    if not summary["complete"]:
        blocks = "{written} of {planned} blocks; ".format(**summary["blocks"]) if "blocks" in summary else ""
        fields["UNFINISHED"] = f"{blocks}run the same command again to resume"
    if "rows" in summary:
        size = tqdm.format_sizeof(summary["bytes"], "B")
        fields["size"] = f"{summary['rows']:,} rows of {summary['units']} units, {size}"
        fields |= {key: ", ".join(map(str, summary[key])) for key in ("layers", "labels")}
        added = {name for recipe in summary["features"].values() for name in recipe["variables"]}
        own = [name for name in summary["variables"] if name not in added]
        fields["features"] = ", ".join([*summary["features"], *own])
    count = len(summary["skipped"])
    fields["skipped"] = f"{count:,} utterance{'s' * (count > 1)}" if count else ""
    return {key: value for key, value in fields.items() if value}


def _details(summary: dict[str, Any]) -> dict[str, str]:
    fields = {key: str(value) for key, value in summary["provenance"].items()}
    fields |= {f"feature {key}": recipe["source"] for key, recipe in summary["features"].items()}
    fields |= {f"skipped {name}": why for name, why in islice(summary["skipped"].items(), _SKIPPED_SHOWN)}
    if len(summary["skipped"]) > _SKIPPED_SHOWN:
        fields["skipped others"] = "`actstore info --json` lists them all"
    return fields


def describe(info: dict[str, Any], *, brief: bool = False) -> str:
    lines = [f"Store {info['store']}" + ("" if info["datasets"] else " (empty)")]
    for name, summary in info["datasets"].items():
        fields = [*_overview(summary).items(), *({} if brief else _details(summary)).items()]
        width = max(len(key) for key, _ in fields)
        lines += ["", name, *(f"  {key:<{width}}  {value}" for key, value in fields)]
    return "\n".join(map(printable, lines))


def describe_html(info: dict[str, Any]) -> str:
    def table(fields: dict[str, str]) -> str:
        cell = '<{0} style="text-align: left; padding: 0.1em 0.8em 0.1em 0">{1}</{0}>'.format
        rows = (cell("th", html.escape(key)) + cell("td", html.escape(text)) for key, text in fields.items())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    parts = [f"<p><b>Store</b> {html.escape(info['store'])}</p>"]
    for name, summary in info["datasets"].items():
        details = f"<details><summary>Provenance</summary>{table(_details(summary))}</details>"
        parts.append(f"<h4>{html.escape(name)}</h4>{table(_overview(summary))}{details}")
    return "".join(parts)
