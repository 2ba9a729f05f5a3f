"""What every result says about how it was made."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from actstore.digest import digest, json_value
from actstore.labels import row_label
from probes.naming import row_names
from probes.sample import Sample


def describe(
    result: xr.Dataset, dataset: xr.Dataset, sample: Sample | None, probe: str, **options: Any
) -> xr.Dataset:
    """Add the rows' folds and the attributes. Those that are not plain values are JSON text."""
    attrs = {
        "probe": probe,
        "dataset": dataset.attrs.get("name", ""),
        **options,
        "actstore": version("actstore"),
    }
    attrs |= {key: dataset.attrs[key] for key in ("model", "depth") if key in dataset.attrs}
    attrs["source"] = dict(dataset.attrs)
    if sample is not None:
        fold = sample.fold
        result["fold"] = ("row", fold.astype(np.int8))
        result["left_out"] = ("row", np.array(sample.reasons, dtype=object)[sample.reason])
        if "row" in dataset.coords:
            result = result.assign_coords(row=row_names(dataset))
        attrs |= {
            "split": sample.settings,
            "training_rows": int((fold >= 0).sum()),
            "test_rows": len(sample.test_rows),
            "left_out_rows": int((sample.cell < 0).sum()),
            "test_digest": digest(sample.test_blocks, row_identity(dataset, sample.test_rows)),
        }
    result.attrs = {key: _plain(value) for key, value in attrs.items()}
    return result


def row_identity(dataset: xr.Dataset, rows: np.ndarray) -> str:
    """Equal for datasets whose chosen rows are the same frames or tokens."""
    parts: list[Any] = [len(rows)]
    if "utterance" in dataset.variables and dataset["utterance"].ndim:
        utterance = row_label(dataset, "utterance")
        used, codes = np.unique(utterance.codes[rows], return_inverse=True)
        parts += [np.append(utterance.columns, "")[used], codes]
    else:
        parts.append(dataset["row"].values[rows])
    for name in ("time", "char_start", "position"):
        if name in dataset.variables and dataset[name].dims == ("row",):
            parts.append(dataset[name].values[rows])
    return digest(*parts)


def _plain(value: Any) -> Any:
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return value if is_plain else json.dumps(value, default=json_value)
