"""Running units of work in this process or on any `concurrent.futures.Executor`."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol, TypeVar, runtime_checkable

from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Needs:
    """What each copy of a long-lived worker, such as a loaded model, asks of a cluster."""

    jobs: int
    memory: int
    copies: int | None = None


@runtime_checkable
class Cluster(Protocol):
    """An executor that can keep workers alive between jobs, and place work on GPUs."""

    def workers(self, needs: Needs) -> AbstractContextManager[Executor]:
        """An executor whose tasks run on a few dedicated processes, one to a GPU where there are GPUs."""

    def on_gpus(self) -> Executor:
        """An executor whose tasks each get a GPU."""


def cores() -> int:
    """The cores this process may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(limit)) if limit.isdigit() and int(limit) else usable


def slots(executor: Executor | None) -> int:
    """How many tasks can run at once."""
    return 1 if executor is None else getattr(executor, "slots", cores())


def completed(
    function: Callable[[T], R], jobs: Iterable[T], executor: Executor | None
) -> Iterator[tuple[T, R]]:
    """Each job with its result, as they finish. Jobs are drawn only as fast as they can be run."""
    if executor is None:
        yield from ((job, function(job)) for job in jobs)
        return
    running: dict[Future[R], T] = {}
    room = 2 * slots(executor)

    def finished() -> Iterator[tuple[T, R]]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()

    try:
        for job in jobs:
            running[executor.submit(function, job)] = job
            if len(running) >= room:
                yield from finished()
        while running:
            yield from finished()
    finally:
        for future in running:
            future.cancel()


def run_with_progress(
    function: Callable[[Any], int], jobs: Iterable[Any], executor: Executor | None, *, title: str, total: int
) -> None:
    """Run jobs that each return how much of `total` they did."""
    pause = 0.1 if sys.stderr.isatty() else 20  # keeps log files short
    with tqdm(total=total, desc=title, unit="", mininterval=pause) as bar:
        for _, amount in completed(function, jobs, executor):
            bar.update(amount)


_inside_pool = threading.local()


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over this process's cores, which the items share with their BLAS calls."""
    items = list(items)
    threads = min(len(items), cores())
    if threads <= 1 or getattr(_inside_pool, "is_set", False):
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_inside_pool, "is_set", True))
    with _blas_threads(cores() // threads):
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is limited too)

    return ThreadpoolController().select(user_api="blas")


_blas_lock = threading.Lock()


@contextmanager
def _blas_threads(count: int) -> Iterator[None]:
    """The limit is global, so of overlapping callers only the first sets and restores it."""
    if not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        _blas_lock.release()
