"""What the commands' grammars share. An option that is not given is absent, so defaults live in one place."""

import argparse
import csv
import json
import re
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import cluster

Parser = argparse.ArgumentParser


class Commands:
    def __init__(self, parser: Parser) -> None:
        self._parsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(self, name: str, handler: Callable[..., int | None], summary: str, *positionals: str) -> Parser:
        """A command, whose options reach `handler` as keyword arguments."""
        options: dict[str, Any] = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}
        description = f"{summary[0].upper()}{summary[1:]}."
        parser = self._parsers.add_parser(name, help=summary, description=description, **options)
        parser.set_defaults(handler=handler)
        for positional in positionals:
            parser.add_argument(positional, metavar=positional.upper())
        return parser


def executor_for(options: dict[str, Any]) -> AbstractContextManager[Executor | None]:
    """Takes the options that say where to run."""
    address, no_ray = options.pop("address", None), options.pop("no_ray", False)
    return nullcontext() if no_ray else cluster.connect(address, lazy=True)


def add_selection(parser: Parser) -> None:
    parser.add_argument(
        "--layers",
        "--layer",
        type=lambda text: text.split(","),
        action="extend",
        metavar="0,6,12",
        help="default: all",
    )
    add_condition(parser.add_argument, "--where", "keep these rows")


def add_condition(add: Callable[..., object], option: str, summary: str) -> None:
    forms = "LABEL=A,B or LABEL!=A,B or LABEL=LOW..HIGH; repeatable"
    add(option, type=condition, action=_Merge, metavar="CONDITION", help=f"{summary}: {forms}")


class _Merge(argparse.Action):
    """Lists for one label add up."""

    def __call__(
        self, parser: Parser, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        merged, (name, parts) = getattr(namespace, self.dest, {}), values
        known = merged.get(name, {})
        for part in parts.keys() & known.keys():
            if part in ("min", "max"):
                parser.error(f"{option} gives {name} two ranges")
            parts[part] = known[part] + parts[part]
        setattr(namespace, self.dest, merged | {name: known | parts})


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


def condition(text: str) -> tuple[str, dict[str, Any]]:
    """Values are read as a line of CSV, so double quotes keep a comma or two dots as they are."""
    name, values = text.split("=", 1)
    if (ends := re.fullmatch(r"(-?\d*\.?\d+)?\.\.(-?\d*\.?\d+)?", values)) and any(ends.groups()):
        if name.endswith("!"):
            raise ValueError(text)
        return name, {
            part: float(end) for part, end in zip(("min", "max"), ends.groups(), strict=True) if end
        }
    return name.removesuffix("!"), {"not" if name.endswith("!") else "in": next(csv.reader([values])) or [""]}


def method(text: str) -> Any:
    return json.loads(text) if text.startswith("{") else text
