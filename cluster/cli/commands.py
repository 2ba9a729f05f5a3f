"""Each command, as a thin call into the library. Imports wait until a command needs them."""

import json
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import actstore
import cluster
import probes
from actstore.errors import InputError

_DEMO_STUDY = Path(cluster.__file__).with_name("demo") / "study.yaml"


def _executor(options: dict[str, Any]) -> AbstractContextManager[Executor | None]:
    """Takes the options that say where to run."""
    address, no_ray = options.pop("address", None), options.pop("no_ray", False)
    return nullcontext() if no_ray else cluster.connect(address, lazy=True)


def run(study: str | Path, **options: Any) -> None:
    with _executor(options) as executor:
        workers = options.pop("workers", None)
        if options.pop("dry_run", False):
            cluster.estimate_study(study, **options)
        else:
            print(f"Report: {cluster.run_study(study, executor=executor, workers=workers, **options)}")


demo = partial(run, _DEMO_STUDY)


def extract(dry_run: bool = False, workers: int | None = None, **options: Any) -> None:
    with _executor(options) as executor:
        extraction = actstore.prepare(**options)
        if dry_run:
            extraction.estimate()
        else:
            print(f"Store: {extraction.run(executor, workers).folder}")


def features(store: str, features: list[str], pipeline: str | None = None, **options: Any) -> None:
    from actstore.features import find_source

    with_pipeline = {"pipeline": pipeline} if pipeline else {}
    sources = [
        find_source(name, **with_pipeline if name in ("syntax", "lexicon") else {}) for name in features
    ]
    with _executor(options) as executor:
        print(f"Store: {actstore.add_features(store, sources, executor=executor, **options).folder}")


def info(store: str, as_json: bool = False) -> None:
    opened = actstore.open(store)
    print(json.dumps(opened.info(), indent=2) if as_json else opened)


def verify(store: str) -> int:
    from actstore.store.array import REPAIR

    faults = actstore.open(store).verify()
    print("\n".join([*faults, REPAIR]) if faults else "Every chunk matches its record.")
    return int(bool(faults))


def _ask(kind: str, store: str, name: str, out: tuple[str, ...] = (), **options: Any) -> None:
    from cluster import questions
    from cluster.cli import output

    output.check(out)
    options["no_ray"] = "address" not in options
    where = _executor(options)
    split = {key: options.pop(key) for key in list(options) if key in questions.SplitOptions.model_fields}
    question = questions.validated(
        getattr(questions, kind), options | ({"split": split} if split else {}), "The command"
    )
    with where as executor:
        result = question.ask(name, actstore.open(store), executor)
    output.deliver(result, out)


encode, decode = partial(_ask, "Encode"), partial(_ask, "Decode")
retrieve, similarity = partial(_ask, "Retrieve"), partial(_ask, "Similarity")


def compare(first: str, second: str, out: tuple[str, ...] = ()) -> None:
    from cluster.cli import output

    output.check(out)
    output.deliver(probes.compare(probes.load(first), probes.load(second)), out)


def predict(result: str, store: str, name: str, out: str) -> None:
    if Path(out).suffix != ".zarr":
        raise InputError(f"Predictions are saved as Zarr. End {out} with .zarr.")
    predicted = probes.predict(probes.load(result), actstore.open(store)[name])
    print(f"Wrote {probes.save(predicted.assign_attrs(probe='predict', dataset=name), out)[0]}")


def report(results: list[str], out: str) -> None:
    from probes.results import find_results

    found = [probes.load(path) for location in results for path in find_results(Path(location))]
    print(f"Report: {probes.report([each for each in found if each.attrs['probe'] != 'predict'], out)}")
