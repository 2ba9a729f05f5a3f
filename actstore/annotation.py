"""Adding feature sets to the datasets of a store, without running a model."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from actstore.catalogue import Catalogue
from actstore.digest import digest
from actstore.errors import InputError, StoreError, UtteranceError
from actstore.features import FeatureSource, Variable, find_source
from actstore.jobs import BlockWriter, Job, count_rows, group_blocks, make_job
from actstore.store.array import BlockArray
from actstore.store.dataset import as_labels
from actstore.store.folder import Location
from actstore.store.group import Group, Manifest, Recipe, check_name, differences
from actstore.store.store import Store, writing
from actstore.work import run_with_progress

log = logging.getLogger("actstore")


def add_features(
    store: Location | Store,
    features: Sequence[str | FeatureSource],
    *,
    datasets: Sequence[str] | None = None,
    overwrite: bool = False,
    executor: Executor | None = None,
) -> Store:
    """Add feature sets to every extracted dataset, or to the named ones. See docs/features.md."""
    store = store if isinstance(store, Store) else Store(store)
    sources = available_sources(features)
    groups = [store.dataset_group(name) for name in datasets or store]
    extracted = [group for group in groups if "plan" in group.manifest().recipe]
    if not extracted or (datasets and extracted != groups):
        raise InputError(
            "Features are computed from a corpus, so they need a dataset made by `actstore extract`. "
            "For one made by `actstore.write`, add the variables before writing it."
        )
    with writing(store.folder.url):
        for source in sources:
            done: dict[str, Group] = {}  # by plan: models on the same rows share their features
            for group in extracted:
                plan = _rows_key(group.manifest())
                _add(store, group, source, done.get(plan), overwrite, executor)
                done[plan] = group
    return store


def available_sources(features: Sequence[str | FeatureSource]) -> list[FeatureSource]:
    """The sources for these names, or an error for one that is misspelt or not installed."""
    names = [features] if isinstance(features, str) else features
    sources = [find_source(feature) if isinstance(feature, str) else feature for feature in names]
    for source in sources:
        source.recipe()
    return sources


def _rows_key(manifest: Manifest) -> str:
    """Equal for datasets that have the same rows of the same corpus."""
    return digest(manifest.notes["corpus"], manifest.recipe["plan"])


def _add(
    store: Store,
    group: Group,
    source: FeatureSource,
    twin: Group | None,
    overwrite: bool,
    executor: Executor | None,
) -> None:
    manifest, variables = group.manifest(), source.variables()
    recipe = {**source.recipe(), "variables": list(variables)}
    _make_room(group, manifest, source.name, recipe, overwrite)
    fingerprint = digest(_rows_key(manifest), recipe)
    arrays = {name: _lay_out(group, name, variables[name], source.name, fingerprint) for name in variables}
    missing = {
        block: [0] for block in sorted({block for array in arrays.values() for block in array.missing()})
    }
    if missing and twin:
        for name, array in arrays.items():
            array.write_whole(twin.get(name))
    elif missing:
        labels = [name for name in manifest.coordinates if group.array(name).dims == ("row",)]
        rows = {name: group.get(name) for name in labels}
        utterances = Catalogue(store.group(manifest.notes["corpus"])).utterances()
        array = next(iter(arrays.values()))
        jobs = (make_job(array, blocks, rows, utterances) for blocks in group_blocks(array, missing, rows))
        title, total = f"{source.name.capitalize()} for {group.name}", count_rows(array, missing)
        run_with_progress(_Annotator(source, arrays), jobs, executor, title=title, total=total)
    elif source.name in manifest.features:
        log.info("%s: %s is up to date", group.name, source.name)
    for array in arrays.values():
        array.finish()
    if source.name not in manifest.features:
        manifest.features[source.name] = recipe
        manifest.variables += list(variables)
        manifest.coordinates += [_column_dim(name) for name in variables if variables[name].columns]
        group.save(manifest)


def _make_room(group: Group, manifest: Manifest, feature: str, recipe: Recipe, overwrite: bool) -> None:
    """Refuse to put a feature over something else, unless it is its own older self and may go."""
    stored = manifest.features.get(feature, {"variables": []})
    taken = {*manifest.coordinates, *manifest.variables} - set(stored["variables"])
    for name in taken.intersection(recipe["variables"]):
        raise InputError(f"{group.name} already has {name!r}. Give the variable of {feature} another name.")
    if feature not in manifest.features or stored == recipe:
        return
    if not overwrite:
        raise StoreError(
            f"The {feature} of {group.name} was made differently: {differences(stored, recipe)}. "
            "Replace it with --overwrite."
        )
    gone = {*stored["variables"], *map(_column_dim, stored["variables"])}
    del manifest.features[feature]
    manifest.variables = [name for name in manifest.variables if name not in gone]
    manifest.coordinates = [name for name in manifest.coordinates if name not in gone]
    group.save(manifest)
    for name in gone:
        (group.folder / name).remove()


def _column_dim(variable: str) -> str:
    return f"{variable}_column"


def _lay_out(group: Group, name: str, variable: Variable, feature: str, fingerprint: str) -> BlockArray:
    activations = group.array("activations")
    sizes = {"row": activations.rows}
    if variable.columns:
        dim = _column_dim(check_name("variable", name))
        sizes[dim] = len(variable.columns)
        group.put(dim, (dim,), as_labels(variable.columns))
    folder = group.folder / check_name("variable", name)
    dtype = np.dtype(object if variable.labels else np.float32)
    attrs = {"fingerprint": fingerprint, "feature_set": feature}
    return BlockArray(
        folder, tuple(sizes), tuple(sizes.values()), dtype, activations.block_rows, attrs
    ).ensure()


@dataclass(frozen=True)
class _Annotator:
    source: FeatureSource
    arrays: dict[str, BlockArray]

    def __call__(self, job: Job) -> int:
        writers = {name: BlockWriter(array, job, [0]) for name, array in self.arrays.items()}
        for utterance, rows in job.pieces:
            try:
                computed = self.source.compute(utterance, rows)
            except UtteranceError as error:
                raise InputError(f"Cannot compute {self.source.name} for {utterance.id}: {error}.") from None
            for name, array in self.arrays.items():
                values = as_labels(computed[name]) if array.dtype == object else np.asarray(computed[name])
                expected = (len(rows["position"]), *array.shape[1:])
                if values.shape != expected:
                    raise InputError(
                        f"The source of {self.source.name} gave {name} of shape {values.shape} for "
                        f"{utterance.id}; its rows need {expected}."
                    )
                writers[name].append(values[None])
        return job.rows
