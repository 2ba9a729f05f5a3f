"""From a corpus and models to datasets of activations. A rerun does only what is missing."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from actstore.align.aligner import choose_aligner
from actstore.annotation import annotate
from actstore.catalogue import Catalogue, corpus_recipe
from actstore.corpus.base import FILE_FIELDS, CorpusOptions
from actstore.corpus.reading import Corpus, read_corpus
from actstore.datasets import Destination
from actstore.errors import InputError, some, unknown_name
from actstore.estimate import Size, announce, rough_rows
from actstore.features.base import Source
from actstore.models import check_exists
from actstore.models.base import Network
from actstore.models.inputs import Signal
from actstore.plan import Plan, plan_rows
from actstore.request import Request
from actstore.sampling import Sampling
from actstore.sharing import shared
from actstore.store.folder import Folder, Location
from actstore.store.group import Group, Recipe
from actstore.store.store import Store, check_writable, writing
from actstore.work import beside

log = logging.getLogger("actstore")

Models = str | PurePath | Network | Sequence[str | PurePath | Network]


def extract(
    corpus: Any,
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
    corpus: Any, store: Location, models: Models, *, overwrite: bool = False, **options: Any
) -> "Extraction":
    """Check an extraction and fetch its models, ready to `estimate` or `run`.

    `corpus` is a folder, a file, a DataFrame or a Hugging Face dataset. `options` are the fields of
    `CorpusOptions`, `Sampling` and `Request`; docs/corpora.md and docs/extraction.md describe them.
    """
    known = [
        {each.name for each in fields(kind)} - {"model", "sampling"}
        for kind in (CorpusOptions, Sampling, Request)
    ]
    for option in options.keys() - set().union(*known):
        raise unknown_name("option", option, sorted(set().union(*known)))
    reading, sampling, own = ({name: options[name] for name in names & options.keys()} for names in known)
    request = partial(Request, **own, sampling=Sampling(**sampling))
    listed = [models] if isinstance(models, str | PurePath) or not isinstance(models, Sequence) else models
    for model in listed:
        if not isinstance(model, str | PurePath | Network):
            raise InputError(
                f"A model is a hub id, a folder or an actstore.Module(...), not a {type(model).__name__}."
            )
    requests = [request(model=model if isinstance(model, Network) else str(model)) for model in listed]
    check_writable(store)
    return Extraction(
        read_corpus(corpus, CorpusOptions(**reading), store), store, requests, overwrite=overwrite
    )


class Extraction:
    """Making one checks every name and path, and leaves the store alone."""

    def __init__(
        self, corpus: Corpus, store: Location, requests: Sequence[Request], *, overwrite: bool = False
    ) -> None:
        if not requests:
            raise InputError("Name at least one model.")
        check_writable(store)
        for request in requests:  # every name is tried before any weights are fetched
            check_exists(request.model)
        self._aligner = choose_aligner(corpus)
        self.targets = [target for request in requests for target in request.targets()]
        if repeated := [
            name for name, count in Counter(each.name for each in self.targets).items() if count > 1
        ]:
            raise InputError(f"Two models would be stored as {some(repeated)}. Give each its own name.")
        for target in self.targets:
            if not corpus.has(needed := "text" if target.recipe["modality"] == "text" else "audio"):
                raise InputError(
                    f"{target.model.network.id} needs {needed}, and the corpus in {corpus.root} has none."
                )
        self._corpus, self._folder, self._overwrite = corpus, Folder.at(store), overwrite
        speakers = corpus.table["speaker"][corpus.table["speaker"] != ""].nunique()
        columns = f"; columns: {some(corpus.columns, 12)}" if corpus.columns else ""
        log.info(
            "Corpus: %s utterances, %d speakers%s. Aligner: %s",
            f"{len(corpus):,}",
            speakers,
            columns,
            self._aligner.identity(),
        )

    def estimate(self) -> dict[str, Size]:
        """Each dataset's rough size, with nothing aligned, run or written."""
        if any(Group(self._folder / target.name).exists() for target in self.targets):
            self._destinations(corpus_recipe(self._corpus.digested(), self._aligner))
        return announce(self._folder, self.targets, rough_rows(self._corpus, self.targets), about=True)

    def run(
        self, executor: Executor | None = None, workers: int | None = None, features: Sequence[Source] = ()
    ) -> Store:
        """With an executor, the features are computed while the models run."""
        files = (
            self._corpus.table[list(FILE_FIELDS)].iloc[:: len(self._corpus) // 8 + 1].to_numpy(object).ravel()
        )
        with writing(self._folder.url) as store, shared(store.folder, filter(None, files), executor):
            catalogue, destinations = self._lay_out(store, executor)
            arrays = [each.activations() for each in destinations]
            add = partial(
                annotate, store, [each.group for each in destinations], features, self._overwrite, executor
            )
            with beside(add) if features and executor else nullcontext():
                for destination, array in zip(destinations, arrays, strict=True):
                    destination.fill(array, catalogue, executor, workers)
            if features and not executor:
                add()
        return store

    def _destinations(self, corpus: Recipe) -> list[Destination]:
        """Refuses the run if any dataset is stored already, and was made differently."""
        found = [
            Destination(Group(self._folder / target.name), target, target.recipe | corpus, self._overwrite)
            for target in self.targets
        ]
        for destination in found:
            destination.stored()
        return found

    def _lay_out(self, store: Store, executor: Executor | None) -> tuple[Catalogue, list[Destination]]:
        """Record and align the corpus, and give every dataset its row labels."""
        corpus = self._corpus.digested(executor)
        recipe = corpus_recipe(corpus, self._aligner)
        destinations = self._destinations(recipe)
        catalogue = Catalogue.record(store, corpus, recipe)
        catalogue.align(self._aligner, executor)
        with tempfile.TemporaryDirectory() as scratch:
            known: dict[object, Plan] = {}  # models on one time grid share a plan

            def plan(destination: Destination) -> Plan:
                model, sampling = destination.target.model, destination.target.request.sampling
                source = model.input
                grid = (
                    (source.modality, source.rate, source.grid)
                    if isinstance(source, Signal)
                    else destination.group
                )
                if (grid, sampling) not in known:
                    known[grid, sampling] = plan_rows(
                        model, catalogue, sampling, executor, Path(scratch, str(len(known)))
                    )
                return known[grid, sampling]

            stored_rows = [each.planned_rows() for each in destinations]
            rows = [count or len(plan(each)) for each, count in zip(destinations, stored_rows, strict=True)]
            announce(self._folder, self.targets, rows)
            for destination, count in zip(destinations, stored_rows, strict=True):
                if not count:
                    destination.write_labels(plan(destination), catalogue)
        pa.default_memory_pool().release_unused()  # reading and planning took several times the table's size
        return catalogue, destinations
