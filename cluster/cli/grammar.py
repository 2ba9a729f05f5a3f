"""What the commands' grammars share. An option that is not given is absent, so defaults live in one place."""

import argparse
import json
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


class Merge(argparse.Action):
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
