"""The audio paths that a corpus names: where they lead, and whether a file is there."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from actstore.store.folder import Folder, check_url
from actstore.tables import TEXT

_TRIED = 20  # paths, to tell which folder they are all relative to


def resolve(paths: pd.Series, bases: Sequence[Folder]) -> pd.Series:
    """Full paths, with relative ones under the base that holds most of a sample of them."""
    paths = paths.str.replace("\\", "/", regex=False)
    named = paths[paths != ""]
    sample = list(named.iloc[:: len(named) // _TRIED + 1])
    base = min(bases, key=lambda each: len(absent(_join(each, path) for path in sample)))
    return pd.Series([path and _join(base, path) for path in paths], paths.index, TEXT)


def _join(base: Folder, path: str) -> str:
    if "://" in path:
        return check_url(path)
    if re.match("/|[A-Za-z]:/", path):
        return path
    protocol, mark, folder = base.url.rpartition("://")
    return protocol + mark + posixpath.normpath(f"{folder}/{path}")


def absent(files: Iterable[str]) -> set[str]:
    """Object storage is asked once for each folder, not for each file."""
    missing, remote = set(), defaultdict(set)
    for file in files:
        if "://" in file:
            folder, name = Folder.holding(file)
            remote[folder].add(name)
        elif not os.path.isfile(file):  # noqa: PTH113  (several times faster than Path)
            missing.add(file)
    return missing.union(
        f"{folder}/{name}" for folder, names in remote.items() for name in names.difference(folder.names())
    )


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
