"""Statistics on the local disk, keyed by the content they came from. Nothing depends on a hit."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
import xxhash

from actstore.errors import InputError

DEFAULT_GIGABYTES = 10
_SUFFIX = ".statistics"
_VERSION = 1  # raise it whenever an entry would be computed differently


def cache_folder() -> Path:
    return Path(os.environ.get("ACTSTORE_CACHE") or platformdirs.user_cache_path("actstore")).expanduser()


class Cache:
    """Each entry is a file of raw numbers and their checksum. The least recently used go first."""

    def __init__(self, folder: Path | None = None, limit: float | None = None) -> None:
        self.folder = folder or cache_folder()
        gigabytes = os.environ.get("ACTSTORE_CACHE_GB", DEFAULT_GIGABYTES)
        try:
            self.limit = int(limit or float(gigabytes) * 1e9)
        except (ValueError, OverflowError):
            raise InputError(f"ACTSTORE_CACHE_GB must be a number, not {gigabytes!r}.") from None

    def has(self, key: str) -> bool:
        return self.limit > 0 and os.access(self._path(key), os.R_OK)

    def read(self, key: str) -> np.ndarray | None:
        """An entry's bytes, if it is there and whole."""
        try:
            size = self._path(key).stat().st_size - xxhash.xxh3_128().digest_size
        except OSError:
            return None
        data = np.empty(max(0, size), np.uint8)
        return data if self.load_into(key, [data]) else None

    def load_into(self, key: str, parts: Sequence[np.ndarray]) -> bool:
        """Fill arrays from an entry, and say whether it was there and whole."""
        state = xxhash.xxh3_128(key.encode())
        try:
            with self._path(key).open("rb") as file:
                for part in parts:
                    dense = part if part.flags.c_contiguous else np.empty(part.shape, part.dtype)
                    file.readinto(dense.data)
                    state.update(dense.data)
                    if dense is not part:
                        part[...] = dense
                is_whole = file.read() == state.digest()
        except OSError:
            return False
        with suppress(OSError):
            os.utime(self._path(key))
        return is_whole

    def save(self, key: str, parts: Sequence[np.ndarray]) -> None:
        if sum(part.nbytes for part in parts) >= self.limit:
            return
        state = xxhash.xxh3_128(key.encode())
        partial = self._path(uuid.uuid4().hex)
        with suppress(OSError):  # a full or read-only disk only costs speed; `trim` clears what is left
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with partial.open("wb") as file:
                for part in map(np.ascontiguousarray, parts):
                    state.update(part.data)
                    file.write(part.data)
                file.write(state.digest())
            partial.replace(self._path(key))

    def trim(self) -> None:
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}") if self.limit > 0 else ():
            with suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.limit:
                with suppress(OSError):
                    path.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.{_VERSION}{_SUFFIX}"
