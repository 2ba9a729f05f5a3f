"""The service from Python. Its answers are the same xarray datasets that the library gives."""

import json
import os
import warnings
from collections.abc import Set
from dataclasses import asdict, is_dataclass
from typing import Any
from urllib.parse import quote, urlsplit

import pyarrow as pa
import requests
import xarray as xr

from actstore.digest import json_value
from actstore.errors import ActstoreError, InputError
from actstore.query.tabular import from_table
from cluster.service import wire
from cluster.service.guard import is_loopback

_WAIT_SECONDS, _TIMEOUT_SECONDS = 20, 300


class Client:
    """A probe's options are those of its function in `probes`, and also `where` and `layers`."""

    def __init__(self, url: str = "http://127.0.0.1:8000", token: str | None = None) -> None:
        self.url = url.rstrip("/") if "://" in url else f"http://{url.rstrip('/')}"
        self._token = token or os.environ.get("ACTSTORE_TOKEN")
        self._session = requests.Session()
        self._session.trust_env = not is_loopback(urlsplit(self.url).hostname or "")  # no proxy for those
        self._session.auth = self._authorise

    def datasets(self) -> dict[str, dict[str, Any]]:
        return {entry["name"]: entry for entry in self._request("GET", "datasets").json()}

    def rows(
        self, name: str, where: Any = None, *, layers: Any = None, activations: bool = True
    ) -> xr.Dataset:
        """What `actstore.select(store[name], where, layers=layers).load()` gives."""
        body = {"where": where or {}, "layers": layers, "activations": activations}
        answer = self._request("POST", f"datasets/{quote(name, '')}/rows", body)
        return from_table(pa.ipc.open_stream(answer.content).read_all())

    def encode(self, name: str, features: Any = None, **options: Any) -> xr.Dataset:
        return self._run("encode", name, features=features, **options)

    def decode(self, name: str, targets: Any, **options: Any) -> xr.Dataset:
        return self._run("decode", name, targets=targets, **options)

    def retrieve(self, name: str, targets: str, **options: Any) -> xr.Dataset:
        return self._run("retrieve", name, targets=targets, **options)

    def similarity(self, name: str, other: str | None = None, **options: Any) -> xr.Dataset:
        return self._run("similarity", name, other=other, **options)

    def submit(self, probe: str, name: str, **options: Any) -> str:
        """Start a job without waiting, and return its id."""
        return str(self._request("POST", f"datasets/{quote(name, '')}/{probe}", options).json()["id"])

    def status(self, job: str, wait: float = 0) -> dict[str, Any]:
        return dict(self._request("GET", f"jobs/{job}?wait={wait}").json())

    def cancel(self, job: str) -> dict[str, Any]:
        return dict(self._request("DELETE", f"jobs/{job}").json())

    def result(self, job: str) -> xr.Dataset:
        """Wait for a job, and fetch its result."""
        while (status := self.status(job, _WAIT_SECONDS))["state"] in ("queued", "running"):
            pass
        if status["state"] != "done":
            raise ActstoreError(status["error"] or "The job was cancelled.")
        for message in status["warnings"]:
            warnings.warn(message, stacklevel=2)
        return wire.unpack(self._request("GET", f"results/{status['result']}").content)

    def _run(self, probe: str, name: str, **options: Any) -> xr.Dataset:
        job = self.submit(probe, name, **options)
        try:
            return self.result(job)
        except KeyboardInterrupt:
            self.cancel(job)
            raise

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _request(self, method: str, path: str, body: Any = None) -> requests.Response:
        try:
            answer = self._session.request(
                method,
                f"{self.url}/api/{path}",
                data=None if body is None else json.dumps(body, default=_plain),
                headers={"Content-Type": "application/json"},
                timeout=_TIMEOUT_SECONDS,
            )
        except requests.RequestException as error:
            raise ActstoreError(
                f"No whole answer from {self.url} ({type(error).__name__}). Check that `actstore serve` runs "
                "there, and see its log."
            ) from None
        if answer.ok:
            return answer
        is_ours = answer.headers.get("Content-Type") == "application/json"
        detail = answer.json().get("detail") if is_ours else f"{self.url} answered {answer.status_code}."
        raise (InputError if answer.status_code in (400, 404, 413, 422) else ActstoreError)(detail)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return sorted(value) if isinstance(value, Set | range) else json_value(value)
