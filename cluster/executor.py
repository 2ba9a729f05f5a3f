"""Ray behind the `concurrent.futures.Executor` interface."""

import math
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from actstore.errors import ActstoreError
from actstore.work import Needs
from cluster.worker import Outcome, Worker, perform

RETRIES = 3
_ACTORS_PER_NODE = 8  # on CPUs; beyond that, actors get more threads instead


class RayExecutor(Executor):
    """Each submitted function is a one-core Ray task. Made by `cluster.connect`."""

    def __init__(self, session: AbstractContextManager[None]) -> None:
        self._session = session
        self._open = ExitStack()
        self._lock = threading.Lock()
        self._state = "new"
        self._running: set[Future[Any]] = set()

    def start(self) -> Any:
        """Connect, unless that is done, and return the `ray` module."""
        with self._lock:
            if self._state == "closed":
                raise RuntimeError("This executor has been shut down.")
            if self._state == "new":
                self._state = "closed"  # and stays so if Ray fails to start
                self._open.enter_context(self._session)
                self._ray = import_module("ray")  # only now, since the session's settings must come first
                self._task, self._state = self._ray.remote(perform), "open"
        return self._ray

    @property
    def slots(self) -> int:
        return max(1, int(self.start().cluster_resources().get("CPU", 1)))

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._submit(partial(fn, *args, **kwargs), gpus=0)

    def on_gpus(self) -> Executor:
        gpus = int(self.start().cluster_resources().get("GPU", 0))
        if not gpus:
            raise ActstoreError("This Ray has no GPU. Use device 'cpu'.")
        return _Submitter(partial(self._submit, gpus=1), slots=gpus)

    def _submit(self, work: Callable[[], Any], gpus: int) -> Future[Any]:
        ray = self.start()
        reference = self._task.options(num_cpus=1, num_gpus=gpus, max_retries=RETRIES).remote(
            1, not gpus, work
        )
        future: Future[Any] = Future()

        def deliver(done: Future[Outcome]) -> None:
            with suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    future.set_result(_unpack(done.result()))
                except Exception as error:
                    future.set_exception(error)

        def forget(_: Future[Any]) -> None:
            self._running.discard(future)
            if future.cancelled():
                ray.cancel(reference, force=True)
                future.set_running_or_notify_cancel()

        self._running.add(future)
        future.add_done_callback(forget)
        reference.future().add_done_callback(deliver)
        return future

    @contextmanager
    def workers(self, needs: Needs) -> Iterator[Executor]:
        """One actor for each GPU, or a few that share the CPUs. They end with the block."""
        ray = self.start()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        count, cpus, gpus = size_actors(nodes, needs)
        actor_class = ray.remote(Worker).options(
            num_cpus=cpus, num_gpus=gpus, max_restarts=-1, max_task_retries=RETRIES
        )
        actors = [actor_class.remote() for _ in range(min(count, needs.jobs))]
        ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for actor in actors:  # one that a busy cluster cannot place yet holds up no job
            actor.__ray_ready__.remote().future().add_done_callback(lambda _, actor=actor: ready.put(actor))

        def run(work: Callable[[], Any]) -> Any:
            actor = ready.get()
            try:
                return _unpack(ray.get(actor.perform.remote(max(1, int(cpus)), not gpus, work)))
            finally:
                ready.put(actor)

        threads = ThreadPoolExecutor(len(actors))
        try:
            yield _Submitter(lambda work: threads.submit(run, work), slots=len(actors))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for actor in actors:
                ray.kill(actor)
            threads.shutdown()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        running = list(self._running)
        if wait and not cancel_futures:
            futures.wait(running)
        for future in running:
            future.cancel()
        self._state = "closed"
        self._open.close()

    def __exit__(self, kind: object, *_: object) -> None:
        self.shutdown(cancel_futures=kind is not None)


def size_actors(nodes: list[dict[str, float]], needs: Needs) -> tuple[int, float, float]:
    """How many actors to start on these nodes, and the CPUs and GPUs of each."""
    with_gpus = [node for node in nodes if node.get("GPU")]
    if with_gpus:
        gpus = int(sum(node["GPU"] for node in with_gpus))
        each = math.ceil((needs.copies or gpus) / gpus)  # actors to a GPU
        cpus = min(4, *(node["CPU"] / (node["GPU"] * each) for node in with_gpus))
        return needs.copies or gpus, _share(cpus), _share(1 / each)
    if not nodes:
        raise ActstoreError("The Ray cluster has no node with CPUs. Start a worker node.")
    smallest = min(node["CPU"] for node in nodes)
    if needs.copies:
        return needs.copies, _share(min(smallest, sum(node["CPU"] for node in nodes) / needs.copies)), 0
    fit = max(1, min(_ACTORS_PER_NODE, int(min(node.get("memory", 0) for node in nodes) // needs.memory)))
    cpus = math.ceil(smallest / fit)
    return (
        sum(
            max(1, min(int(node["CPU"] // cpus), int(node.get("memory", 0) // needs.memory)))
            for node in nodes
        ),
        cpus,
        0,
    )


def _share(amount: float) -> float:
    """Ray takes whole numbers, or fractions of one."""
    return int(amount) if amount >= 1 else math.floor(amount * 100) / 100


def _unpack(outcome: Outcome) -> Any:
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=1)
    if outcome.error is not None:
        raise outcome.error
    return outcome.value


class _Submitter(Executor):
    def __init__(self, submit: Callable[[Callable[[], Any]], Future[Any]], slots: int) -> None:
        self._submit, self.slots = submit, slots

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._submit(partial(fn, *args, **kwargs))
