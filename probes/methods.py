"""A result's method, its data and its cautions in plain sentences, from its attributes alone."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from actstore.errors import some
from probes.sample import TEST_BLOCKS

TITLES = {
    "encode": "Encoding",
    "decode": "Decoding",
    "retrieve": "Retrieval",
    "similarity": "Similarity",
    "compare": "Comparison",
}
_UNEVEN_SHARE = 0.5
_METHODS = {
    "ridge": "ridge regression with an unpenalised intercept",
    "banded": "ridge regression with a penalty for each feature set",
    "logistic": "multinomial logistic regression with an L2 penalty",
    "infonce": "a linear map trained with symmetric InfoNCE and a learned temperature, starting from ridge",
    "cka": "linear centred kernel alignment",
    "cca": "the mean canonical correlation",
}


def describe_probe(result: xr.Dataset) -> str:
    attrs = result.attrs
    if attrs["probe"] == "compare":
        return (
            "Both probes were scored on the same test rows, so the intervals of their differences are paired."
        )
    parts = [_task(result), *_selection(json.loads(attrs.get("source", "{}")))]
    if "split" in attrs:
        parts += [*_fitting(attrs), *_split(attrs)]
    return " ".join([*parts, f"Computed with actstore {attrs['actstore']}."])


def _task(result: xr.Dataset) -> str:
    attrs = result.attrs
    method = _METHODS.get(attrs["method"], f"scikit-learn's {attrs['method']}")
    if attrs["probe"] == "encode":
        sets = ", ".join(json.loads(attrs["features"]))
        return (
            f"Each layer was predicted from {sets} ({attrs['columns']:,} columns) by {method}, and refitted "
            "for "
            "each ablation. UV is the residual over the total sum of squares, summed over units, on the "
            "test rows."
        )
    if attrs["probe"] == "decode":
        source = "feature set" if "inputs" in result.coords else "layer"
        given = f", together with {', '.join(names)}," if (names := json.loads(attrs["given"])) else ""
        signs = "; classes were coded as +1 and −1" if attrs["method"] == "ridge" else ""
        return f"Each target was predicted from each {source}{given} by {method}{signs}."
    if attrs["probe"] == "retrieve":
        return (
            f"Each {attrs['trial']}'s mean activation was mapped to its mean in {attrs['targets']} by "
            f"{method}. "
            f"The true sentence was ranked by cosine among {attrs['candidates']:,} distinct test sentences."
        )
    return f"Layers were compared over all rows by {method}."


def _selection(source: Mapping[str, Any]) -> Iterator[str]:
    words = {"in": "is", "not": "is not", "min": "is at least", "max": "is at most"}
    for step in json.loads(source.get("selection", "[]")):
        if isinstance(step.get("per_utterance"), int):
            yield f"At most {step['per_utterance']} rows were drawn from each utterance."
            continue
        conditions = (
            f"{name} {words[part]} {some(value, 10) if isinstance(value, list) else f'{value:g}'}"
            for name, parts in step.items()
            for part, value in parts.items()
        )
        yield f"Only rows where {' and '.join(conditions)} were used."


def _fitting(attrs: Mapping[str, Any]) -> Iterator[str]:
    if json.loads(attrs["scale"]):
        scaled = "Numeric features" if attrs["probe"] == "encode" else "Inputs and numeric targets"
        yield f"{scaled} were z-scored on the training rows; input labels of K classes were one-hot × √K."
    grid, name = (
        json.loads(attrs.get("alphas") or attrs["penalties"]),
        "C" if attrs["method"] == "logistic" else "alpha",
    )
    if attrs["method"] in _METHODS:
        folds = json.loads(attrs["split"])["folds"]
        chosen = f"chosen from {min(grid):g} to {max(grid):g} by {folds}-fold cross-validation"
        yield f"The penalty's {name} was {chosen if len(grid) > 1 else f'{grid[0]:g}'}."


def _split(attrs: Mapping[str, Any]) -> Iterator[str]:
    split, unit = json.loads(attrs["split"]), "trials" if attrs.get("trial") else "rows"
    how = [
        f"with each {split['group']} on one side, in the inner folds too" if split["group"] else "row by row"
    ]
    how += [f"stratified by {split['stratify']}"] if split["stratify"] else []
    how += [f"balanced for {split['balance']}"] if split["balance"] else []
    how += [f"by the label {', '.join(split['test_on'])}"] if split["test_on"] else []
    sizes = f"{attrs['training_rows']:,} training and {attrs['test_rows']:,} test {unit}"
    yield f"The split into {sizes} was made {', '.join(how)}."
    yield (
        f"Intervals are 95%, from a jackknife over up to {TEST_BLOCKS} blocks of the "
        f"{split['test_groups']:,} test "
        "groups, with Student's t."
    )
    seeds = json.loads(attrs.get("seeds", "[]"))
    yield (
        f"Scores and bounds are means over the seeds {some(seeds, 30)}."
        if seeds
        else f"The seed was {split['seed']}."
    )


def describe_data(source: Mapping[str, Any]) -> str:
    """From the attributes of a dataset."""
    if "corpus_utterances" not in source:
        return "These activations were made elsewhere and given to actstore."
    revision = f" (revision {source['revision'][:12]})" if source.get("revision") else ""
    weights = " with random weights" if str(source["weights"]).startswith("random") else ""
    share = f"a random {source['share']:.0%} of " if source["share"] < 1 else ""
    count = "every" if source["per_utterance"] == "all" else f"at most {source['per_utterance']} random"
    level = source["level"] + "s" * (source["per_utterance"] != "all")
    is_speech = source["modality"] == "speech"
    parts = [
        f"The model {source['model']}{revision}{weights} ran in {source['precision']} on {share}"
        f"{source['corpus_utterances']:,} utterances{', lower-cased' * source['lowercased']}, each on its "
        "own "
        "and without batch padding.",
        f"Its layers are taken at: {source['modules']}."
        if "modules" in source
        else "Layer 0 is the first block's input, and layer k the output of block k before any final norm.",
        f"Rows are {count} {level} of each utterance (seed {source['seed']})"
        + (f", pooled by {source['pool']}" if source["pool"] != "none" else "")
        + (", without silence" if is_speech and not source["keep_silence"] else "")
        + f", stored as {source['storage']}.",
        f"Alignment: {source['aligner']}." if is_speech or not source["aligner"].startswith("none") else "",
        *(
            f"{name.capitalize()}: {source[f'{name}_source']}."
            for name in json.loads(source.get("feature_sets", "{}"))
        ),
        f"Software: {source['software']}.",
    ]
    return " ".join(filter(None, parts))


def cautions(result: xr.Dataset) -> Iterator[str]:
    if "left_out" in result:
        for reason, count in (
            pd.Series(result["left_out"].values).value_counts().drop("", errors="ignore").items()
        ):
            yield f"{count:,} rows were left out: {reason}."
    if "by_classes" in result and (lacking := (result["by_classes"] < result["classes"]).any("level")).any():
        yield (
            f"Some values of {result.attrs['by']} lack classes of "
            f"{some(result['target'].values[lacking.values], 30)}, "
            "so their macro-F1 scores average over different classes."
        )
    columns, rows = result.attrs.get("columns", 0), result.attrs.get("training_rows", 0)
    if rows < 20 * columns:
        yield f"With only {rows:,} training rows for {columns:,} columns, wide feature sets are undervalued."
    for name, where in (("largest_units_share", "five units"), ("largest_rows_share", "1% of the rows")):
        if name in result and (uneven := result[name] > _UNEVEN_SHARE).any():
            layers = ", ".join(map(str, result["layer"].values[uneven.values].ravel()))
            yield f"In layer {layers}, {where} hold over half of the variance and so dominate the scores."
