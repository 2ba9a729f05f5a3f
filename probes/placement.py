"""Running a probe's tasks here or on an executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

from actstore.work import Cluster, completed
from probes.device import Device

T = TypeVar("T")
R = TypeVar("R")


def pool_for(executor: Executor | None, device: Device) -> Executor | None:
    return executor.on_gpus() if device.is_gpu and isinstance(executor, Cluster) else executor


def run_tasks(
    task: Callable[[T], R], jobs: Sequence[T], executor: Executor | None, device: Device
) -> list[R]:
    """Results in the order of the jobs."""
    results = {id(job): result for job, result in completed(task, jobs, pool_for(executor, device))}
    return [results[id(job)] for job in jobs]
