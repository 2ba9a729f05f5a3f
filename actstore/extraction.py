"""From a corpus and models to datasets of activations. A rerun does only what is missing."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from pathlib import PurePath
from typing import Any, Literal

import numpy as np

from actstore.catalogue import Catalogue, add_corpus, corpus_recipe
from actstore.corpus import find_format, read_corpus
from actstore.errors import InputError, StoreError, some
from actstore.estimate import Size, announce, rough_alignment
from actstore.jobs import count_rows, group_blocks, make_job
from actstore.models import check_exists
from actstore.models.base import Network
from actstore.plan import Plan, Sampling, plan_rows
from actstore.request import Request, Target
from actstore.store.array import BlockArray, block_rows_for
from actstore.store.dataset import ACTIVATION_DIMS, as_labels
from actstore.store.folder import Folder, Location
from actstore.store.group import Group, Manifest, Recipe, differences
from actstore.store.store import Store, check_writable, writing
from actstore.work import Cluster, Needs, run_with_progress, thread_map

log = logging.getLogger("actstore")

Models = str | PurePath | Network | Sequence[str | PurePath | Network]


def extract(
    corpus: Location,
    store: Location,
    models: Models,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    **options: Any,
) -> Store:
    """Run each model over the corpus and store rows of its layers. `options` are those of `prepare`."""
    return prepare(corpus, store, models, **options).run(executor, workers)


def prepare(
    corpus: Location,
    store: Location,
    models: Models,
    *,
    name: str | None = None,
    layers: Sequence[int] | None = None,
    modules: Sequence[str] = (),
    level: str = "frame",
    pool: str = "mean",
    per_utterance: int | Literal["all"] | None = None,
    keep_silence: bool = False,
    seed: int = 0,
    random_weights: int | None = None,
    storage: str = "float32",
    precision: str = "float32",
    lowercase: bool = True,
    overwrite: bool = False,
) -> "Extraction":
    """Check an extraction and fetch its models, ready to `estimate` or `run`. See docs/extraction.md."""
    sampling = Sampling(
        level=level, pool=pool, per_utterance=per_utterance, keep_silence=keep_silence, seed=seed
    )
    request = partial(
        Request,
        name=name,
        layers=layers,
        modules=modules,
        random_weights=random_weights,
        storage=storage,
        precision=precision,
        sampling=sampling,
    )
    listed = [models] if isinstance(models, str | PurePath) or not isinstance(models, Sequence) else models
    for model in listed:
        if not isinstance(model, str | PurePath | Network):
            raise InputError(
                f"A model is a hub id, a folder or an actstore.Module(...), not a {type(model).__name__}."
            )
    requests = [request(model=model if isinstance(model, Network) else str(model)) for model in listed]
    return Extraction(corpus, store, requests, lowercase=lowercase, overwrite=overwrite)


class Extraction:
    """Making one checks every name and path, and writes nothing."""

    def __init__(
        self,
        corpus: Location,
        store: Location,
        requests: Sequence[Request],
        *,
        lowercase: bool = True,
        overwrite: bool = False,
    ) -> None:
        if not requests:
            raise InputError("Name at least one model.")
        find_format(corpus)
        check_writable(store)
        for request in requests:  # every name is tried before any weights are fetched
            check_exists(request.model)
        self.targets = [target for request in requests for target in request.targets()]
        if repeated := [
            name for name, count in Counter(each.name for each in self.targets).items() if count > 1
        ]:
            raise InputError(f"Two models would be stored as {some(repeated)}. Give each its own name.")
        self._folder, self._overwrite = Folder.at(store), overwrite
        self._corpus = read_corpus(corpus, lowercase=lowercase)
        self._corpus_recipe = corpus_recipe(self._corpus)
        for target in self.targets:
            self._stored(Group(self._folder / target.name), target.recipe | self._corpus_recipe)

    def estimate(self) -> dict[str, Size]:
        """Each dataset's rough size, with nothing aligned, run or written."""
        utterances = self._corpus.utterances
        alignments = thread_map(rough_alignment, utterances)
        rows = [
            len(plan_rows(each.model, utterances, alignments, each.request.sampling)) for each in self.targets
        ]
        return announce(self._folder, self.targets, rows, about=True)

    def run(self, executor: Executor | None = None, workers: int | None = None) -> Store:
        with writing(self._folder.url) as store:
            catalogue = add_corpus(store, self._corpus, executor)
            plans = [
                plan_rows(
                    target.model, self._corpus.utterances, catalogue.alignments(), target.request.sampling
                )
                for target in self.targets
            ]
            announce(self._folder, self.targets, [len(plan) for plan in plans])
            for target, plan in zip(self.targets, plans, strict=True):
                array = self._lay_out(store.group(target.name), target, plan, catalogue)
                self._fill(array, target, plan, executor, workers)
                for utterance, reason in (plan.skipped | array.record().skipped).items():
                    log.warning("%s: skipped %s: %s", target.name, utterance, reason)
        return store

    def _stored(self, group: Group, recipe: Recipe) -> Manifest | None:
        """The manifest of a dataset that can be carried on. One that was made differently is refused."""
        if not group.exists():
            return None
        manifest = group.manifest()
        stored = {key: value for key, value in manifest.recipe.items() if key in recipe}
        if stored == recipe:
            return manifest
        if self._overwrite:
            return None
        change = differences(stored, recipe) if stored else "it was written from another source"
        raise StoreError(
            f"{group.folder} was made differently: {change}. Use another name or store, "
            "or replace it with --overwrite."
        )

    def _lay_out(self, group: Group, target: Target, plan: Plan, catalogue: Catalogue) -> BlockArray:
        """Write the manifest and the row labels, and give the array that the workers fill."""
        model, network = target.model, target.model.network
        recipe = target.recipe | self._corpus_recipe | {"plan": plan.digest}
        shape = (len(model.layers), len(plan), model.width)
        coordinates = {name: ("row", values) for name, values in plan.labels.items()}
        coordinates |= {dim: (dim, np.arange(size)) for dim, size in zip(ACTIVATION_DIMS, shape, strict=True)}
        if model.taps:
            coordinates["layer"] = ("layer", as_labels(model.layers))
        manifest = self._stored(group, recipe)
        if manifest is None:
            group.folder.remove()
            notes = {"model": network.id, **network.notes, "corpus": catalogue.group.name}
            notes |= {} if model.taps else {"depth": network.depth}
            manifest = Manifest(recipe, notes, list(coordinates), ["activations"], skipped=plan.skipped)
            group.save(manifest)
        for name, (dim, values) in coordinates.items():
            group.put(name, (dim,), values)
        folder, attrs = group.folder / "activations", {"fingerprint": manifest.fingerprint}
        return BlockArray(
            folder, ACTIVATION_DIMS, shape, target.dtype, block_rows_for(len(plan)), attrs
        ).ensure()

    def _fill(
        self, array: BlockArray, target: Target, plan: Plan, executor: Executor | None, workers: int | None
    ) -> None:
        if missing := array.missing(sorted({*target.layers, *array.finished_layers()})):
            from actstore.recording import record, release_model

            utterances = {utterance.id: utterance for utterance in self._corpus.utterances}
            runs = group_blocks(array, missing, plan.rows)
            jobs = (make_job(array, blocks, plan.rows, utterances) for blocks in runs)
            work = partial(record, target.model, target.request.precision, array)
            needs = Needs(
                jobs=len(runs), memory=2 * target.model.network.weight_bytes + 2**30, copies=workers
            )
            try:
                with (
                    executor.workers(needs)
                    if isinstance(executor, Cluster)
                    else nullcontext(executor) as pool
                ):
                    run_with_progress(
                        work, jobs, pool, title=f"Rows of {target.name}", total=count_rows(array, missing)
                    )
            finally:
                release_model()
        else:
            log.info("%s: activations are up to date", target.name)
        array.finish()
