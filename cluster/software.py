"""The check that a node runs the same code as the driver."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import actstore
import cluster
import probes
from actstore.digest import digest, file_digest
from actstore.errors import ActstoreError

_LIBRARIES = ("numpy", "scipy", "torch", "transformers")  # those that shape the numbers


@cache
def describe_software() -> tuple[str, ...]:
    files = [
        file
        for package in (actstore, probes, cluster)
        for file in sorted(Path(package.__path__[0]).rglob("*.py"))
    ]
    code = digest([file_digest(file) for file in files])[:8]
    return (
        f"actstore {version('actstore')} (code {code})",
        *(f"{name} {version(name).partition('+')[0]}" for name in _LIBRARIES),
    )


@dataclass(frozen=True)
class SameSoftware:
    expected: tuple[str, ...]

    def __call__(self) -> None:
        for here, expected in zip(describe_software(), self.expected, strict=True):
            if here != expected:
                raise ActstoreError(
                    f"It has {here}, and the driver has {expected}. Install the same on every node."
                )
