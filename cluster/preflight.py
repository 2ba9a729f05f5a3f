"""Finding a study's mistakes in seconds, before any weights are fetched or any model runs."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from actstore.annotation import available_sources
from actstore.corpus import find_format
from actstore.errors import InputError, StoreError, unknown_name
from actstore.features import FeatureSource
from actstore.models import check_exists, is_checkpoint
from actstore.plan import ROW_LABELS
from actstore.request import Request, Target
from actstore.store.folder import Location
from actstore.store.store import Store
from cluster.questions import Question, Retrieve
from cluster.study import Study
from probes.naming import feature_sets


def check_study(study: Study, location: Location) -> list[str]:
    """Try every name in the study, cheapest first, and return the names of its datasets."""
    sources, requests = study.sources(), study.requests()
    if study.corpus:
        utterances = find_format(study.corpus).read(Path(study.corpus))
        labels = {*ROW_LABELS, *(column for each in utterances for column in each.columns)}
        for request in requests:
            check_exists(request.model)
        targets = [target for request in requests for target in _without_weights(request).targets()]
        schemas = {target.name: _planned(target, labels, location) for target in targets}
    else:
        schemas = {name: _one_row(dataset) for name, dataset in Store(location).items()}
    available_sources(sources)
    schemas = {name: _with_features(schema, sources) for name, schema in schemas.items()}

    for name in {name for pair in study.compare for name in pair}.difference(schemas):
        raise unknown_name("dataset to compare", name, schemas)
    for label, question in study.questions().items():
        try:
            _check_question(question, schemas)
        except InputError as error:
            raise InputError(f"In the study's `{label}`: {error}") from None
    return list(schemas)


def datasets_for(question: Question, names: list[str]) -> list[str]:
    """Those it names, or else all but the one that gives it targets or a counterpart."""
    for name in set(question.datasets or ()).difference(names):
        raise unknown_name("dataset", name, names)
    others = set(question.other_datasets())
    return question.datasets or [name for name in names if name not in others]


def _check_question(question: Question, schemas: dict[str, xr.Dataset]) -> None:
    for name in datasets_for(question, list(schemas)):
        schema = question.select(schemas[name])
        question.check(schema)
        for other in set(question.other_datasets()).difference(schemas):
            if not isinstance(question, Retrieve) or other not in schema.variables:
                raise unknown_name("dataset", other, schemas)
            feature_sets(schema, other, 0)


def _without_weights(request: Request) -> Request:
    """The same datasets and layers, with no wait for a download."""
    return (
        replace(request, name=request.dataset, random_weights=0) if is_checkpoint(request.model) else request
    )


def _planned(target: Target, labels: set[str], location: Location) -> xr.Dataset:
    """A one-row stand-in for the dataset that a target will give."""
    layers = [target.model.layers[layer] for layer in target.layers]
    schema = xr.Dataset(coords={name: ("row", [0.0]) for name in labels})
    with suppress(InputError, StoreError):  # features and layers that an earlier run left count too
        stored = _one_row(Store(location)[target.name])
        schema = stored.drop_dims(["layer", "unit"])
        layers = list(dict.fromkeys([*layers, *stored["layer"].values]))
    return schema.assign(
        activations=xr.DataArray(
            np.zeros((len(layers), 1, 1)), {"layer": list(layers)}, ("layer", "row", "unit")
        )
    )


def _one_row(dataset: xr.Dataset) -> xr.Dataset:
    """The same names with none of the stored data, which may be awaiting repair."""
    one = dataset.isel(row=[0])
    blank = {
        name: each.variable.copy(data=np.zeros(each.shape))
        for name, each in {**one.coords, **one}.items()
        if name not in one.indexes
    }
    return one.assign(blank)


def _with_features(schema: xr.Dataset, sources: list[FeatureSource]) -> xr.Dataset:
    sets = json.loads(schema.attrs.get("feature_sets", "{}")) | {
        each.name: list(each.variables()) for each in sources
    }
    variables = {name: ("row", [0.0]) for source in sources for name in sets[source.name]}
    return schema.assign(variables).assign_attrs(feature_sets=json.dumps(sets))
