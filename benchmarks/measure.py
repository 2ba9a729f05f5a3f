"""Timing, memory and agreement."""

import multiprocessing
import os
import platform
import re
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from actstore.labels import stored_labels
from actstore.work import cores


def machine():
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "torch", "scikit-learn", "himalaya")
    )
    return f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}; {libraries}"


def timed(function):
    start = time.perf_counter()
    value = function()
    return time.perf_counter() - start, value


def median_time(function, *, cold, runs=3):
    """With `cold`, every run starts with no cached statistics."""
    seconds = []
    for _ in range(runs):
        if cold:
            shutil.rmtree(os.environ["ACTSTORE_CACHE"], ignore_errors=True)
            stored_labels.cache_clear()
        elapsed, value = timed(function)
        seconds.append(elapsed)
    return statistics.median(seconds), value


def peak_gigabytes(pid="self"):
    """A process's highest resident memory so far (Linux)."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e9


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def agree(what, ours, theirs, tolerance):
    """A benchmark whose two sides disagree is void."""
    if not abs(ours - theirs) <= tolerance:
        raise AssertionError(f"{what}: ours {ours}, the peer's {theirs}")
    return f"{what} differs by {abs(ours - theirs):.1e}"
