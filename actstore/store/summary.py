"""What `actstore info` says about a store."""

import html
from typing import Any

from tqdm import tqdm

from actstore.errors import StoreError
from actstore.store.dataset import open_dataset
from actstore.store.group import Group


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


def describe_html(info: dict[str, Any]) -> str:
    return f"<pre>{html.escape(describe(info))}</pre>"


def describe(info: dict[str, Any]) -> str:
    lines = [f"Store {info['store']}" + ("" if info["datasets"] else " (empty)")]
    for name, summary in info["datasets"].items():
        fields = {}
        if not summary["complete"]:
            blocks = (
                "{written} of {planned} blocks; ".format(**summary["blocks"]) if "blocks" in summary else ""
            )
            fields["UNFINISHED"] = f"{blocks}run the same command again to resume"
        if "rows" in summary:
            size = tqdm.format_sizeof(summary["bytes"], "B")
            fields["size"] = f"{summary['rows']:,} rows of {summary['units']} units, {size}"
            fields |= {key: ", ".join(map(str, summary[key])) for key in ("layers", "labels", "variables")}
        fields |= {key: str(value) for key, value in summary["provenance"].items()}
        fields |= {f"feature {key}": recipe["source"] for key, recipe in summary["features"].items()}
        fields |= {f"skipped {utterance}": reason for utterance, reason in summary["skipped"].items()}
        width = max(map(len, fields))
        lines += ["", name, *(f"  {key:<{width}}  {value}" for key, value in fields.items() if value)]
    return "\n".join(lines)
