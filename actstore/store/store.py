"""The store: a mapping from names to lazy datasets."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import xarray as xr

from actstore.errors import InputError, StoreError, unknown_name
from actstore.store.dataset import open_dataset, write_dataset
from actstore.store.folder import Folder, Location
from actstore.store.group import CORPUS_PREFIX, Group, check_name
from actstore.store.lock import exclusive
from actstore.store.summary import describe, describe_html, summarise
from actstore.store.transcripts import carry_transcripts

FORMAT_VERSION = 1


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
        """The datasets that can be read. One that is still being written joins them when it is whole."""
        return (name for name in self.names() if self._is_readable(name))

    def __contains__(self, name: object) -> bool:
        return name in self.names()

    def names(self) -> list[str]:
        """All datasets, finished or not."""
        names = (name for name in self.folder.names() if name[0] not in "_." and name != "zarr.json")
        return [name for name in names if self.group(name).exists()]

    def _is_readable(self, name: str) -> bool:
        return (self.group(name).folder / "activations").has("record.json")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return describe(self.info(), brief=True)

    def _repr_html_(self) -> str:
        return describe_html(self.info())

    def group(self, name: str) -> Group:
        return Group(self.folder / name)

    def dataset_group(self, name: str) -> Group:
        if name not in self:
            raise unknown_name("dataset", name, self.names())
        return self.group(name)

    def info(self) -> dict[str, Any]:
        """What the store holds, from its records alone."""
        return {
            "store": self.folder.url,
            "datasets": {name: summarise(self.group(name)) for name in self.names()},
        }

    def verify(self, executor: Executor | None = None) -> list[str]:
        """Read every chunk, and return a line for each fault. An empty list means the store is sound."""
        corpora = [name for name in self.folder.names() if name.startswith(CORPUS_PREFIX)]
        return [
            fault for name in [*self.names(), *corpora] for fault in self.group(name).faults(None, executor)
        ]


def open(location: Location) -> Store:
    """Open the store at a path or URL."""
    return Store(location)


def check_writable(location: Location) -> None:
    """Refuse a place that holds something other than a store."""
    folder = Folder.at(location)
    if any(not name.endswith(".partial") and name[0] != "." for name in folder.names()):
        try:
            Store(location)
        except InputError:
            raise InputError(f"{folder} exists and is not a store. Choose a new or empty folder.") from None


@contextmanager
def writing(location: Location) -> Iterator[Store]:
    """Open or create a store. A second writer is refused until this one ends."""
    check_writable(location)
    folder = Folder.at(location)
    with exclusive(folder):
        if folder.read_group() is None:
            folder.write_group({"actstore_format": FORMAT_VERSION})
        yield Store(location)


def write(
    location: Location, dataset: xr.Dataset, *, name: str | None = None, overwrite: bool = False
) -> Store:
    """Store any dataset whose `activations` have dims (layer, row, unit).

    A selection from another store keeps its name, and takes along the texts of its own utterances.
    """
    name = check_name("dataset", name or getattr(dataset, "attrs", {}).get("name", ""))
    with writing(location) as store:
        if name in store and not overwrite:
            raise InputError(
                f"{store.folder} already has {name!r}. Pick another name or pass overwrite=True."
            )
        # The old dataset stays until the new one is whole, for the new one may be a lazy view of it.
        staged = store.group(f"_new-{name}")
        staged.folder.remove()
        try:
            write_dataset(staged, carry_transcripts(dataset, store.folder))
        except BaseException:
            staged.folder.remove()
            raise
        store.group(name).remove()
        staged.folder.move(store.group(name).folder)
    return store


def remove(location: Location, name: str, *, feature: str | None = None) -> Store:
    """Remove a dataset, or only one of its feature sets. The corpus table stays, with its alignment."""
    Store(location)  # a wrong path must not become a store
    with writing(location) as store:
        is_leftover = not feature and name in store.folder.names()  # of a removal that was cut short
        group = store.group(check_name("dataset", name)) if is_leftover else store.dataset_group(name)
        if feature is None:
            group.remove()
        elif feature in group.manifest().features:
            group.remove_feature(feature)
        else:
            raise unknown_name("feature set", feature, group.manifest().features)
    return store
