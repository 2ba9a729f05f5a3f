"""What runs inside a Ray task or actor, around the unit of work."""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from actstore.errors import ActstoreError

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")


@dataclass(frozen=True)
class Outcome:
    """Warnings and users' errors travel back as they are, to be raised where the user is."""

    value: Any
    error: ActstoreError | None
    warnings: list[Warning]


def perform(threads: int, hide_gpus: bool, work: Callable[[], Any]) -> Outcome:
    """Keep to the threads and devices that were asked for, whatever the worker inherited."""
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(threads)))
    if hide_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    threadpool_limits(threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    value = error = None
    with warnings.catch_warnings(record=True) as caught:
        try:
            value = work()
        except ActstoreError as raised:
            error = raised
    return Outcome(value, error, [each.message for each in caught if isinstance(each.message, UserWarning)])


class Worker:
    """An actor. What its jobs load, such as a model, stays loaded for the next."""

    def perform(self, threads: int, hide_gpus: bool, work: Callable[[], Any]) -> Outcome:
        return perform(threads, hide_gpus, work)
