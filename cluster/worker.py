"""What runs inside a Ray task or actor, around the unit of work, and how its outcome comes back."""

import os
import socket
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from actstore.errors import ActstoreError, StorageError, WorkerLostError

ATTEMPTS = 3
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")

_passed: set[Callable[[], None]] = set()
_limited: list[tuple[int, int]] = []  # the threads and the count of modules when BLAS was last limited


@dataclass(frozen=True)
class Setting:
    threads: int
    hide_gpus: bool
    checks: tuple[Callable[[], None], ...]  # each process passes each once


@dataclass(frozen=True)
class Outcome:
    """Warnings and users' errors travel back as they are, to be raised where the user is."""

    value: Any
    error: ActstoreError | None
    warnings: list[Warning]


def perform(setting: Setting, work: Callable[[], Any]) -> Outcome:
    """Keep to the threads and devices that were asked for, whatever the worker inherited."""
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(setting.threads)))
    if setting.hide_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if _limited != [(setting.threads, len(sys.modules))]:  # finding the libraries takes milliseconds
        threadpool_limits(setting.threads)
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(setting.threads)
        _limited[:] = [(setting.threads, len(sys.modules))]
    value = error = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            _check_node(setting.checks)
            value = work()
        except StorageError:
            raise  # to be tried again
        except ActstoreError as raised:
            error = raised
    return Outcome(value, error, [each.message for each in caught if isinstance(each.message, UserWarning)])


def _check_node(checks: tuple[Callable[[], None], ...]) -> None:
    for check in checks:
        try:
            if check not in _passed:
                check()
        except ActstoreError as error:
            address = sys.modules["ray"].util.get_node_ip_address()
            raise type(error)(
                f"The node {socket.gethostname()} ({address}) cannot take part. {error}"
            ) from None
        _passed.add(check)


class Worker:
    """An actor. What its jobs load, such as a model, stays loaded for the next."""

    def perform(self, setting: Setting, work: Callable[[], Any]) -> Outcome:
        return perform(setting, work)


def unpack(done: Future[Outcome]) -> Any:
    """In the driver: the value, or the error that the work raised or that ended its worker."""
    from ray.exceptions import RayError, RayTaskError

    try:
        outcome = done.result()
    except StorageError as error:
        raise getattr(error, "cause", error) from None
    except RayTaskError:
        raise
    except RayError as error:
        raise WorkerLostError(
            f"A worker died {ATTEMPTS} times on the same work ({type(error).__name__}). The usual "
            "cause is too "
            "little memory: use fewer workers or larger nodes, and run the command again to resume."
        ) from None
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=1)
    if outcome.error is not None:
        raise outcome.error
    return outcome.value
