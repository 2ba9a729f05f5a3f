"""The HTTP interface: datasets, slices, jobs and their results."""

from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from actstore.errors import ActstoreError, StorageError, StoreError
from actstore.store.store import Store
from cluster.questions import describe_faults
from cluster.service.data_routes import data_routes
from cluster.service.guard import Guard, refusal
from cluster.service.job_routes import job_routes
from cluster.service.jobs import Jobs
from cluster.service.result_routes import result_routes
from cluster.service.results import Results
from cluster.service.schema import Problem, RefusedError

_EXPLORER = Path(__file__).with_name("explorer")


def make_app(store: Store, jobs: Jobs, results: Results, token: str, names: Collection[str]) -> FastAPI:
    app = FastAPI(
        title="actstore",
        version=version("actstore"),
        description="Slices of stored activations, and probes on them.",
        docs_url=None,  # FastAPI's own pages load scripts from other sites
        redoc_url=None,
        responses={status: {"model": Problem} for status in ("4XX", 422, 503)},
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # describes; `Guard` checks
    )
    for routes in (data_routes(store), job_routes(store, jobs), result_routes(store, results)):
        app.include_router(routes, prefix="/api")
    app.mount("/explorer", StaticFiles(directory=_EXPLORER))
    app.add_route("/", lambda _: FileResponse(_EXPLORER / "index.html"), include_in_schema=False)
    for kind in (ActstoreError, RefusedError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Guard, token=token, names=names)
    return app


def _explain(_: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        return refusal(422, describe_faults(error.errors()[:20], "The request"))
    usual = 503 if isinstance(error, StorageError) else 409 if isinstance(error, StoreError) else 400
    return refusal(getattr(error, "status", usual), str(error))
