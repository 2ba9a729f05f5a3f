"""Running units of work in this process or on any `concurrent.futures.Executor`."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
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

    is_remote: bool  # it may have other machines

    def workers(self, needs: Needs) -> AbstractContextManager[Executor]:
        """An executor whose tasks run on a few dedicated processes, one to a GPU where there are GPUs."""

    def on_gpus(self) -> Executor:
        """An executor whose tasks each get a GPU."""

    def requiring(self, check: Callable[[], None]) -> AbstractContextManager[None]:
        """Run a check on every node now, and in each worker before its first task."""


def near_data(executor: Executor | None) -> Executor | None:
    """For work that only reads: a cluster's nodes, but on one machine this process's threads are quicker."""
    return executor if isinstance(executor, Cluster) and executor.is_remote else None


def read_map(function: Callable[[T], R], items: Iterable[T], executor: Executor | None) -> list[R]:
    """Map a function that only reads, near the data."""
    cluster = near_data(executor)
    return list(in_order(function, items, cluster)) if cluster else thread_map(function, items)


def placed(
    executor: Executor | None, *, jobs: int, memory: int, copies: int | None
) -> AbstractContextManager[Executor | None]:
    has_workers = memory and isinstance(executor, Cluster)
    return executor.workers(Needs(jobs, memory, copies)) if has_workers else nullcontext(executor)  # type: ignore[union-attr]


def cores() -> int:
    """The cores this process may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(limit)) if limit.isdigit() and int(limit) else usable


def slots(executor: Executor | None) -> int:
    """How many tasks can run at once."""
    return 1 if executor is None else getattr(executor, "slots", cores())


_this_thread = threading.local()


def completed(
    function: Callable[[T], R], jobs: Iterable[T], executor: Executor | None, *, tolerate: Any = ()
) -> Iterator[tuple[T, R]]:
    """Each job with its result, as they finish. Jobs are drawn only as fast as they can be run.

    An error of a kind to `tolerate` takes the place of its job's result.
    """
    if executor is None:
        for job in jobs:
            check_stop()
            yield job, function(job)
        return
    running: dict[Future[Any], T] = {}

    def finished() -> Iterator[tuple[T, Any]]:
        check_stop()
        for future in wait(running, 0.5, FIRST_COMPLETED).done:
            yield (
                running.pop(future),
                future.exception() if isinstance(future.exception(), tolerate) else future.result(),
            )

    try:
        for job in jobs:
            running[executor.submit(function, job)] = job
            while len(running) >= 2 * slots(executor):  # asked each time, as nodes come and go
                yield from finished()
        while running:
            yield from finished()
    finally:
        for future in running:
            future.cancel()


def in_order(function: Callable[[T], R], jobs: Iterable[T], executor: Executor | None) -> Iterator[R]:
    """The results in the order of the jobs, with only a few of them waiting at any time."""
    if executor is None:
        yield from map(function, jobs)
        return
    running: deque[Future[R]] = deque()
    try:
        for job in jobs:
            running.append(executor.submit(function, job))
            while len(running) >= 3 * slots(executor):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


@contextmanager
def beside(task: Callable[[], object]) -> Iterator[None]:
    """Run a task in another thread during the block. If the block fails, the task stops at its next job."""
    stop = threading.Event()
    with ThreadPoolExecutor(1, initializer=lambda: setattr(_this_thread, "stop", stop)) as pool:
        future = pool.submit(task)
        try:
            yield
            future.result()
        finally:
            stop.set()


def check_stop() -> None:
    """End a task that runs `beside` a block that has failed."""
    if hasattr(_this_thread, "stop") and _this_thread.stop.is_set():
        raise CancelledError


def progress(title: str, total: int) -> tqdm:
    pause = 0.1 if sys.stderr.isatty() else 20  # keeps log files short
    return tqdm(total=total, desc=title, unit="", mininterval=pause)


def io_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """For small requests to object storage, which mostly wait."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over this process's cores, which the items share with their BLAS calls."""
    items = list(items)
    threads = min(len(items), cores())
    if threads <= 1 or hasattr(_this_thread, "is_pooled"):
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_this_thread, "is_pooled", True))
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
