"""The `actstore` command."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from actstore.errors import ActstoreError
from cluster.cli import probing, querying, recording, training
from cluster.cli.grammar import Commands, Parser


def build_parser() -> Parser:
    """The command modules import nothing heavy until a command runs, so that --help is quick."""
    parser = Parser(
        prog="actstore", description="Run each model once, then probe its activations in seconds."
    )
    commands = Commands(parser)
    for module in (recording, probing, querying, training):
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    log, handler = logging.getLogger("actstore"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log.warning("Warning: %s", message)
            return options.pop("handler")(**options) or 0
    except BrokenPipeError:  # as in `actstore info STORE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ActstoreError, OSError) as error:
        print(f"actstore: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("actstore: stopped. Run the same command again to resume.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        log.removeHandler(handler)
