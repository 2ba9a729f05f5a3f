"""A folder on a local disk or behind a URL.

Only a file that is truly absent raises `FileNotFoundError`. Any other failure is a `StorageError`, so that
an outage is never taken for missing data and "repaired".
"""

import errno
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from actstore.digest import json_value
from actstore.errors import InputError, StorageError, StoreError
from actstore.work import io_map

Location = str | os.PathLike[str]

_ABSENT = (FileNotFoundError, NotADirectoryError)


@dataclass(frozen=True)
class Folder:
    url: str

    @classmethod
    def at(cls, location: Location) -> "Folder":
        text = os.fspath(location).removeprefix("file://")
        if "://" not in text:  # absolute, because workers have their own working directory
            return cls(str(Path(text).expanduser().resolve()))
        return cls(check_url(text).rstrip("/"))

    @classmethod
    def holding(cls, file: str) -> tuple["Folder", str]:
        """A file's folder, and its name there."""
        folder, _, name = file.rpartition("/")
        return cls(folder), name

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Folder":
        return self if re.fullmatch(r"\w+://[^/]*|/?[^/]*", self.url) else Folder.holding(self.url)[0]

    @contextmanager
    def _access(self, verb: str, name: str = "", *, may_be_absent: bool = True) -> Iterator[Any]:
        file_system = _file_system("file" if self.is_local else self.url.partition("://")[0])
        try:
            yield file_system
        except Exception as error:  # each storage library has exceptions of its own
            if isinstance(error, FileExistsError) or (may_be_absent and isinstance(error, _ABSENT)):
                raise
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                cause = "the disk is full. Free some space"
            else:
                remedy = "permissions" if self.is_local else "bucket, the endpoint and the credentials"
                cause = f"{getattr(error, 'strerror', None) or error}. Check the {remedy}"
            raise StorageError(
                f"Cannot {verb} {self.url}/{name}: {cause}, and run the command again; it resumes."
            ) from None

    def names(self) -> list[str]:
        with suppress(*_ABSENT), self._access("list") as file_system:
            paths = os.listdir(self.url) if self.is_local else file_system.ls(self.url, detail=False)  # noqa: PTH208
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def files(self) -> list[str]:
        """The relative paths of all files below, except hidden ones. Links to folders are followed once."""
        with self._access("list") as file_system:
            if not self.is_local:
                start = len(file_system._strip_protocol(self.url)) + 1
                return sorted(
                    path[start:] for path in file_system.find(self.url) if "/." not in path[start - 1 :]
                )
        found, seen = [], set()
        for folder, subfolders, names in os.walk(self.url, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
            prefix = f"{folder}/"[len(self.url) + 1 :]
            found += [prefix + name for name in names if name[0] != "."]
        return sorted(found)

    def kind(self, name: str = "") -> str | None:
        """ "file", "directory", or None if there is nothing."""
        path = f"{self.url}/{name}".rstrip("/")
        with suppress(*_ABSENT), self._access("read", name) as file_system:
            return str(file_system.info(os.path.realpath(path) if self.is_local else path)["type"])
        return None

    def has(self, name: str) -> bool:
        return self.kind(name) is not None

    def size(self) -> int:
        with suppress(*_ABSENT), self._access("list") as file_system:  # a writer may remove files meanwhile
            return sum(each["size"] for each in file_system.find(self.url, detail=True).values())
        return 0

    @contextmanager
    def open(self, name: str) -> Iterator[Any]:
        """For reading part of a file, or a long one piece by piece."""
        with self._access("read", name) as file_system:
            file = file_system.open(f"{self.url}/{name}", "rb")
        with file:
            yield file

    def read(self, name: str) -> bytes:
        with self._access("read", name) as file_system:
            path = f"{self.url}/{name}"
            return Path(path).read_bytes() if self.is_local else bytes(file_system.cat_file(path))

    def read_into(self, name: str, buffer: np.ndarray) -> np.ndarray:
        """The part of `buffer` that the file filled."""
        if self.is_local:
            with self._access("read", name), Path(self.url, name).open("rb") as file:
                return buffer[: file.readinto(buffer.data)]
        data = np.frombuffer(self.read(name), np.uint8)[: len(buffer)]
        buffer[: len(data)] = data
        return buffer[: len(data)]

    def write(self, name: str, data: bytes) -> None:
        """Readers see the old file or the whole new one."""
        with self._access("write", name, may_be_absent=False) as file_system:
            if not self.is_local:
                file_system.pipe_file(f"{self.url}/{name}", data)
                return
            path = Path(self.url, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
            try:
                partial.write_bytes(data)
                partial.replace(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise

    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it is there, in one step, and say whether it was written."""
        with suppress(FileExistsError), self._access("write", name, may_be_absent=False) as file_system:
            file_system.pipe_file(f"{self.url}/{name}", data, mode="create")
            return True
        return False

    def read_json(self, name: str) -> Any:
        """The file's value, or None if there is no such file."""
        try:
            return json.loads(self.read(name))
        except _ABSENT:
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
        """Remove the folder with all that it holds, or the file of that name."""
        if self.kind():
            with suppress(*_ABSENT), self._access("remove") as file_system:
                file_system.rm(self.url, recursive=True)

    def move(self, target: "Folder") -> None:
        """Object storage cannot rename, so there the files are copied, and the folder's own come last."""
        with self._access("move") as file_system:
            if self.is_local:
                Path(self.url).rename(target.url)
                return
        files = self.files()
        with self._access("move", may_be_absent=False) as file_system:
            for names in (
                [each for each in files if "/" in each],
                [each for each in files if "/" not in each],
            ):
                io_map(lambda name: file_system.cp_file(f"{self.url}/{name}", f"{target.url}/{name}"), names)
        self.remove()


def read_file(file: str) -> bytes:
    folder, name = Folder.holding(file)
    return folder.read(name)


def check_url(url: str) -> str:
    """URLs end up in messages and records, so one that could hold a secret is refused, and not repeated."""
    if not re.fullmatch(r"(?!https?:|ftp:)[a-z][a-z0-9]*://[^@:/?]+(/(?!.*::)[^?]*)?", url):
        raise InputError(
            "A URL must look like s3://BUCKET/PATH, with no host, key or query in it. Put those in the "
            "environment: AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return url


@cache
def _file_system(protocol: str) -> Any:
    try:
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except ImportError as error:
        remedy = "Run `pip install s3fs`." if protocol == "s3" else str(error)
        raise InputError(f"{protocol}:// needs a package that is not installed. {remedy}") from None
    except ValueError:
        raise InputError(f"{protocol}:// is not a known kind of storage. Use a path or s3://.") from None
