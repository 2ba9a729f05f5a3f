"""The store: a mapping from names to lazy datasets."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import xarray as xr
from filelock import FileLock, Timeout

from actstore.errors import InputError, StoreError, unknown_name
from actstore.store.dataset import open_dataset, write_dataset
from actstore.store.folder import Folder, Location
from actstore.store.group import Group, check_name
from actstore.store.summary import describe, describe_html, summarise

FORMAT_VERSION = 1
CORPUS_PREFIX = "_corpus-"


class Store(Mapping[str, xr.Dataset]):
    """An existing store. `store[name]` reads no activations until they are used."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder.at(location)
        version = (self.folder.read_group() or {}).get("actstore_format")
        if version is None:
            raise InputError(
                f"There is no store at {self.folder}. Check the path, or run `actstore extract`."
            )
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.folder} has format {version}, and this actstore reads up to {FORMAT_VERSION}. "
                "Upgrade actstore."
            )

    def __getitem__(self, name: str) -> xr.Dataset:
        return open_dataset(self.dataset_group(name))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.folder.names() if name[0] not in "_." and self.group(name).exists())

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return describe(self.info())

    def _repr_html_(self) -> str:
        return describe_html(self.info())

    def group(self, name: str) -> Group:
        return Group(self.folder / name)

    def dataset_group(self, name: str) -> Group:
        if name not in self:
            raise unknown_name("dataset", name, self)
        return self.group(name)

    def info(self) -> dict[str, Any]:
        """What the store holds, from its records alone."""
        return {"store": self.folder.url, "datasets": {name: summarise(self.group(name)) for name in self}}

    def verify(self) -> list[str]:
        """Read every chunk, and return a line for each fault. An empty list means the store is sound."""
        corpora = [name for name in self.folder.names() if name.startswith(CORPUS_PREFIX)]
        return [fault for name in [*self, *corpora] for fault in self.group(name).faults()]


def open(location: Location) -> Store:
    """Open the store at a path or URL."""
    return Store(location)


def check_writable(location: Location) -> None:
    """Refuse a place that holds something other than a store."""
    folder = Folder.at(location)
    if any(not name.endswith(".partial") for name in folder.names()):
        try:
            Store(location)
        except InputError:
            raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.") from None


@contextmanager
def writing(location: Location) -> Iterator[Store]:
    """Open or create a store. On a file system, a second writer is refused until this one ends."""
    check_writable(location)
    folder = Folder.at(location)
    # Beside the store, because Zarr readers warn about foreign files inside it.
    lock_path = Path(folder.url).with_name(f".{Path(folder.url).name}.lock")
    try:
        lock = FileLock(lock_path).acquire(blocking=False) if folder.is_local else nullcontext()
    except Timeout:
        raise StoreError(f"Another run is writing to {folder}. Wait for it, or use another store.") from None
    with lock:
        if folder.read_group() is None:
            folder.write_group({"actstore_format": FORMAT_VERSION})
        yield Store(location)


def write(location: Location, dataset: xr.Dataset, *, name: str, overwrite: bool = False) -> Store:
    """Store any dataset whose `activations` have dims (layer, row, unit)."""
    check_name("dataset", name)
    with writing(location) as store:
        if name in store and not overwrite:
            raise InputError(
                f"{store.folder} already has {name!r}. Pick another name or pass overwrite=True."
            )
        # The old dataset stays until the new one is whole, for the new one may be a lazy view of it.
        staged = store.group(f"_new-{name}")
        staged.folder.remove()
        try:
            write_dataset(staged, dataset)
        except BaseException:
            staged.folder.remove()
            raise
        store.group(name).folder.remove()
        staged.folder.move(store.group(name).folder)
    return store
