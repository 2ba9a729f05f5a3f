"""The service's jobs. Each request gets a ticket, and the tickets of identical requests share one task."""

import logging
import secrets
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from actstore.errors import ActstoreError
from actstore.store.store import Store
from cluster.executor import RayExecutor
from cluster.questions import Question
from cluster.service import wire
from cluster.service.results import Results
from cluster.service.schema import Job, RefusedError
from cluster.service.work import Board, Work, warm_up

log = logging.getLogger("actstore")

MOST_UNFINISHED = 64
_REMEMBERED_TICKETS = 10_000
_CORES_PER_JOB = 8


@dataclass
class _Task:
    future: Future[bytes]
    tickets: set[str] = field(default_factory=set)


class Jobs:
    def __init__(self, store: Store, executor: RayExecutor, results: Results, per_node: int | None) -> None:
        self._store, self._results, self._ray = store, results, executor.start()
        cores = int(min((node["CPU"] for node in executor.nodes().values()), default=1))
        self._executor = executor.with_threads(max(1, cores // (per_node or max(1, cores // _CORES_PER_JOB))))
        self._board = self._ray.remote(num_cpus=0, max_restarts=-1)(Board).remote()
        self._lock = threading.RLock()
        self._tasks: dict[str, _Task] = {}  # unfinished, by key
        self._ended: dict[str, Job] = {}  # failed or cancelled, by ticket
        self._executor.submit(warm_up)

    def submit(self, name: str, question: Question) -> Job:
        key = question.key(name, self._store)
        ticket = key + secrets.token_hex(8)
        with self._lock:
            if key not in self._tasks and self._results.read(key) is None:
                if len(self._tasks) >= MOST_UNFINISHED:
                    raise RefusedError(
                        429, f"{MOST_UNFINISHED} jobs are waiting. Ask again when some have ended."
                    )
                task = _Task(
                    self._executor.submit(Work(self._store.folder.url, name, question, key, self._board))
                )
                self._tasks[key], task.tickets = task, {ticket}
                task.future.add_done_callback(partial(self._finish, key, task))
            elif key in self._tasks:
                if len(self._tasks[key].tickets) >= _REMEMBERED_TICKETS:
                    raise RefusedError(
                        429, "Too many requests wait for this result. Ask again when it is done."
                    )
                self._tasks[key].tickets.add(ticket)
            if key in self._tasks:
                return Job(id=ticket, state="queued", progress=0, result=key)
        return self.status(ticket)

    def is_pending(self, ticket: str) -> bool:
        return ticket[:32] in self._tasks and ticket not in self._ended

    def status(self, ticket: str) -> Job:
        key = ticket[:32]
        with self._lock:
            is_pending, ended = self.is_pending(ticket), self._ended.get(ticket)
        if ended:
            return ended
        if is_pending:
            share = self._share(key)
            return Job(
                id=ticket, state="queued" if share is None else "running", progress=share or 0, result=key
            )
        if (data := self._results.read(key)) is None:
            raise RefusedError(
                404, "There is no such job, or the service restarted before it ended. Ask again."
            )
        return Job(
            id=ticket, state="done", progress=1, result=key, warnings=wire.request_of(data)["warnings"]
        )

    def cancel(self, ticket: str) -> Job:
        """The work stops once nobody else waits for it."""
        with self._lock:
            if (task := self._tasks.get(ticket[:32])) and ticket in task.tickets:
                task.tickets.remove(ticket)
                self._end(ticket, "cancelled")
                if not task.tickets:
                    task.future.cancel()
        return self.status(ticket)

    def _share(self, key: str) -> Any:
        with suppress(self._ray.exceptions.RayError):
            return self._ray.get(self._board.read.remote(key), timeout=1)

    def _finish(self, key: str, task: _Task, future: Future[bytes]) -> None:
        fault = ""
        try:
            if not future.cancelled() and not self._results.save(key, future.result()):
                fault = "The service cannot write to its results folder. Free its disk, and ask again."
        except ActstoreError as error:
            fault = str(error)
        except Exception:
            log.exception("The job %s failed.", key)
            fault = "The job failed unexpectedly. The service's log has the details."
        with self._lock:
            for ticket in task.tickets if fault else ():
                self._end(ticket, "failed", fault)
            del self._tasks[key]
            if not future.cancelled() or not task.tickets:  # otherwise Ray is shutting down
                self._board.clear.remote(key)

    def _end(self, ticket: str, state: Any, error: str = "") -> None:
        self._ended[ticket] = Job(id=ticket, state=state, progress=0, result=ticket[:32], error=error[:4000])
        if len(self._ended) > _REMEMBERED_TICKETS:
            del self._ended[next(iter(self._ended))]
