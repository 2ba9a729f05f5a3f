"""From the names that users give to the layers and variables of a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from actstore.digest import random_keys
from actstore.errors import InputError, some, unknown_name
from actstore.store.dataset import activations_of
from probes.variables import Labels, Numbers, Variable, read_labels, read_variable

Names = str | Sequence[str]
FeatureNames = Names | Mapping[str, Names]

SHUFFLED, LAYER = "shuffled:", "layer:"


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def layers_of(dataset: xr.Dataset) -> tuple[np.ndarray, list[Numbers]]:
    """The layer coordinate, and each layer's activations."""
    activations = activations_of(dataset)
    labels = np.atleast_1d(
        activations["layer"].values if "layer" in {*activations.coords, *activations.dims} else 0
    )
    layers = []
    for index, label in enumerate(labels):
        one = activations.variable.isel(layer=index, missing_dims="ignore")
        layer = read_variable(f"{LAYER}{label}", xr.DataArray(one, {"unit": activations["unit"].values}))
        assert isinstance(layer, Numbers)
        layers.append(layer)
    return labels, layers


def row_label(dataset: xr.Dataset, name: str) -> Labels:
    if name not in dataset.variables:
        raise unknown_name(
            "row label", name, (key for key in dataset.variables if dataset[key].dims == ("row",))
        )
    return read_labels(name, dataset[name])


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


def _variables(dataset: xr.Dataset, name: Any, seed: int) -> Sequence[Variable]:
    if not isinstance(dataset, xr.Dataset):
        raise InputError("A probe takes an xarray.Dataset, such as actstore.open(STORE)[NAME].")
    if not isinstance(name, str):
        raise InputError(f"Feature sets are named by strings, not by {name!r}.")
    groups: dict[str, list[str]] = {}
    for key, variable in dataset.variables.items():
        if "row" in variable.dims and key not in ("row", "activations"):
            groups.setdefault(variable.attrs.get("feature_set", key), []).append(str(key))
    if name in groups:
        return [read_variable(member, dataset[member]) for member in groups[name]]
    if any(name in members for members in groups.values()):
        return [read_variable(name, dataset[name])]
    if name.startswith(SHUFFLED):
        return _shuffled(_variables(dataset, name.removeprefix(SHUFFLED), seed), seed)
    if name.startswith(LAYER):
        layers = {layer.name: layer for layer in layers_of(dataset)[1]}
        if name not in layers:
            raise unknown_name("layer", name, layers)
        return [layers[name]]
    raise unknown_name("feature", name, groups)


def _shuffled(variables: Sequence[Variable], seed: int) -> list[Variable]:
    """A null of the same width: the set's rows change places together, and missing rows stay missing."""
    missing = np.logical_or.reduce([variable.missing() for variable in variables])
    rows, present = np.arange(len(missing)), np.flatnonzero(~missing)
    rows[present] = present[np.argsort(random_keys(len(present), "shuffle", seed))]
    return [variable.taken(SHUFFLED + variable.name, rows) for variable in variables]
