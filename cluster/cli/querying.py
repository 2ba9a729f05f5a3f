"""The commands that read a store."""

import json

import actstore
from cluster.cli.grammar import Commands


def add_commands(commands: Commands) -> None:
    commands.add("info", info, "describe a store", "store").add_argument(
        "--json", dest="as_json", action="store_true"
    )


def info(store: str, as_json: bool = False) -> None:
    opened = actstore.open(store)
    print(json.dumps(opened.info(), indent=2) if as_json else opened)
