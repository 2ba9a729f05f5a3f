"""Finding a study's mistakes in seconds, before any weights are fetched or any model runs."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from actstore.catalogue import Catalogue
from actstore.corpus.reading import Corpus
from actstore.errors import InputError, StoreError, unknown_name
from actstore.features.base import Context, Source
from actstore.labels import row_variable
from actstore.models import check_exists, is_checkpoint
from actstore.request import Request, Target
from actstore.sampling import ROW_LABELS
from actstore.store.folder import Location
from actstore.store.store import Store
from cluster.questions import Question, Retrieve
from cluster.study import Study
from probes.naming import feature_sets


def check_study(study: Study, corpus: Corpus | None, location: Location) -> list[str]:
    """Try every name in the study, cheapest first, and return the names of its datasets."""
    sources, requests = study.sources(), study.requests()
    if corpus is None:
        store, schemas = Store(location), {}
        for name, dataset in store.items():
            manifest = store.group(name).manifest()
            is_extracted = sources and "plan" in manifest.recipe
            catalogue = Catalogue(store.group(manifest.notes["corpus"])) if is_extracted else None
            sets = _feature_sets(sources, Context(catalogue.has, catalogue.__iter__)) if catalogue else {}
            schemas[name] = _with_features(one_row(dataset), sets)
    else:
        for request in requests:
            check_exists(request.model)
        sets = _feature_sets(sources, Context(corpus.has, corpus.__iter__))
        targets = [target for request in requests for target in _without_weights(request).targets()]
        labels = {*ROW_LABELS, *corpus.columns}
        schemas = {
            target.name: _with_features(_planned(target, labels, location), sets) for target in targets
        }

    for label, classes in study.labels.items():
        for name, schema in schemas.items():
            for used in {used for where in classes.values() for used in where}:
                row_variable(schema, used)
            schemas[name] = schema.assign_coords({label: ("row", [0.0])})
    plain = [
        request.dataset for request, entry in zip(requests, study.models, strict=True) if not entry.align
    ]
    for name in {entry.align.targets for entry in study.models if entry.align}.difference(plain):
        raise unknown_name("dataset to align to", name, plain)
    for name in {name for pair in study.compare for name in pair}.difference(schemas):
        raise unknown_name("dataset to compare", name, schemas)
    for label, question in study.questions().items():
        try:
            check_question(question, schemas)
        except InputError as error:
            raise InputError(f"In the study's `{label}`: {error}") from None
    return list(schemas)


def datasets_for(question: Question, names: list[str]) -> list[str]:
    """Those it names, or else all but the one that gives it targets or a counterpart."""
    for name in set(question.datasets or ()).difference(names):
        raise unknown_name("dataset", name, names)
    others = set(question.other_datasets())
    return question.datasets or [name for name in names if name not in others]


def check_question(question: Question, schemas: dict[str, xr.Dataset]) -> None:
    for name in datasets_for(question, list(schemas)):
        schema = question.with_layers(schemas[name])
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
        stored = one_row(Store(location)[target.name])
        schema = stored.drop_dims(["layer", "unit"])
        layers = list(dict.fromkeys([*layers, *stored["layer"].values]))
    return schema.assign(
        activations=xr.DataArray(
            np.zeros((len(layers), 1, 1)), {"layer": list(layers)}, ("layer", "row", "unit")
        )
    )


def one_row(dataset: xr.Dataset) -> xr.Dataset:
    """The same names with none of the stored data, which may be awaiting repair."""
    one = dataset.isel(row=[0])
    blank = {
        name: each.variable.copy(data=np.zeros(each.shape))
        for name, each in {**one.coords, **one}.items()
        if name not in one.indexes
    }
    return one.assign(blank)


def _feature_sets(sources: list[Source], context: Context) -> dict[str, list[str]]:
    """Each set's variables, or an error for a source that is not installed or does not suit the corpus."""
    bound = [source.bind(context) for source in sources]
    return {source.name: list(source.variables()) for source in bound if source.recipe()}


def _with_features(schema: xr.Dataset, added: dict[str, list[str]]) -> xr.Dataset:
    sets = json.loads(schema.attrs.get("feature_sets", "{}")) | added
    variables = {name: ("row", [0.0]) for names in added.values() for name in names}
    return schema.assign(variables).assign_attrs(feature_sets=json.dumps(sets))
