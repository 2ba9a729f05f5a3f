"""The commands that read a store, bring activations into one, or serve one."""

import json
from typing import Any

import actstore
from actstore.errors import InputError
from cluster.cli.grammar import Commands, Parser, add_selection, positive

_SEARCH, _TABLES = {"nearest", "top_unit"}, {".csv", ".parquet", ".arrow"}


def add_commands(commands: Commands) -> None:
    parser = commands.add("info", info, "describe a store", "store")
    parser.add_argument("--json", dest="as_json", action="store_true")
    _query(commands.add("query", query, "show, average, search or export some rows", "store", "name"))
    parser = commands.add("import", import_dumps, "store activations from .npy or safetensors files", "store")
    parser.add_argument("files", nargs="+", metavar="FILE", help="one for each layer, or one with them all")
    parser.add_argument("--labels", required=True, metavar="TABLE", help="a line for each row")
    parser.add_argument("--name", help="the dataset's name (default: the first file's)")
    parser.add_argument("--overwrite", action="store_true", help="replace a dataset of that name")
    _serve(commands.add("serve", serve, "run the probe service and its explorer page", "store"))


def info(store: str, as_json: bool = False) -> None:
    from actstore.store.summary import describe

    found = actstore.open(store).info()
    print(json.dumps(found, indent=2) if as_json else describe(found))


def query(
    store: str,
    name: str,
    layers: list[str] | None = None,
    where: dict[str, Any] | None = None,
    out: tuple[str, ...] = (),
    **options: Any,
) -> None:
    from actstore.printing import as_csv
    from actstore.query.exporting import check_ending
    from actstore.query.search import in_context
    from cluster.cli.output import print_table

    endings = set(map(check_ending, out))
    dataset = actstore.select(actstore.open(store)[name], layers=layers)
    if _SEARCH.intersection(options):
        if endings - {".csv"}:
            raise InputError("The rows of a search are written as .csv.")
        table = _search(dataset, where, **options)
        print_table(table)
        for path in out:
            with open(path, "wb") as file:  # noqa: PTH123
                file.write(as_csv(table.reset_index()))
    else:
        dataset = actstore.select(dataset, where)
        dataset = actstore.means(dataset, options["mean_by"]) if "mean_by" in options else dataset
        for path in out:
            # Beside a table of labels, a file that can only hold activations gets them.
            is_beside = bool(endings & _TABLES) and check_ending(path) not in _TABLES
            actstore.export(dataset, path, activations=options.get("activations", True) or is_beside)
        if not out:
            print_table(in_context(dataset.isel(row=slice(options.get("count", 10)))))
        print("{row:,} rows × {layer} layers × {unit} units".format_map(dataset.sizes))
    print(*(f"Wrote {path}\n" for path in out), sep="", end="")


def _search(dataset: Any, where: Any, count: int = 10, **options: Any) -> Any:
    if "nearest" in options:
        metric = options.get("metric", "cosine")
        return actstore.nearest(dataset, options["nearest"], count=count, metric=metric, where=where)
    return actstore.top_rows(
        dataset, options["top_unit"], count=count, lowest="lowest" in options, where=where
    )


def import_dumps(store: str, files: list[str], labels: str, **options: Any) -> None:
    print(actstore.write(store, actstore.read_dumps(files, labels), **options))


def serve(**options: Any) -> None:
    import cluster

    cluster.serve(**options)


def _query(parser: Parser) -> None:
    add = parser.add_argument
    add_selection(parser)
    one = parser.add_mutually_exclusive_group().add_argument
    one("--mean-by", nargs="+", metavar="LABEL", help="a row for each value of these labels")
    one("--nearest", type=int, metavar="ROW", help="the rows most like this one, in one layer")
    one("--top-unit", type=int, metavar="UNIT", help="the rows where this unit is highest, in one layer")
    add("--metric", choices=["cosine", "euclidean"], help="for --nearest (default: cosine)")
    add("--lowest", action="store_true", help="for --top-unit")
    add("--count", type=positive, metavar="N", help="how many rows to show or find (default: 10)")
    add("--out", action="append", metavar="FILE", help=".npy, .parquet, .arrow, .csv, .zarr or .arrays")
    add("--no-activations", dest="activations", action="store_false", help="a table of labels and features")


def _serve(parser: Parser) -> None:
    add = parser.add_argument
    add("--host", help="default: 127.0.0.1; any address beyond loopback needs ACTSTORE_TOKEN")
    add("--port", type=int, help="default: 8000")
    add("--allow-host", dest="names", action="append", metavar="NAME", help="a name that users reach it by")
    add("--results", metavar="DIR", help="where finished results are kept (default: in the cache folder)")
    add("--jobs", type=positive, metavar="N", help="jobs that share a node (default: one for 8 cores)")
    add("--address", help="run jobs on this Ray cluster instead of an embedded Ray")
