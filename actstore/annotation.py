"""Adding feature sets to the datasets of a store, without running a model."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from actstore.catalogue import Catalogue
from actstore.digest import digest
from actstore.errors import ActstoreError, InputError, StoreError, UtteranceError
from actstore.features import Feature, as_source
from actstore.features.base import Context, Source, Variable
from actstore.jobs import FATAL, BlockWriter, Job, group_blocks, read_pieces, run_jobs
from actstore.sharing import shared
from actstore.store.array import BlockArray
from actstore.store.dataset import as_labels
from actstore.store.folder import Location
from actstore.store.group import Group, Manifest, Recipe, check_name, column_dim, differences
from actstore.store.store import Store, writing

log = logging.getLogger("actstore")


def add_features(
    store: Location | Store,
    features: Sequence[Feature] | Feature,
    *,
    datasets: Sequence[str] | None = None,
    overwrite: bool = False,
    executor: Executor | None = None,
) -> Store:
    """Add feature sets to every extracted dataset, or to the named ones. See docs/features.md."""
    store = store if isinstance(store, Store) else Store(store)
    listed: Any = features if isinstance(features, list | tuple) else [features]
    sources = list(map(as_source, listed))
    groups = [
        store.dataset_group(name)
        for name in ([datasets] if isinstance(datasets, str) else datasets) or store.names()
    ]
    extracted = [group for group in groups if "plan" in group.manifest().recipe]
    if not extracted or (datasets and extracted != groups):
        raise InputError(
            "Features are computed from a corpus, so they need a dataset made by `actstore extract`. "
            "For one made by `actstore.write`, add the variables before writing it."
        )
    with writing(store.folder.url), shared(store.folder, (), executor):
        annotate(store, extracted, sources, overwrite, executor)
    return store


def annotate(
    store: Store,
    groups: Sequence[Group],
    sources: Sequence[Source],
    overwrite: bool,
    executor: Executor | None,
) -> None:
    """For a caller that holds the store's lock. Every source is checked before any is computed."""
    datasets = [_Dataset(store, group) for group in groups]
    bound = [[dataset.bind(source, overwrite) for dataset in datasets] for source in sources]
    names = [versions[0].name for versions in bound]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"Two feature sets are named {twice.pop()!r}. Give one another `name`.")
    for versions in bound:
        done: dict[str, Group] = {}  # models on the same rows share their features
        for dataset, source in zip(datasets, versions, strict=True):
            dataset.add(source, done.get(dataset.rows_key), executor)
            done[dataset.rows_key] = dataset.group


