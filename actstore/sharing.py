"""Making sure that every node of a cluster sees the same store and the same corpus as the driver."""

import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from actstore.digest import bytes_digest
from actstore.errors import ActstoreError, StorageError
from actstore.store.folder import Folder
from actstore.work import Cluster

_TOKEN = ".run-"
_COMPARED_BYTES = 65536


@dataclass(frozen=True)
class _SameFiles:
    """The token is new, so a node's own old copy of the store lacks it."""

    store: Folder
    token: str
    files: tuple[tuple[str, str], ...]  # paths, with the digests of how they begin

    def __call__(self) -> None:
        if not self.store.has(self.token):
            raise ActstoreError(
                f"It does not see the store {self.store}. Put the store on a file system that all "
                "nodes share "
                "at that path, or in a bucket that they all reach."
            )
        for file, expected in self.files:
            if _beginning(file) != expected:
                raise ActstoreError(
                    f"It lacks {file}, or has another file there. Give every node the corpus at "
                    "the same path."
                )


@contextmanager
def shared(store: Folder, files: Iterable[str], executor: Executor | None) -> Iterator[None]:
    """For the writer of a store: check the nodes that are there now, and any that joins later."""
    if not isinstance(executor, Cluster) or not executor.is_remote:
        yield
        return
    for stale in (name for name in store.names() if name.startswith(_TOKEN)):
        (store / stale).remove()
    token = _TOKEN + uuid.uuid4().hex
    store.write(token, b"")
    try:
        with executor.requiring(_SameFiles(store, token, tuple((file, _beginning(file)) for file in files))):
            yield
    finally:
        with suppress(StorageError):  # the next run clears it
            (store / token).remove()


def _beginning(file: str) -> str:
    folder, name = Folder.holding(file)
    with suppress(FileNotFoundError, NotADirectoryError), folder.open(name) as data:
        return bytes_digest(data.read(_COMPARED_BYTES))
    return ""
