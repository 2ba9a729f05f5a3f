"""Routes that start, follow and cancel probe jobs."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from fastapi.concurrency import run_in_threadpool

from actstore.store.store import Store
from cluster.preflight import check_question, one_row
from cluster.questions import Question
from cluster.service.data_routes import opened
from cluster.service.jobs import Jobs
from cluster.service.schema import QUESTIONS, Job

Ticket = Annotated[str, Path(pattern="^[0-9a-f]{48}$")]


def job_routes(store: Store, jobs: Jobs) -> APIRouter:
    routes = APIRouter(tags=["jobs"])

    def add_probe(probe: str, kind: Any) -> None:
        @routes.post(f"/datasets/{{name}}/{probe}", status_code=202, name=probe)
        def start(name: str, question: kind) -> Job:
            """Start a job. Its options are those of the function of this name in `probes`."""
            asked: Question = question
            others = (other for other in asked.other_datasets() if other in store)
            schemas = {each: one_row(opened(store, each)) for each in (name, *others)}
            check_question(asked.model_copy(update={"datasets": [name]}), schemas)
            return jobs.submit(name, asked)

    for kind in QUESTIONS:
        add_probe(kind.probe, kind)

    @routes.get("/jobs/{ticket}")
    async def job(ticket: Ticket, wait: Annotated[float, Query(ge=0, le=60)] = 0) -> Job:
        """A job's state, once it has ended or `wait` seconds have passed."""
        deadline = time.monotonic() + wait
        while jobs.is_pending(ticket) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return await run_in_threadpool(jobs.status, ticket)

    @routes.delete("/jobs/{ticket}")
    def cancel(ticket: Ticket) -> Job:
        """Cancel a job. Its work goes on only if an identical request still waits for it."""
        return jobs.cancel(ticket)

    return routes
