"""From the names that users give to the layers and variables of a dataset."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from actstore.digest import random_keys
from actstore.errors import InputError, some, unknown_name
from actstore.store.dataset import as_labels, layer_variables
from probes.forms import FORMS, refuse_decimal_labels
from probes.variables import Numbers, Variable, read_variable

Names = str | Sequence[str]
FeatureNames = Names | Mapping[str, Names]

SHUFFLED, LAYER = "shuffled:", "layer:"


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def layers_of(dataset: xr.Dataset) -> tuple[np.ndarray, list[Numbers]]:
    """The layer coordinate, and each layer's activations."""
    variables, layers = layer_variables(dataset), []
    for label, variable in variables.items():
        layer = read_variable(f"{LAYER}{label}", xr.DataArray(variable, {"unit": dataset["unit"].values}))
        assert isinstance(layer, Numbers)
        layers.append(layer)
    return pd.Index(list(variables)).to_numpy(), layers


def row_names(dataset: xr.Dataset) -> np.ndarray:
    """The row index, with the tuples of a multi-index as text."""
    names = dataset["row"].values
    return as_labels(names) if names.dtype == object else names


def feature_sets(dataset: xr.Dataset, features: FeatureNames, seed: int) -> dict[str, list[Variable]]:
    """The variables of each named set. A mapping makes sets of its own."""
    if not isinstance(features, Mapping):
        names = listed(features)
        if len(set(names)) < len(names):
            raise InputError(f"A name is given twice in: {some(names, 30)}.")
        features = {name: name for name in names}
    if not features:
        raise InputError("Name at least one feature set.")
    return {
        name: [variable for member in listed(members) for variable in _variables(dataset, member, seed)]
        for name, members in features.items()
    }


def default_features(dataset: xr.Dataset) -> list[str]:
    """The sets that were added to a dataset, or else those that its variables make."""
    if added := json.loads(dataset.attrs.get("feature_sets", "{}")):
        return list(added)
    own = (each.attrs.get("feature_set", name) for name, each in dataset.items() if "row" in each.dims)
    return [
        name for name in map(str, dict.fromkeys(own)) if name != "activations" and not name.startswith(LAYER)
    ]


def _variables(dataset: xr.Dataset, name: Any, seed: int, *, is_plain: bool = True) -> Sequence[Variable]:
    if not isinstance(dataset, xr.Dataset):
        raise InputError("A probe takes an xarray.Dataset, such as actstore.open(STORE)[NAME].")
    if not isinstance(name, str):
        raise InputError(f"Feature sets are named by strings, not by {name!r}.")
    known = _known_sets(dataset)
    if name in known:
        found = [read_variable(member, dataset[member]) for member in known[name]]
        return list(map(refuse_decimal_labels, found)) if is_plain else found
    form, _, inner = name.partition(":")
    if form in FORMS and inner:
        return [FORMS[form](each) for each in _variables(dataset, inner, seed, is_plain=False)]
    if name.startswith(SHUFFLED):
        return _shuffled(_variables(dataset, name.removeprefix(SHUFFLED), seed), seed)
    if name.startswith(LAYER):
        layers = {layer.name: layer for layer in layers_of(dataset)[1]}
        if name not in layers:
            raise unknown_name("layer", name, layers)
        return [layers[name]]
    raise unknown_name("feature", name, known)


def _known_sets(dataset: xr.Dataset) -> dict[str, list[str]]:
    """Each name's variables. A set that is listed by name outranks a variable, which outranks a mark.

    Arithmetic copies the mark `feature_set`, so on its own it would draw derived variables into a set.
    """
    names = [
        str(key)
        for key, each in dataset.variables.items()
        if "row" in each.dims and key not in ("row", "activations")
    ]
    marked: dict[str, list[str]] = {}
    for name in names:
        marked.setdefault(dataset.variables[name].attrs.get("feature_set", name), []).append(name)
    listed_sets = json.loads(dataset.attrs.get("feature_sets", "{}"))
    present = {key: [name for name in members if name in names] for key, members in listed_sets.items()}
    return (
        marked
        | {name: [name] for name in names}
        | {key: members for key, members in present.items() if members}
    )


def _shuffled(variables: Sequence[Variable], seed: int) -> list[Variable]:
    """A null of the same width: the set's rows change places together, and missing rows stay missing."""
    missing = np.logical_or.reduce([variable.missing() for variable in variables])
    rows, present = np.arange(len(missing)), np.flatnonzero(~missing)
    rows[present] = present[np.argsort(random_keys(len(present), "shuffle", seed))]
    return [variable.taken(SHUFFLED + variable.name, rows) for variable in variables]
