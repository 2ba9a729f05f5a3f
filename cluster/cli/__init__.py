"""The `actstore` command."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from actstore.errors import ActstoreError
from cluster.cli.arguments import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    from cluster.cli import commands  # only now, so that --help needs nothing heavy

    log, handler = logging.getLogger("actstore"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log.warning("Warning: %s", message)
            return getattr(commands, options.pop("command"))(**options) or 0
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
