"""Long-lived Ray actors behind an executor. The pool follows the cluster as nodes join and leave."""

import logging
import math
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from actstore.errors import StorageError
from actstore.work import Needs
from cluster.worker import ATTEMPTS, Setting, Worker, unpack

log = logging.getLogger("actstore")

Nodes = dict[str, dict[str, float]]
"""The resources of each living node that has CPUs, by its id."""

_ACTORS_PER_NODE = 8  # on CPUs; beyond that, actors get more threads instead
_SURVEY_SECONDS = 1.0


@dataclass(frozen=True)
class Share:
    """How many actors a node gets, and what each declares."""

    count: int
    cpus: float
    gpus: float
    memory: int


def share_node(node: dict[str, float], needs: Needs, nodes: int) -> Share:
    """One actor to a GPU, or a few that share the CPUs; or this node's part of the copies asked for."""
    cpus, gpus, memory = node["CPU"], node.get("GPU", 0), node.get("memory", 0)
    if needs.copies:
        count = math.ceil(needs.copies / nodes)
    elif gpus:
        count = int(gpus)
    else:
        fit = max(1, min(_ACTORS_PER_NODE, needs.jobs, int(memory // needs.memory)))
        count = int(cpus // math.ceil(cpus / fit))
    each_gpu = 1 / math.ceil(count / gpus) if gpus else 0
    each_cpu = min(4, cpus / count) if gpus else cpus / count  # a GPU node keeps the rest for feature tasks
    return Share(count, _amount(each_cpu), _amount(each_gpu), int(min(needs.memory, 0.9 * memory / count)))


def _amount(amount: float) -> float:
    """Ray takes whole numbers, or fractions of one."""
    return int(amount) if amount >= 1 else math.floor(amount * 100) / 100


@dataclass(eq=False)
class _Actor:
    handle: Any
    node: str
    share: Share


@dataclass
class _Task:
    work: Callable[[], Any]
    future: Future[Any]
    failures: int = 0


class ActorPool(Executor):
    """One thread owns all the state. Everything that happens reaches it as a function on a queue."""

    def __init__(
        self, ray: Any, needs: Needs, nodes: Callable[[], Nodes], checks: Callable[[], tuple[Any, ...]]
    ) -> None:
        self._ray, self._needs, self._nodes, self._checks = ray, needs, nodes, checks
        self._class = ray.remote(Worker)
        self._events: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._actors: list[_Actor] = []
        self._idle: deque[_Actor] = deque()
        self._waiting: deque[_Task] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._failure: Exception | None = None
        self._on_gpus, self._failed_starts = False, 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def slots(self) -> int:
        return max(1, len(self._actors))

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        task = _Task(partial(fn, *args, **kwargs), Future())
        self._unfinished.add(task.future)
        task.future.add_done_callback(self._unfinished.discard)
        self._events.put(partial(self._waiting.append, task))
        if self._failure:
            raise self._failure
        return task.future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the actors at once, whatever they are doing."""
        self._events.put(None)
        self._thread.join()
        for future in list(self._unfinished):
            future.cancel()
        for actor in self._actors:
            self._ray.kill(actor.handle)

    def _run(self) -> None:
        surveyed = -math.inf
        try:
            while True:
                if time.monotonic() > surveyed + _SURVEY_SECONDS:
                    self._grow()
                    surveyed = time.monotonic()
                while self._idle and self._waiting:
                    self._send(self._idle.popleft(), self._waiting.popleft())
                with suppress(queue.Empty):
                    if (event := self._events.get(timeout=_SURVEY_SECONDS)) is None:
                        return
                    event()
        except Exception as error:  # nobody may be left waiting for this thread
            self._failure = error
            for future in list(self._unfinished):
                with suppress(InvalidStateError):
                    future.set_exception(error)

    def _grow(self) -> None:
        """Start the actors that the nodes lack, evenly. Once there are GPUs, only their nodes count."""
        nodes, needs = self._nodes(), self._needs
        self._on_gpus |= any(node.get("GPU") for node in nodes.values())
        nodes = {name: node for name, node in nodes.items() if node.get("GPU") or not self._on_gpus}
        shares = {name: share_node(node, needs, len(nodes)) for name, node in nodes.items()}
        placed = Counter(actor.node for actor in self._actors)
        while len(self._actors) < min(needs.copies or math.inf, needs.jobs):
            if not (roomy := [name for name in shares if placed[name] < shares[name].count]):
                break
            node = min(roomy, key=placed.__getitem__)
            placed[node] += 1
            self._start(node, shares[node])

    def _start(self, node: str, share: Share) -> None:
        strategy = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        options = {"num_cpus": share.cpus, "num_gpus": share.gpus, "memory": share.memory}
        actor = _Actor(self._class.options(**options, scheduling_strategy=strategy).remote(), node, share)
        self._actors.append(actor)
        # One that a busy node cannot place yet holds up no job.
        self._when_done(actor.handle.__ray_ready__.remote(), partial(self._started, actor))

    def _started(self, actor: _Actor, ready: Future[Any]) -> None:
        if ready.exception() is None:
            self._failed_starts = 0
            self._idle.append(actor)
            return
        self._drop(actor)
        self._failed_starts += 1
        if not self._actors and self._failed_starts > 4 * ATTEMPTS:
            unpack(ready)

    def _send(self, actor: _Actor, task: _Task) -> None:
        if task.future.cancelled():
            self._idle.appendleft(actor)
            return
        setting = Setting(max(1, int(actor.share.cpus)), not actor.share.gpus, self._checks())
        self._when_done(actor.handle.perform.remote(setting, task.work), partial(self._finished, actor, task))

    def _finished(self, actor: _Actor, task: _Task, done: Future[Any]) -> None:
        error = done.exception()
        has_died = error is not None and not isinstance(error, self._ray.exceptions.RayTaskError)
        if has_died:
            self._drop(actor)
            log.warning("A worker was lost. Its job runs again.")
        else:
            self._idle.append(actor)
        if has_died or isinstance(error, StorageError):
            task.failures += actor.node in self._nodes()  # a pre-empted node is not the job's fault
            if task.failures < ATTEMPTS:
                self._waiting.appendleft(task)
                return
        with suppress(InvalidStateError):  # cancelled meanwhile
            try:
                task.future.set_result(unpack(done))
            except Exception as raised:
                task.future.set_exception(raised)

    def _drop(self, actor: _Actor) -> None:
        self._actors.remove(actor)
        self._ray.kill(actor.handle)

    def _when_done(self, reference: Any, handle: Callable[[Future[Any]], None]) -> None:
        reference.future().add_done_callback(lambda done: self._events.put(partial(handle, done)))
