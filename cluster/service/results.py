"""Finished results on the service's disk, by key. The least recently used make room."""

from pathlib import Path

import numpy as np

from probes.cache import Cache

LIMIT = 5e9


class Results:
    def __init__(self, folder: Path) -> None:
        self._cache = Cache(folder, LIMIT)

    def save(self, key: str, data: bytes) -> bool:
        self._cache.save(key, [np.frombuffer(data, np.uint8)])
        self._cache.trim()
        return self._cache.has(key)

    def read(self, key: str) -> bytes | None:
        """None if it is absent or damaged."""
        data = self._cache.read(key)
        return None if data is None else data.tobytes()
