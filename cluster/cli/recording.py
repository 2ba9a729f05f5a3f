"""The commands that write a store."""

from functools import partial
from pathlib import Path
from typing import Any

import actstore
import cluster
from cluster.cli.grammar import Commands, Parser, count_or_all, executor_for, integers, positive

_DEMO_STUDY = Path(cluster.__file__).with_name("demo") / "study.yaml"


def add_commands(commands: Commands) -> None:
    parser = commands.add("demo", demo, "run the whole pipeline on the bundled synthetic corpus")
    parser.add_argument(
        "output", nargs="?", default="actstore-demo", metavar="DIR", help="default: actstore-demo"
    )
    _pipeline(parser)
    parser = commands.add(
        "run", run, "extract, add features, probe and report, as a study file says", "study"
    )
    parser.add_argument("--output", metavar="DIR", help="instead of the study's output folder")
    _pipeline(parser)
    _extract(
        commands.add(
            "extract", extract, "store sampled activations of models over a corpus", "corpus", "store"
        )
    )
    parser = commands.add("features", features, "add feature sets to a store", "store")
    parser.add_argument(
        "features", nargs="+", metavar="FEATURE", help="acoustics, phonetics, speaker, syntax, lexicon"
    )
    parser.add_argument("--dataset", dest="datasets", action="append", metavar="NAME", help="default: all")
    parser.add_argument(
        "--pipeline", help="the spaCy pipeline of syntax and lexicon (default: en_core_web_md)"
    )
    _pipeline(parser, models=False)

    commands.add("verify", verify, "read every chunk of a store and name what is missing or damaged", "store")


def run(study: str | Path, **options: Any) -> None:
    with executor_for(options) as executor:
        workers = options.pop("workers", None)
        if options.pop("dry_run", False):
            cluster.estimate_study(study, **options)
        else:
            print(f"Report: {cluster.run_study(study, executor=executor, workers=workers, **options)}")


demo = partial(run, _DEMO_STUDY)


def extract(dry_run: bool = False, workers: int | None = None, **options: Any) -> None:
    with executor_for(options) as executor:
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
    with executor_for(options) as executor:
        print(f"Store: {actstore.add_features(store, sources, executor=executor, **options).folder}")


def verify(store: str) -> int:
    from actstore.store.array import REPAIR

    faults = actstore.open(store).verify()
    print("\n".join([*faults, REPAIR]) if faults else "Every chunk matches its record.")
    return int(bool(faults))


def _pipeline(parser: Parser, *, models: bool = True) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--address", help="join this Ray cluster instead of starting an embedded Ray")
    where.add_argument("--no-ray", action="store_true", help="stay in this process")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace stored data that was made differently"
    )
    if models:
        parser.add_argument(
            "--dry-run", action="store_true", help="check everything, show the sizes, and stop"
        )
        parser.add_argument(
            "--workers", type=positive, metavar="N", help="copies of each model (default: one a GPU)"
        )


def _extract(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--model",
        dest="models",
        action="append",
        required=True,
        metavar="ID",
        help="a hub id (or ID@REVISION), a folder, log-mel or torchaudio:NAME; repeatable",
    )
    add("--name", help="the dataset's name (default: the last part of the model id)")
    add(
        "--per-utterance",
        type=count_or_all,
        metavar="N|all",
        help="default: 15 frames, 10 tokens, or all pooled rows",
    )
    add("--level", choices=["frame", "token", "word", "phone", "utterance"], help="default: frames or tokens")
    add(
        "--pool",
        choices=["mean", "first", "last", "centre"],
        help="within a word, phone or utterance (default: mean)",
    )
    add("--keep-silence", action="store_true", help="sample silent frames too")
    add("--layers", type=integers, metavar="0,6,12", help="default: all")
    add("--seed", type=int, metavar="N", help="of the sampling (default: 0)")
    add(
        "--module",
        dest="modules",
        action="append",
        metavar="NAME",
        help="store this submodule instead; repeatable",
    )
    add("--random-weights", type=int, metavar="SEED", help="an untrained baseline of the same architecture")
    add("--storage", choices=["float32", "float16"], help="default: float32")
    add("--precision", choices=["float32", "bfloat16"], help="of the forward pass (default: float32)")
    add("--keep-case", dest="lowercase", action="store_false", help="do not lower-case a corpus in capitals")
    _pipeline(parser)
