"""Adding feature sets to the datasets of a store, without running a model."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from actstore.catalogue import Catalogue, PieceReader
from actstore.digest import digest
from actstore.errors import InputError, StoreError
from actstore.features import Feature, as_source
from actstore.features.base import Context, Lookup, Source
from actstore.features.filling import Computing, look_up
from actstore.jobs import group_blocks, run_jobs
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
        self._labels, self._reader = labels, partial(PieceReader, catalogue.group, group)
        self._context = Context(
            catalogue.has,
            catalogue.__iter__,
            lambda name: labels[name].counts,
            lambda: self._reader(tuple(labels))(slice(256))[0],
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
        group, recipe = self.group, _recipe(source)
        self._check_names(source)  # again, for the sets that were added since
        if group.manifest().features.get(source.name, recipe) != recipe:
            group.remove_feature(source.name)
        fingerprint = digest(self.rows_key, recipe)
        arrays = self._lay_out(source, fingerprint)
        blocks = sorted(
            {
                block
                for array in arrays.values()
                for block in (range(array.blocks) if source.is_volatile else array.missing())
            }
        )
        if not blocks:
            if source.name in group.manifest().features:
                log.info("%s: %s is up to date", group.name, source.name)
        elif twin:
            for name, array in arrays.items():
                array.write_whole(twin.column(name), twin.array(name).record().skipped)
        elif isinstance(source, Lookup):
            look_up(source, self._labels[source.label], arrays, blocks)
        else:
            self._compute(source, arrays, blocks, None if source.runs_here else executor)
        skipped = {
            name: reason for array in arrays.values() for name, reason in array.finish([0]).skipped.items()
        }
        for utterance, reason in skipped.items():
            log.warning("%s: no %s for %s: %s", group.name, source.name, utterance, reason)
        self._list(group.manifest(), source, recipe)

    def _compute(
        self, source: Source, arrays: dict[str, BlockArray], blocks: list[int], executor: Executor | None
    ) -> None:
        array, starts = next(iter(arrays.values())), self._labels["utterance"].run_starts()
        run_jobs(
            Computing(source, source.recipe(), arrays),
            array,
            group_blocks(array, {block: [0] for block in blocks}, starts, shared=executor is not None),
            self._reader(source.reads or tuple(self._labels)),
            executor,
            title=f"{source.name.capitalize()} for {self.group.name}",
            memory=source.memory,
        )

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

    def _lay_out(self, source: Source, fingerprint: str) -> dict[str, BlockArray]:
        rows, arrays = self.group.array("activations").rows, {}
        block_rows = self._block_rows(source, fingerprint)
        for name, variable in source.variables().items():
            sizes = {"row": rows}
            if variable.columns:
                sizes[column_dim(name)] = len(variable.columns)
                self.group.put(column_dim(name), (column_dim(name),), as_labels(variable.columns))
            dtype = np.dtype(object if variable.labels else np.float32)
            attrs = {"fingerprint": fingerprint, "feature_set": source.name}
            arrays[name] = BlockArray(
                self.group.folder / name, tuple(sizes), tuple(sizes.values()), dtype, block_rows, attrs
            ).ensure()
        return arrays

    def _block_rows(self, source: Source, fingerprint: str) -> int:
        """The same for all of a source's arrays. What is stored already keeps its blocks."""
        for name in source.variables():
            with suppress(StoreError):
                if (stored := self.group.array(name)).attrs.get("fingerprint") == fingerprint:
                    return stored.block_rows
        activations = self.group.array("activations")
        return min(activations.rows, max(activations.block_rows, source.least_block_rows))


def _recipe(source: Source) -> Recipe:
    return {**source.recipe(), "variables": list(source.variables())}
