"""The command line's grammar. An option that is not given is absent, so that defaults live in one place."""

import argparse
import json
from typing import Any

Parser = argparse.ArgumentParser


def build_parser() -> Parser:
    parser = Parser(
        prog="actstore", description="Run each model once, then probe its activations in seconds."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *positionals: str) -> Parser:
        options: dict[str, Any] = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}
        sub = commands.add_parser(name, help=summary, description=summary.capitalize() + ".", **options)
        for positional in positionals:
            sub.add_argument(positional, metavar=positional.upper())
        return sub

    demo = command("demo", "run the whole pipeline on the bundled synthetic corpus")
    demo.add_argument(
        "output", nargs="?", default="actstore-demo", metavar="DIR", help="default: actstore-demo"
    )
    _pipeline(demo)
    run = command("run", "extract, add features, probe and report, as a study file says", "study")
    run.add_argument("--output", metavar="DIR", help="instead of the study's output folder")
    _pipeline(run)
    _extract(command("extract", "store sampled activations of models over a corpus", "corpus", "store"))
    features = command("features", "add feature sets to a store", "store")
    features.add_argument(
        "features", nargs="+", metavar="FEATURE", help="acoustics, phonetics, speaker, syntax, lexicon"
    )
    features.add_argument("--dataset", dest="datasets", action="append", metavar="NAME", help="default: all")
    features.add_argument(
        "--pipeline", help="the spaCy pipeline of syntax and lexicon (default: en_core_web_md)"
    )
    _pipeline(features, models=False)

    _encode(command("encode", "rebuild each layer from feature sets, with ablations", "store", "name"))
    _decode(command("decode", "predict features from each layer", "store", "name"))
    _retrieve(command("retrieve", "rank each trial's sentence among the test sentences", "store", "name"))
    similarity = command("similarity", "measure CKA or CCA between layers", "store", "name")
    similarity.add_argument("other", nargs="?", metavar="OTHER", help="another dataset on the same rows")
    similarity.add_argument("--method", choices=["cka", "cca"])
    _probe(similarity)
    _out(command("compare", "subtract two saved results, with paired intervals", "first", "second"))
    predict = command(
        "predict", "apply a result saved with --weights to a dataset", "result", "store", "name"
    )
    predict.add_argument("--out", required=True, metavar="FILE.zarr")
    report = command("report", "write an HTML report of saved results")
    report.add_argument(
        "results", nargs="+", metavar="RESULTS", help="saved .zarr results, or folders of them"
    )
    report.add_argument("--out", default="report.html", metavar="FILE.html", help="default: report.html")

    command("info", "describe a store", "store").add_argument("--json", dest="as_json", action="store_true")
    command("verify", "read every chunk of a store and name what is missing or damaged", "store")
    return parser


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


def _encode(parser: Parser) -> None:
    add = parser.add_argument
    add("features", nargs="*", metavar="FEATURE", help="default: every feature set that was added")
    add(
        "--ablate",
        nargs="*",
        action="extend",
        metavar="A[+B]",
        help="what to remove (default: each set in turn)",
    )
    add("--alone", action="store_true", help="also fit each set by itself")
    add(
        "--shares", action="store_true", help="also fit every subset, for Shapley, unique and shared variance"
    )
    add("--per-unit", action="store_true", help="also give each unit's R²")
    _linear(parser, "ridge (default), banded")


def _decode(parser: Parser) -> None:
    add = parser.add_argument
    add("targets", nargs="+", metavar="TARGET", help="row labels or feature sets; shuffled:NAME is a control")
    add(
        "--inputs",
        nargs="+",
        action="extend",
        metavar="A[+B]",
        help="probe from these features, not the layers",
    )
    add(
        "--given",
        nargs="+",
        action="extend",
        metavar="FEATURE",
        help="a baseline to condition on, such as layer:0",
    )
    add("--control", metavar="LABEL", help="add a control task on this label's types, such as word")
    add("--by", metavar="LABEL", help="break the scores down by this row label")
    add("--C", type=numbers, metavar="0.1,1", help="logistic regression's C; several are cross-validated")
    _linear(parser, "ridge (default), logistic")


def _retrieve(parser: Parser) -> None:
    add = parser.add_argument
    add("targets", metavar="TARGETS", help="the dataset or the feature that gives sentence targets")
    add("--target-layer", metavar="N", help="default: the middle one")
    add("--method", choices=["ridge", "infonce"])
    add("--trial", metavar="LABEL", help="default: utterance")
    add("--sentence", metavar="LABEL", help="default: sentence")
    _fitted(parser)


def _linear(parser: Parser, methods: str) -> None:
    add = parser.add_argument
    add(
        "--method",
        type=method,
        help=f"{methods}, or a scikit-learn estimator: NAME or '{{\"NAME\": {{OPTIONS}}}}'",
    )
    add("--weights", action="store_true", help="keep the fitted probes, for `actstore predict`")
    add("--predictions", action="store_true", help="keep the predictions for the test rows")
    _fitted(parser)


def _fitted(parser: Parser) -> None:
    add = parser.add_argument_group("split and penalty").add_argument
    add(
        "--group",
        metavar="LABEL|none",
        help="never crosses the split (default: utterance; sentence for text)",
    )
    add("--stratify", metavar="LABEL|none", help="default: speaker")
    add("--balance", metavar="LABEL", help="keep as many groups of each of its values")
    add("--train-on", type=selection, action=_Merge, metavar="LABEL=A,B", help="train on these rows")
    add("--test-on", type=selection, action=_Merge, metavar="LABEL=A,B", help="test on these rows")
    add("--test", type=float, metavar="SHARE", help="default: 0.2")
    add("--folds", type=int, metavar="N", help="default: 5")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--seeds", type=integers, metavar="0,1,2", help="repeat with each of these seeds")
    add("--alphas", type=numbers, metavar="1,10", help="default: 1e-3 to 1e5 in powers of ten")
    add("--no-scale", dest="scale", action="store_false", help="leave all columns in their own units")
    _probe(parser)


def _probe(parser: Parser) -> None:
    parser.add_argument("--layers", type=lambda text: text.split(","), metavar="0,6,12", help="default: all")
    parser.add_argument("--device", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--address", help="run on this Ray cluster instead of in this process")
    _out(parser)


def _out(parser: Parser) -> None:
    parser.add_argument(
        "--out", action="append", metavar="FILE", help=".zarr, .csv, .html, .png, .svg or .pdf; repeatable"
    )


class _Merge(argparse.Action):
    def __call__(
        self, parser: Parser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        merged = getattr(namespace, self.dest, {})
        name, wanted = values
        setattr(namespace, self.dest, merged | {name: merged.get(name, []) + wanted})


# argparse shows these functions' names when a value does not suit them.
def integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def count_or_all(text: str) -> int | str:
    return text if text == "all" else positive(text)


def selection(text: str) -> tuple[str, list[str]]:
    name, values = text.split("=", 1)
    return name, values.split(",")


def method(text: str) -> Any:
    return json.loads(text) if text.startswith("{") else text
