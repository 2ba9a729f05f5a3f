"""The commands that write a store."""

from functools import partial
from pathlib import Path
from typing import Any

import actstore
import cluster
from cluster.cli.grammar import (
    Commands,
    Parser,
    add_condition,
    count_or_all,
    executor_for,
    integers,
    positive,
)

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
        "features",
        nargs="+",
        metavar="FEATURE[:KEY=VALUE,...]",
        help="acoustics, phonetics, articulation, speaker, syntax, morphology, lexicon, spans or tier; "
        "as in phonetics:source=ppgs or lexicon:vectors=cc.en.300.bin",
    )
    parser.add_argument("--dataset", dest="datasets", action="append", metavar="NAME", help="default: all")
    _pipeline(parser, models=False)
    parser = commands.add(
        "verify", verify, "read every chunk of a store and name what is missing or damaged", "store"
    )
    parser.add_argument("--address", help="let this Ray cluster do the reading")
    parser = commands.add("remove", remove, "remove a dataset, or one of its feature sets", "store", "name")
    parser.add_argument("--feature", help="remove only this feature set")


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


def features(store: str, features: list[str], **options: Any) -> None:
    with executor_for(options) as executor:
        print(f"Store: {actstore.add_features(store, features, executor=executor, **options).folder}")


def verify(store: str, address: str | None = None) -> int:
    from actstore.store.array import REPAIR

    with cluster.connect(address, lazy=True) as executor:
        faults = actstore.open(store).verify(executor)
    print("\n".join([*faults, REPAIR]) if faults else "Every chunk matches its record.")
    return int(bool(faults))


def remove(store: str, name: str, feature: str | None = None) -> None:
    actstore.remove(store, name, feature=feature)
    print(f"Removed {feature} from {name}." if feature else f"Removed {name}.")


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
        help="a hub ID[@REVISION], a folder, log-mel, torchaudio:NAME or module:FILE.py:NAME; repeatable",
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
    add("--share", type=float, metavar="0.2", help="use this random share of the utterances")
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
    add = parser.add_argument_group("corpus and alignment").add_argument
    add("--keep-case", dest="lowercase", action="store_false", help="do not lower-case a corpus in capitals")
    add(
        "--table",
        dest="tables",
        action="append",
        metavar="FILE",
        help="more labels, by speaker or utterance; repeatable",
    )
    add("--pattern", metavar="{speaker}_{take}", help="take labels from the parts of each id or file name")
    add_condition(add, "--only", "use these utterances")
    add("--alignments", action="append", metavar="PATH", help="your own TextGrids or CTM files; repeatable")
    add("--word-tier", metavar="NAME", help="of the TextGrids (default: a usual name, such as words)")
    add("--phone-tier", metavar="NAME", help="likewise")
    add("--aligner", metavar="NAME", help="pocketsphinx (English; the default), ctc:MODEL or none")
    add(
        "--phones",
        metavar="NAME",
        help="recognise phones with allosaurus[:LANGUAGE], ctc:MODEL or pocketsphinx",
    )
    _pipeline(parser)
