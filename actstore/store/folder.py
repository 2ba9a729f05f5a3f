"""A folder on a local disk or behind a URL."""

import json
import os
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from actstore.digest import json_value
from actstore.errors import StoreError

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Folder:
    url: str

    @classmethod
    def at(cls, location: Location) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        # Absolute, because workers have their own working directory.
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @cached_property
    def _fs(self) -> fsspec.AbstractFileSystem:
        protocol = "file" if self.is_local else self.url.partition("://")[0]
        return fsspec.filesystem(protocol, use_listings_cache=False)

    def names(self) -> list[str]:
        try:
            paths = self._fs.ls(self.url, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def has(self, name: str) -> bool:
        return bool(self._fs.exists(f"{self.url}/{name}"))

    def size(self) -> int:
        return int(self._fs.du(self.url)) if self._fs.exists(self.url) else 0

    def read(self, name: str) -> bytes:
        return bytes(self._fs.cat_file(f"{self.url}/{name}"))

    def read_into(self, name: str, buffer: np.ndarray) -> np.ndarray:
        """The part of `buffer` that the file filled."""
        with self._fs.open(f"{self.url}/{name}", "rb") as file:
            return buffer[: file.readinto(buffer.data)]

    def write(self, name: str, data: Any) -> None:
        """Readers see the old file or the whole new one."""
        if not self.is_local:
            self._fs.pipe_file(f"{self.url}/{name}", bytes(data))
            return
        path = Path(self.url, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def read_json(self, name: str) -> Any:
        """The file's value, or None if there is no such file."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            raise StoreError(f"{self.url}/{name} is damaged ({error}).") from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, default=json_value).encode())

    def read_group(self) -> dict[str, Any] | None:
        """The attributes of the Zarr group here, if there is one."""
        metadata = self.read_json("zarr.json")
        return metadata and metadata.get("attributes", {})

    def write_group(self, attributes: dict[str, Any]) -> None:
        self.write_json("zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes})

    def remove(self) -> None:
        if self._fs.exists(self.url):
            self._fs.rm(self.url, recursive=True)

    def move(self, target: "Folder") -> None:
        self._fs.mv(self.url, target.url, recursive=True)
