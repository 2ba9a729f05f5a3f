"""A Zarr group of block arrays: a dataset, or a corpus table. Its manifest lists what belongs to it."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from actstore.digest import digest
from actstore.errors import InputError, StoreError
from actstore.store.array import REPAIR, BlockArray
from actstore.store.column import Column, Sliced
from actstore.store.folder import Folder

LABEL_BLOCK_ROWS = 65536
CORPUS_PREFIX = "_corpus-"

Recipe = dict[str, Any]
"""Everything that shaped some numbers, as a flat mapping of JSON values."""


@dataclass
class Manifest:
    recipe: Recipe
    notes: dict[str, Any] = field(default_factory=dict)  # provenance that does not change the numbers
    coordinates: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    features: dict[str, Recipe] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # utterances with no rows in the plan

    @property
    def fingerprint(self) -> str:
        return digest(self.recipe)

    @property
    def labels(self) -> list[str]:
        """The coordinates that no feature brought."""
        brought = {column_dim(name) for feature in self.features.values() for name in feature["variables"]}
        return [name for name in self.coordinates if name not in brought]


@dataclass(frozen=True)
class Group:
    folder: Folder

    @property
    def name(self) -> str:
        return self.folder.name

    def exists(self) -> bool:
        return self.folder.has("zarr.json")

    def manifest(self) -> Manifest:
        attributes = self.folder.read_group() or {}
        if "actstore" not in attributes:
            raise StoreError(f"{self.folder} has lost its manifest. Delete that folder and make it again.")
        return Manifest(**attributes["actstore"])

    def save(self, manifest: Manifest) -> None:
        # xarray reads `coordinates`, a space-separated list, to tell row labels from data.
        listed = " ".join(name for name in manifest.coordinates if " " not in name)
        attributes = {"coordinates": listed, "actstore": asdict(manifest)}
        if attributes != self.folder.read_group():
            self.folder.write_group(attributes)

    def array(self, name: str) -> BlockArray:
        return BlockArray.open(self.folder / name)

    def column(self, name: str) -> Column:
        return Column(self.array(name))

    def put(
        self,
        name: str,
        dims: tuple[str, ...],
        values: np.ndarray | Sliced,
        content: str = "",
        block_rows: int = LABEL_BLOCK_ROWS,
    ) -> None:
        """Make sure that an array without layers holds `values`. Sliced ones come with their digest."""
        attrs, block_rows = (
            {"fingerprint": content or digest(values)},
            max(1, min(values.shape[0], block_rows)),
        )
        array = BlockArray(self.folder / name, dims, values.shape, values.dtype, block_rows, attrs).ensure()
        if array.missing():
            array.write_whole(values)

    def remove(self) -> None:
        """The manifest goes first, so that a dataset is never seen half removed."""
        (self.folder / "zarr.json").remove()
        self.folder.remove()

    def remove_feature(self, feature: str) -> None:
        manifest = self.manifest()
        variables = manifest.features.pop(feature)["variables"]
        gone = {*variables, *map(column_dim, variables)}
        manifest.notes.pop(f"{feature}_gaps", None)
        manifest.variables = [name for name in manifest.variables if name not in gone]
        manifest.coordinates = [name for name in manifest.coordinates if name not in gone]
        self.save(manifest)
        for name in gone:
            (self.folder / check_name("variable", name)).remove()

    def content_digest(self) -> str:
        """Changes whenever a finished number or label does."""
        manifest = self.manifest()
        names = sorted(manifest.coordinates + manifest.variables)
        return digest(manifest.features, {name: vars(self.array(name).record()) for name in names})

    def faults(self, names: Sequence[str] | None = None, executor: Executor | None = None) -> list[str]:
        """Read these arrays or all, and say what is missing, damaged, stale or unfinished."""
        found: list[str] = []
        try:
            manifest = self.manifest()
        except StoreError as error:
            return [str(error)]
        for name in names or manifest.coordinates + manifest.variables:
            try:
                array = self.activations(manifest) if name == "activations" else self.array(name)
                record = array.record()
                found += array.faults(record, record.checksums, executor).values()
            except StoreError as error:
                found.append(str(error).removesuffix(f" {REPAIR}"))
        return found

    def activations(self, manifest: Manifest) -> BlockArray:
        array = self.array("activations")
        if array.attrs.get("fingerprint") != manifest.fingerprint:
            raise StoreError(f"{array.folder} is stale: it was made for another dataset. {REPAIR}")
        return array


def column_dim(variable: str) -> str:
    return f"{variable}_column"


def check_name(kind: str, name: object) -> str:
    """Names become folders, so they may not climb out of the store or shadow its own files."""
    if not isinstance(name, str) or name == "zarr.json" or not re.fullmatch(r"[^\W_][\w .+@=-]{0,127}", name):
        raise InputError(
            f"{name!r} cannot name a {kind}. Start with a letter or digit, and go on with letters, digits, "
            "spaces and . _ + @ = - (128 at most)."
        )
    return name


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """How two recipes differ, for a message."""
    return "; ".join(
        f"{key} (stored: {stored.get(key)}, now: {wanted.get(key)})"
        for key in {**wanted, **stored}
        if stored.get(key) != wanted.get(key)
    )