class _Dataset:
    def __init__(self, store: Store, group: Group) -> None:
        manifest = group.manifest()
        self.group, self.rows_key = group, digest(manifest.notes["corpus"], manifest.recipe["plan"])
        catalogue = Catalogue(store.group(manifest.notes["corpus"]))
        labels = {name: group.column(name) for name in manifest.labels if name not in ("layer", "unit")}
        self._labels, self._read = labels, partial(read_pieces, labels=labels, find=catalogue.find)
        self._context = Context(
            catalogue.has,
            catalogue.__iter__,
            lambda name: labels[name].counts(),
            lambda: self._read(slice(256))[0],
        )

    def bind(self, source: Source, overwrite: bool) -> Source:
        """Refuse to put a feature over something else, unless it is its own older self and may go."""
        source = source.bind(self._context)
        recipe, stored = _recipe(source), self.group.manifest().features.get(source.name)
        self._check_names(source)
        if stored and stored != recipe and not overwrite:
            raise StoreError(
                f"The {source.name} of {self.group.name} was made differently: "
                f"{differences(stored, recipe)}. "
                "Replace it with --overwrite, or give the new one another name."
            )
        return source

    def add(self, source: Source, twin: Group | None, executor: Executor | None) -> None:
        group, variables, recipe = self.group, source.variables(), _recipe(source)
        self._check_names(source)  # again, for the sets that were added since
        if group.manifest().features.get(source.name, recipe) != recipe:
            group.remove_feature(source.name)
        fingerprint = digest(self.rows_key, recipe)
        arrays = {name: self._lay_out(name, variables[name], source.name, fingerprint) for name in variables}
        blocks = {
            block
            for array in arrays.values()
            for block in (range(array.blocks) if source.is_volatile else array.missing())
        }
        if blocks and twin:
            for name, array in arrays.items():
                array.write_whole(twin.column(name), twin.array(name).record().skipped)
        elif blocks:
            array = next(iter(arrays.values()))
            run_jobs(
                _Annotating(source, source.recipe(), arrays),
                array,
                group_blocks(
                    array, {block: [0] for block in sorted(blocks)}, self._labels["utterance"].run_starts()
                ),
                self._read,
                None if source.runs_here else executor,
                title=f"{source.name.capitalize()} for {group.name}",
                memory=source.memory,
            )
        elif source.name in group.manifest().features:
            log.info("%s: %s is up to date", group.name, source.name)
        skipped = {
            name: reason for array in arrays.values() for name, reason in array.finish([0]).skipped.items()
        }
        for utterance, reason in skipped.items():
            log.warning("%s: no %s for %s: %s", group.name, source.name, utterance, reason)
        self._list(group.manifest(), source, recipe)

    def _check_names(self, source: Source) -> None:
        """Names that differ only in case would be one folder on some disks."""
        manifest = self.group.manifest()
        own = manifest.features.get(source.name, {}).get("variables", [])
        taken = {name.lower() for name in manifest.coordinates + manifest.variables if name not in own}
        for name in source.variables():
            if check_name("variable", name).lower() in taken:
                raise InputError(
                    f"{self.group.name} already has {name!r}. Give the variable of {source.name} "
                    "another name."
                )

    def _list(self, manifest: Manifest, source: Source, recipe: Recipe) -> None:
        """Only now do readers see the feature."""
        if source.name not in manifest.features:
            variables = source.variables()
            manifest.features[source.name] = recipe
            manifest.variables += list(variables)
            manifest.coordinates += [column_dim(name) for name in variables if variables[name].columns]
            if gaps := source.gaps():
                log.warning("%s: %s: %s", self.group.name, source.name, gaps)
                manifest.notes[f"{source.name}_gaps"] = gaps
            self.group.save(manifest)

    def _lay_out(self, name: str, variable: Variable, feature: str, fingerprint: str) -> BlockArray:
        activations = self.group.array("activations")
        sizes = {"row": activations.rows}
        if variable.columns:
            sizes[column_dim(name)] = len(variable.columns)
            self.group.put(column_dim(name), (column_dim(name),), as_labels(variable.columns))
        dtype = np.dtype(object if variable.labels else np.float32)
        attrs = {"fingerprint": fingerprint, "feature_set": feature}
        shape = tuple(sizes.values())
        return BlockArray(
            self.group.folder / name, tuple(sizes), shape, dtype, activations.block_rows, attrs
        ).ensure()


def _recipe(source: Source) -> Recipe:
    return {**source.recipe(), "variables": list(source.variables())}


@dataclass(frozen=True)
class _Annotating:
    source: Source
    recipe: Recipe
    arrays: dict[str, BlockArray]

    def __call__(self, job: Job) -> None:
        source = self.source
        if (here := source.recipe()) != self.recipe:
            raise ActstoreError(
                f"A worker's {source.name} differs: {differences(self.recipe, here)}. Install the same "
                "on every node."
            )
        writers = {name: BlockWriter(array, job) for name, array in self.arrays.items()}
        results = iter(source.compute_all([piece for piece in job.pieces if piece[0].id not in job.fatal]))
        for utterance, rows in job.pieces:
            count, computed = (
                len(rows["position"]),
                UtteranceError(FATAL) if utterance.id in job.fatal else next(results),
            )
            for name, array in self.arrays.items():
                if isinstance(computed, UtteranceError):
                    writers[name].skip(count, utterance.id, str(computed))
                    continue
                values = as_labels(computed[name]) if array.dtype == object else np.asarray(computed[name])
                if values.shape != (expected := (count, *array.shape[1:])):
                    raise InputError(
                        f"The source of {source.name} gave {name} of shape {values.shape} for "
                        f"{utterance.id}; its rows need {expected}."
                    )
                writers[name].append(values[None])
