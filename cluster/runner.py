"""Running a study: check everything, then extract, add features, probe and report what is missing."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import xarray as xr

import probes
from actstore.annotation import add_features
from actstore.corpus.reading import read_corpus
from actstore.digest import digest
from actstore.errors import ActstoreError, InputError
from actstore.estimate import Size
from actstore.extraction import Extraction
from actstore.store.folder import Location
from actstore.store.store import Store
from cluster.preflight import check_study, datasets_for
from cluster.questions import Question
from cluster.study import Study, read_study

log = logging.getLogger("actstore")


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
    names, extraction = _prepare(study, location, overwrite)
    folder.mkdir(parents=True, exist_ok=True)  # before the hours of work that would need it
    if extraction:
        extraction.run(executor, workers, study.sources())
    elif study.features:
        add_features(location, study.sources(), overwrite=overwrite, executor=executor)
    store = Store(location)
    results = list(_results(study, store, names, folder / "results", executor))
    title, figures = study.title or "", folder / "figures"
    return probes.report(
        results, folder / "report.html", title=title, description=study.description, figures=figures
    )


def estimate_study(
    path: Location, *, output: Location | None = None, overwrite: bool = False
) -> dict[str, Size]:
    """Check a study and give each dataset's rough size, with nothing run or written."""
    study, _, location = _places(path, output)
    _, extraction = _prepare(study, location, overwrite)
    return extraction.estimate() if extraction else {}


def _places(path: Location, output: Location | None) -> tuple[Study, Path, Location]:
    """The study, its output folder and its store."""
    study = read_study(path)
    if "://" in str(output or study.output):
        raise InputError("The output folder must be on this machine. Only the store can be a URL.")
    folder = Path(output or study.output or "").expanduser().resolve()
    location = study.store or folder / "store.zarr"
    return study, folder, location


def _prepare(study: Study, location: Location, overwrite: bool) -> tuple[list[str], Extraction | None]:
    """The names of the study's datasets, and what extracts them, once everything is checked."""
    corpus = read_corpus(study.corpus, study.corpus_options(), location) if study.corpus else None
    names = check_study(study, corpus, location)
    return names, Extraction(corpus, location, study.requests(), overwrite=overwrite) if corpus else None


def _results(
    study: Study, store: Store, names: list[str], folder: Path, executor: Executor | None
) -> Iterator[xr.Dataset]:
    for label, question in study.questions().items():
        answers = {
            name: _answer(question, store, name, folder / label / f"{name}.zarr", executor)
            for name in datasets_for(question, names)
        }
        yield from answers.values()
        for first, second in study.compare:
            if first in answers and "test_digest" in answers.get(second, xr.Dataset()).attrs:
                difference = probes.compare(answers[first], answers[second])
                difference.attrs["title"] = f"{question.title or label.capitalize()}: comparison"
                _save(difference, folder / label / f"{first} minus {second}.zarr")
                yield difference


def _answer(question: Question, store: Store, name: str, path: Path, executor: Executor | None) -> xr.Dataset:
    """The saved result, if it came from this question and these very numbers; else a new one."""
    used = [name, *(other for other in question.other_datasets() if other in store)]
    options = question.model_dump(mode="json", exclude={"datasets"})
    key = digest(version("actstore"), options, [store.group(each).content_digest() for each in used])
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
