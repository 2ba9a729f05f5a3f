"""Content digests (XXH3, 128 bits) behind every fingerprint, checksum and cache key."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import xxhash


def digest(*parts: Any) -> str:
    """The digest of arrays and JSON-like values."""
    state = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biufmM":
            state.update(f"{part.dtype.str}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(json.dumps(part, sort_keys=True, default=json_value).encode())
        state.update(b"\0")
    return state.hexdigest()


def json_value(value: Any) -> Any:
    """For `json.dumps(default=...)`: NumPy values as Python's, anything else as text."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def bytes_digest(data: Any) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def random_keys(count: int, *seed: Any) -> np.ndarray:
    """Random integers to sort by. Raw PCG64 output is the same on every machine and NumPy version."""
    return np.random.PCG64(int(digest(*seed), 16)).random_raw(count)
