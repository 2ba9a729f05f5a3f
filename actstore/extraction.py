"""From a corpus and models to datasets of activations. A rerun does only what is missing."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

import numpy as np

from actstore.catalogue import Catalogue, add_corpus, corpus_recipe
from actstore.corpus import Corpus, find_format, read_corpus
from actstore.errors import InputError, StoreError, some
from actstore.jobs import count_rows, group_blocks, make_job
from actstore.models import find_family, find_model
from actstore.models.base import Model
from actstore.plan import Plan, Sampling, plan_rows
from actstore.recording import Recorder, release_model
from actstore.store.array import BlockArray, block_rows_for
from actstore.store.dataset import ACTIVATION_DIMS
from actstore.store.folder import Location
from actstore.store.group import Group, Manifest, Recipe, check_name, differences
from actstore.store.store import Store, check_writable, writing
from actstore.work import Cluster, Needs, run_with_progress

log = logging.getLogger("actstore")


@dataclass(frozen=True)
class Request:
    """One dataset to make."""

    model: str
    name: str | None = None
    layers: Sequence[int] | None = None
    sampling: Sampling = field(default_factory=Sampling)

    @property
    def dataset(self) -> str:
        return check_name("dataset", self.name or PurePath(self.model).name)


def extract(
    corpus: Location,
    store: Location,
    models: str | Sequence[str],
    *,
    name: str | None = None,
    layers: Sequence[int] | None = None,
    per_utterance: int | Literal["all"] | None = None,
    keep_silence: bool = False,
    seed: int = 0,
    lowercase: bool = True,
    overwrite: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
) -> Store:
    """Run each model over the corpus and store sampled rows of its layers. See docs/extraction.md."""
    sampling = Sampling(per_utterance=per_utterance, keep_silence=keep_silence, seed=seed)
    ids = [models] if isinstance(models, str | PurePath) else models
    requests = [Request(str(model), name, layers, sampling) for model in ids]
    return Extraction(corpus, store, requests, lowercase=lowercase, overwrite=overwrite).run(
        executor, workers
    )


class Extraction:
    """Making one checks every name and path and writes nothing; `run` does the work."""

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
        repeated = [name for name, count in Counter(each.dataset for each in requests).items() if count > 1]
        if repeated:
            raise InputError(f"Two models would be stored as {some(repeated)}. Give each its own name.")
        find_format(corpus)
        check_writable(store)
        for request in requests:  # every name is tried before any weights are fetched
            find_family(request.model)
        self._location, self._overwrite = store, overwrite
        self._requests = [(request, find_model(request.model)) for request in requests]
        for request, model in self._requests:
            _layers(request, model)
        self._corpus = read_corpus(corpus, lowercase=lowercase)

    def run(self, executor: Executor | None = None, workers: int | None = None) -> Store:
        with writing(self._location) as store:
            for request, model in self._requests:
                self._stored(store.group(request.dataset), _recipe(request, model, self._corpus))
            catalogue = add_corpus(store, self._corpus, executor)
            for request, model in self._requests:
                plan = plan_rows(model, self._corpus.utterances, catalogue.alignments(), request.sampling)
                group = store.group(request.dataset)
                array = self._lay_out(group, request, model, plan, catalogue)
                layers = sorted({*_layers(request, model), *array.finished_layers()})
                self._record(Recorder(model, array), layers, plan, executor, workers)
                for utterance, reason in (plan.skipped | array.record().skipped).items():
                    log.warning("%s: skipped %s: %s", group.name, utterance, reason)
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

    def _lay_out(
        self, group: Group, request: Request, model: Model, plan: Plan, catalogue: Catalogue
    ) -> BlockArray:
        """Write the manifest and the row labels, and give the array that the workers fill."""
        recipe = _recipe(request, model, self._corpus) | {"plan": plan.digest}
        shape = (model.depth + 1, len(plan), model.width)
        coordinates = {name: ("row", values) for name, values in plan.rows.items()}
        coordinates |= {dim: (dim, np.arange(size)) for dim, size in zip(ACTIVATION_DIMS, shape, strict=True)}
        manifest = self._stored(group, recipe)
        if manifest is None:
            group.folder.remove()
            notes = {"model": model.id, **model.notes, "depth": model.depth, "corpus": catalogue.group.name}
            manifest = Manifest(recipe, notes, list(coordinates), ["activations"], skipped=plan.skipped)
            group.save(manifest)
        for name, (dim, values) in coordinates.items():
            group.put(name, (dim,), values)
        attrs = {"fingerprint": manifest.fingerprint}
        folder, dtype = group.folder / "activations", np.dtype(np.float32)
        return BlockArray(folder, ACTIVATION_DIMS, shape, dtype, block_rows_for(len(plan)), attrs).ensure()

    def _record(
        self,
        recorder: Recorder,
        layers: list[int],
        plan: Plan,
        executor: Executor | None,
        workers: int | None,
    ) -> None:
        array, model = recorder.array, recorder.model
        if missing := array.missing(layers):
            utterances = {utterance.id: utterance for utterance in self._corpus.utterances}
            runs = group_blocks(array, missing, plan.rows)
            jobs = (make_job(array, blocks, plan.rows, utterances) for blocks in runs)
            needs = Needs(jobs=len(runs), memory=2 * model.weight_bytes + 2**30, copies=workers)
            try:
                with (
                    executor.workers(needs)
                    if isinstance(executor, Cluster)
                    else nullcontext(executor) as pool
                ):
                    title = f"Rows of {model.id}"
                    run_with_progress(recorder, jobs, pool, title=title, total=count_rows(array, missing))
            finally:
                release_model()
        else:
            log.info("%s: activations are up to date", model.id)
        array.finish()


def _layers(request: Request, model: Model) -> Sequence[int]:
    every = range(model.depth + 1)
    if request.layers is None:
        return every
    if not len(request.layers) or not set(request.layers) <= set(every):
        raise InputError(f"{model.id} has layers 0 to {model.depth}; cannot store {list(request.layers)}.")
    return [int(layer) for layer in request.layers]


def _recipe(request: Request, model: Model, corpus: Corpus) -> Recipe:
    sampling = request.sampling
    return {
        "modality": model.modality,
        **model.recipe,
        "last_layer": "before any final norm",
        "precision": "float32",
        **corpus_recipe(corpus),
        "per_utterance": sampling.count_for(model),
        "keep_silence": sampling.keep_silence,
        "seed": sampling.seed,
    }
