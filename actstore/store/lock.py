"""One writer at a time: a file lock on a file system, and a lease in object storage."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from actstore.errors import StorageError, StoreError
from actstore.store.folder import Folder

log = logging.getLogger("actstore")

LEASES = ".lock"
RENEW_SECONDS, EXPIRE_SECONDS = 2.0, 20.0


def exclusive(store: Folder) -> AbstractContextManager[object]:
    if not store.is_local:
        return _lease(store)
    try:  # beside the store, because Zarr readers warn about foreign files inside it
        return FileLock(Path(store.url).with_name(f".{store.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise _busy(store) from None


def _busy(store: Folder) -> StoreError:
    return StoreError(f"Another run is writing to {store}. Wait for it, or use another store.")


@contextmanager
def _lease(store: Folder) -> Iterator[None]:
    """The highest-numbered lease holds. A writer that died stops renewing it, so no clocks are compared."""
    leases, token, stop = store / LEASES, uuid.uuid4().hex, threading.Event()
    name = str(_await_turn(store))
    if not leases.create(name, token.encode()):
        raise _busy(store)
    lost = threading.Event()

    def check() -> None:
        newest, content = _newest(leases)
        if newest != int(name) or not content.startswith(token.encode()):
            lost.set()

    def renew() -> None:
        for beat in count():
            if stop.wait(RENEW_SECONDS) or lost.is_set():
                return
            with suppress(StorageError):
                check()
                if not lost.is_set():
                    leases.write(name, f"{token} {beat}".encode())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        stop.set()
        renewer.join(RENEW_SECONDS)
        with suppress(StorageError):  # the lease then expires
            check()
            if not lost.is_set():
                leases.remove()
    if lost.is_set():
        raise StoreError(
            f"Another run took over {store} while this one could not reach it. When that one has ended, "
            "run this command again."
        )


def _await_turn(store: Folder) -> int:
    """The number of the next lease, once the last one is released or has expired."""
    held, deadline = _newest(store / LEASES), time.monotonic() + EXPIRE_SECONDS
    if held[0]:
        log.info("Another run holds %s. Waiting up to %.0f s to see if it is alive.", store, EXPIRE_SECONDS)
    while held[0] and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        now = _newest(store / LEASES)
        if now[0] and now != held:
            raise _busy(store)
        held = now
    return held[0] + 1


def _newest(leases: Folder) -> tuple[int, bytes]:
    number = max((int(name) for name in leases.names() if name.isdigit()), default=0)
    with suppress(FileNotFoundError):
        return number, leases.read(str(number)) if number else b""
    return 0, b""
