"""A Zarr group of block arrays: a dataset, or a corpus table. Its manifest lists what belongs to it."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from actstore.digest import digest
from actstore.errors import InputError, StoreError
from actstore.store.array import REPAIR, BlockArray
from actstore.store.folder import Folder

LABEL_BLOCK_ROWS = 65536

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


@dataclass(frozen=True)
class Group:
    folder: Folder

    @property
    def name(self) -> str:
        return self.folder.url.rpartition("/")[2]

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

    def put(self, name: str, dims: tuple[str, ...], values: np.ndarray) -> None:
        """Make sure that a small array holds `values`."""
        block_rows = max(1, min(len(values), LABEL_BLOCK_ROWS))
        attrs = {"fingerprint": digest(values)}
        array = BlockArray(self.folder / name, dims, values.shape, values.dtype, block_rows, attrs).ensure()
        if array.missing():
            array.write_whole(values)

    def get(self, name: str) -> np.ndarray:
        """The whole of an array that has no layers."""
        array = self.array(name)
        checksums = array.record().checksums[0]
        chunks = [array.read_chunk(0, block, checksums[block], array.new_buffer()) for block in checksums]
        return np.concatenate(chunks)[: array.rows]

    def content_digest(self) -> str:
        """Changes whenever a finished number or label does."""
        manifest = self.manifest()
        names = sorted(manifest.coordinates + manifest.variables)
        return digest({name: asdict(self.array(name).record()) for name in names})

    def faults(self) -> list[str]:
        """Read everything, and say what is missing, damaged, stale or unfinished."""
        found: list[str] = []
        try:
            manifest = self.manifest()
        except StoreError as error:
            return [str(error)]
        for name in manifest.coordinates + manifest.variables:
            try:
                array = self.array(name)
                record = array.record()
                found += array.faults(record, record.checksums).values()
            except StoreError as error:
                found.append(str(error).removesuffix(f" {REPAIR}"))
        return found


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
