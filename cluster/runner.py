"""Running a study: check everything, then extract, add features, probe and report what is missing."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import probes
from actstore.annotation import add_features
from actstore.corpus.reading import Corpus, read_corpus
from actstore.digest import digest
from actstore.errors import ActstoreError, InputError
from actstore.estimate import Size
from actstore.extraction import Extraction
from actstore.labels import row_label
from actstore.query.selection import label_rows
from actstore.store.folder import Location
from actstore.store.store import Store
from cluster.encoders import describe_training, train_encoders
from cluster.preflight import check_study, datasets_for
from cluster.questions import FittedQuestion, Question
from cluster.study import Study, read_study
from probes.methods import TITLES

log = logging.getLogger("actstore")

_SIDE = "encoder_split"


def run_study(
    path: Location,
    *,
    output: Location | None = None,
    overwrite: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
) -> Path:
    """Run a study file and return the path of its report. `output` replaces the file's own folder."""
    study, folder, location = _places(path, output)
    names, corpus = _prepare(study, location)
    extraction = _extraction(study, corpus, location, overwrite)
    folder.mkdir(parents=True, exist_ok=True)  # before the hours of work that would need it
    if extraction:
        extraction.run(executor, workers, study.sources())
    elif study.features:
        add_features(location, study.sources(), overwrite=overwrite, executor=executor)
    store = Store(location)
    trained, sides = train_encoders(study, corpus, store, folder / "encoders") if corpus else ([], {})
    if corpus and trained:
        Extraction(corpus, location, trained, overwrite=overwrite).run(executor, workers, study.sources())
    results = list(
        _results(study, _Datasets(store, study.labels, sides), names, folder / "results", executor)
    )
    description = " ".join([study.description, *describe_training(study)]).strip()
    title, figures = study.title or "", folder / "figures"
    return probes.report(
        results, folder / "report.html", title=title, description=description, figures=figures
    )


def estimate_study(
    path: Location, *, output: Location | None = None, overwrite: bool = False
) -> dict[str, Size]:
    """Check a study and give each dataset's rough size, with nothing run or written."""
    study, _, location = _places(path, output)
    extraction = _extraction(study, _prepare(study, location)[1], location, overwrite)
    return extraction.estimate() if extraction else {}


def _places(path: Location, output: Location | None) -> tuple[Study, Path, Location]:
    """The study, its output folder and its store."""
    study = read_study(path)
    if "://" in str(output or study.output):
        raise InputError("The output folder must be on this machine. Only the store can be a URL.")
    folder = Path(output or study.output or "").expanduser().resolve()
    location = study.store or folder / "store.zarr"
    return study, folder, location


def _prepare(study: Study, location: Location) -> tuple[list[str], Corpus | None]:
    """The names of the study's datasets, and its corpus, once everything is checked."""
    corpus = read_corpus(study.corpus, study.corpus_options(), location) if study.corpus else None
    return check_study(study, corpus, location), corpus


def _extraction(
    study: Study, corpus: Corpus | None, location: Location, overwrite: bool
) -> Extraction | None:
    """Of the models that need no training first."""
    requests = [each for each, entry in zip(study.requests(), study.models, strict=True) if not entry.align]
    return Extraction(corpus, location, requests, overwrite=overwrite) if corpus else None


@dataclass(frozen=True)
class _Datasets(Mapping[str, xr.Dataset]):
    """The store's datasets with the study's own labels."""

    stored: Store
    labels: dict[str, Any]
    sides: dict[str, str]  # of each utterance, if encoders were trained

    def __getitem__(self, name: str) -> xr.Dataset:
        dataset = self.stored[name]
        for label, classes in self.labels.items():
            dataset = label_rows(dataset, label, classes)
        if self.sides:
            utterance = row_label(dataset, "utterance")
            sides = np.array([self.sides.get(each, "") for each in utterance.columns], dtype=object)
            dataset = dataset.assign_coords({_SIDE: ("row", sides[utterance.codes])})
        return dataset

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


def _results(
    study: Study, store: _Datasets, names: list[str], folder: Path, executor: Executor | None
) -> Iterator[xr.Dataset]:
    for label, question in study.questions().items():
        if store.sides and isinstance(question, FittedQuestion):  # never test on what an encoder trained on
            split = question.split
            sides = {
                "train_on": (split.train_on or {}) | {_SIDE: {"in": ["training"]}},
                "test_on": (split.test_on or {}) | {_SIDE: {"in": ["test"]}},
            }
            question = question.model_copy(update={"split": split.model_copy(update=sides)})
        answers = {
            name: _answer(question, store, name, folder / label / f"{name}.zarr", executor)
            for name in datasets_for(question, names)
        }
        yield from answers.values()
        for first, second in study.compare:
            if first in answers and "test_digest" in answers.get(second, xr.Dataset()).attrs:
                difference = probes.compare(answers[first], answers[second])
                difference.attrs["title"] = f"{question.title or TITLES[question.probe]}: comparison"
                _save(difference, folder / label / f"{first} minus {second}.zarr")
                yield difference


def _answer(
    question: Question, store: _Datasets, name: str, path: Path, executor: Executor | None
) -> xr.Dataset:
    """The saved result, if it came from this question and these very numbers; else a new one."""
    key = digest(question.key(name, store.stored), store.labels, store.sides)
    with suppress(ActstoreError):  # a missing or damaged result is made again
        saved = probes.load(path)
        if saved.attrs.get("study_key") == key:
            log.info("%s: %s is up to date", name, question.probe)
            probes.save(saved, path.with_suffix(".csv"))
            return saved
    log.info("%s: running %s", name, question.probe)
    return _save(question.ask(name, store, executor).assign_attrs(study_key=key), path)


def _save(result: xr.Dataset, path: Path) -> xr.Dataset:
    probes.save(result, path.with_suffix(".csv"))
    probes.save(result, path)
    return result
