"""Ray behind the `concurrent.futures.Executor` interface."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

from actstore.errors import ActstoreError, StorageError, WorkerLostError
from actstore.work import Needs
from cluster.pool import ActorPool, Nodes
from cluster.software import SameSoftware, describe_software
from cluster.worker import ATTEMPTS, Outcome, Setting, perform, unpack

log = logging.getLogger("actstore")

TASK_MEMORY = 2**30


class RayExecutor(Executor):
    """Each submitted function is a one-core Ray task. Made by `cluster.connect`."""

    def __init__(self, session: AbstractContextManager[None], *, is_remote: bool) -> None:
        self.is_remote, self._session = is_remote, session
        self._open = ExitStack()
        self._lock = threading.RLock()
        self._state = "new"
        self._running: set[Future[Any]] = set()
        self._checks: tuple[Callable[[], None], ...] = ()
        self._survey: tuple[float, Nodes] = (0, {})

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
                try:
                    if self.is_remote:
                        self._open.enter_context(self.requiring(SameSoftware(describe_software())))
                except BaseException:
                    self.shutdown(cancel_futures=True)
                    raise
        return self._ray

    def nodes(self) -> Nodes:
        """As they were at most half a second ago."""
        ray, (until, known) = self.start(), self._survey
        if time.monotonic() < until:
            return known
        nodes = {
            each["NodeID"]: each["Resources"]
            for each in ray.nodes()
            if each["Alive"] and each["Resources"].get("CPU")
        }
        if not nodes and (known or not until):
            log.warning("The Ray cluster has no node with CPUs. Waiting for one to join.")
        self._survey = (time.monotonic() + 0.5, nodes)
        return nodes

    @property
    def slots(self) -> int:
        return max(1, int(sum(node["CPU"] for node in self.nodes().values())))

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._submit(partial(fn, *args, **kwargs))

    def with_threads(self, threads: int) -> Executor:
        """An executor whose tasks each get this many cores of one node."""
        return _Submitter(partial(self._submit, num_cpus=threads), slots=max(1, self.slots // threads))

    def on_gpus(self) -> Executor:
        gpus = int(sum(node.get("GPU", 0) for node in self.nodes().values()))
        if not gpus:
            raise ActstoreError("This Ray has no GPU. Use device 'cpu'.")
        return _Submitter(partial(self._submit, num_gpus=1), slots=gpus)

    @contextmanager
    def workers(self, needs: Needs) -> Iterator[Executor]:
        """One actor for each GPU, or a few that share each node's CPUs. They end with the block."""
        with ActorPool(self.start(), needs, self.nodes, lambda: self._checks) as pool:
            yield pool

    @contextmanager
    def requiring(self, check: Callable[[], None]) -> Iterator[None]:
        nodes = self.nodes()
        self._checks += (check,)
        try:
            strategy = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
            probes = {
                node: self._submit(bool, num_cpus=0, memory=0, scheduling_strategy=strategy(node, soft=False))
                for node in nodes
            }
            if faults := [fault for node, probe in probes.items() if (fault := self._fault(node, probe))]:
                raise ActstoreError("\n".join(faults))
            yield
        finally:
            self._checks = tuple(each for each in self._checks if each is not check)

    def _fault(self, node: str, probe: Future[Any]) -> str:
        """Why a node failed its check. One that died meanwhile is no fault."""
        from ray.exceptions import RayTaskError

        error = probe.exception()
        if isinstance(error, RayTaskError):
            (address,) = (each["NodeManagerAddress"] for each in self._ray.nodes() if each["NodeID"] == node)
            cause = str(error).strip().rpartition("\n")[2]
            return f"The node {address} cannot run actstore ({cause}). Install it in Ray's environment there."
        return (
            str(error) if isinstance(error, ActstoreError) and not isinstance(error, WorkerLostError) else ""
        )

    def _submit(self, work: Callable[[], Any], **options: Any) -> Future[Any]:
        memory = min([TASK_MEMORY, *(node.get("memory", 0) // 2 for node in self.nodes().values())])
        options = {"num_cpus": 1, "num_gpus": 0, "memory": int(memory)} | options
        task = self._task.options(**options, max_retries=ATTEMPTS - 1, retry_exceptions=[StorageError])
        reference = task.remote(
            Setting(max(1, options["num_cpus"]), not options["num_gpus"], self._checks), work
        )
        future: Future[Any] = Future()

        def deliver(done: Future[Outcome]) -> None:
            with suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    future.set_result(unpack(done))
                except Exception as error:
                    future.set_exception(error)

        def forget(_: Future[Any]) -> None:
            self._running.discard(future)
            if future.cancelled():
                self._ray.cancel(reference, force=True)
                future.set_running_or_notify_cancel()

        self._running.add(future)
        future.add_done_callback(forget)
        reference.future().add_done_callback(deliver)
        return future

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


class _Submitter(Executor):
    def __init__(self, submit: Callable[[Callable[[], Any]], Future[Any]], slots: int) -> None:
        self._submit, self.slots = submit, slots

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._submit(partial(fn, *args, **kwargs))
