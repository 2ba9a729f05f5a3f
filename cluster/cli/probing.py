"""The commands that fit probes and show their results."""

from functools import partial
from pathlib import Path
from typing import Any

import actstore
import probes
from actstore.errors import InputError
from cluster.cli.grammar import (
    Commands,
    Parser,
    add_condition,
    add_selection,
    executor_for,
    integers,
    method,
    numbers,
    positive,
)


def add_commands(commands: Commands) -> None:
    _encode(
        commands.add(
            "encode", encode, "rebuild each layer from feature sets, with ablations", "store", "name"
        )
    )
    _decode(commands.add("decode", decode, "predict features from each layer", "store", "name"))
    _retrieve(
        commands.add(
            "retrieve", retrieve, "rank each trial's sentence among the test sentences", "store", "name"
        )
    )
    parser = commands.add("similarity", similarity, "measure CKA or CCA between layers", "store", "name")
    parser.add_argument("other", nargs="?", metavar="OTHER", help="another dataset on the same rows")
    parser.add_argument("--method", choices=["cka", "cca"])
    _probe(parser)
    _out(
        commands.add(
            "compare", compare, "subtract two saved results, with paired intervals", "first", "second"
        )
    )
    parser = commands.add(
        "predict", predict, "apply a result saved with --weights to a dataset", "result", "store", "name"
    )
    parser.add_argument("--out", required=True, metavar="FILE.zarr")
    parser = commands.add("report", report, "write an HTML report of saved results")
    parser.add_argument(
        "results", nargs="+", metavar="RESULTS", help="saved .zarr results, or folders of them"
    )
    parser.add_argument("--out", default="report.html", metavar="FILE.html", help="default: report.html")


def _ask(kind: str, store: str, name: str, out: tuple[str, ...] = (), **options: Any) -> None:
    from cluster import questions
    from cluster.cli import output

    output.check(out)
    options["no_ray"] = "address" not in options
    where = executor_for(options)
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
    add("--reference", metavar="VALUE", help="with --by: set this value's scores against the rest")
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
    add_condition(add, "--train-on", "train on these rows")
    add_condition(add, "--test-on", "test on these rows")
    add("--test", type=float, metavar="SHARE", help="default: 0.2")
    add("--folds", type=int, metavar="N", help="default: 5")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--seeds", type=integers, metavar="0,1,2", help="repeat with each of these seeds")
    add("--per-utterance", type=positive, metavar="N", help="draw this many of the stored rows, by each seed")
    add("--alphas", type=numbers, metavar="1,10", help="default: 1e-3 to 1e5 in powers of ten")
    add("--no-scale", dest="scale", action="store_false", help="leave all columns in their own units")
    _probe(parser)


def _probe(parser: Parser) -> None:
    add_selection(parser)
    parser.add_argument("--device", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--address", help="run on this Ray cluster instead of in this process")
    _out(parser)


def _out(parser: Parser) -> None:
    parser.add_argument(
        "--out", action="append", metavar="FILE", help=".zarr, .csv, .html, .png, .svg or .pdf; repeatable"
    )
