"""Errors that users can act on. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable
from importlib import metadata

MAX_BYTES = 16e9  # for any one array that must be held in memory


class ActstoreError(Exception):
    """The command line prints these without a traceback."""


class InputError(ActstoreError, ValueError):
    """A file, name or option cannot be used as given."""


class UnknownNameError(InputError, KeyError):
    """A name is not among the known ones."""

    __str__ = Exception.__str__  # KeyError would quote the message


class StoreError(ActstoreError):
    """Stored data is missing, damaged, unfinished or stale."""


class StorageError(ActstoreError):
    """A disk or a bucket cannot be reached or written to. That says nothing about the data on it."""


class WorkerLostError(ActstoreError):
    """A job's worker died on every attempt."""


class UtteranceError(ActstoreError):
    """One utterance cannot be processed. The run records the reason and carries on."""


def unknown_name(kind: str, name: object, known: Iterable[object]) -> UnknownNameError:
    """The error for a wrong name, with the closest right one."""
    choices = [str(choice) for choice in known]
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = f" Choose from: {some(choices, 30)}." if choices else " There are none."
    return UnknownNameError(f"Unknown {kind} {name!r}.{hint}{listed}")


def installed(package: str, what: str, command: str) -> str:
    """An optional package's version, or an error that says how to get it."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise InputError(f"{what} is not installed. Install it with `{command}`.") from None


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items and a count of the rest, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def check_size(size: float, work: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{work} would take {size / 1e9:,.0f} GB, over the limit of {MAX_BYTES / 1e9:.0f} GB. "
            "Select fewer layers, rows or columns; a label counts once for each of its classes."
        )
