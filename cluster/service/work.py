"""A job as it runs in a Ray task, and the actor that it tells its progress to."""

import threading
import warnings
from dataclasses import dataclass
from typing import Any

import probes
from actstore.errors import InputError, StoreError
from actstore.query.selection import matching
from actstore.store.lazy import activation_rows_read
from actstore.store.store import Store
from cluster.questions import Question
from cluster.service import wire
from probes.naming import default_features

LARGEST_RESULT = 1e9
_REPORT_SECONDS = 0.2


class Board:
    """The progress of the running jobs. Nothing depends on it but their display."""

    def __init__(self) -> None:
        self._shares: dict[str, float] = {}

    def post(self, key: str, share: float) -> None:
        self._shares[key] = share

    def read(self, key: str) -> float | None:
        return self._shares.get(key)

    def clear(self, key: str) -> None:
        self._shares.pop(key, None)


@dataclass(frozen=True)
class Work:
    store: str
    name: str
    question: Question
    key: str
    board: Any

    def __call__(self) -> bytes:
        store, question, stop = Store(self.store), self.question, threading.Event()
        activation_rows_read.clear()
        reporter = threading.Thread(target=self._report, args=(store, stop), daemon=True)
        reporter.start()
        try:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                result = question.ask(self.name, store, None)
        finally:
            stop.set()
            reporter.join()
        if question.key(self.name, store) != self.key:
            raise StoreError(f"{self.name} changed while this job ran. Ask again.")
        if result.nbytes > LARGEST_RESULT:
            raise InputError(
                f"The result takes {result.nbytes / 1e9:.1f} GB, and the service returns at most "
                f"{LARGEST_RESULT / 1e9:.0f}. Leave out `weights` and `predictions`, or ask for fewer layers."
            )
        options = question.model_dump(exclude_defaults=True)
        if question.probe == "encode":
            options.setdefault("features", default_features(store[self.name]))
        request = {
            "dataset": self.name,
            "options": options,
            "warnings": [
                str(each.message) for each in caught or () if each.category is not DeprecationWarning
            ],
        }
        return wire.pack(result, request)

    def _report(self, store: Store, stop: threading.Event) -> None:
        self.board.post.remote(self.key, 0.0)
        total = 0
        while not stop.wait(_REPORT_SECONDS):
            if read := activation_rows_read.copy().total():
                total = total or self._rows_to_read(store)
                self.board.post.remote(self.key, min(0.95, read / total))

    def _rows_to_read(self, store: Store) -> int:
        dataset = self.question.with_layers(store[self.name])
        repeats = len(getattr(self.question, "seeds", None) or [0])
        return int(matching(dataset, self.question.where).sum()) * dataset.sizes["layer"] * repeats


def warm_up() -> None:
    """Import the probes, so that the first job does not wait for that."""
    _ = probes.encode, probes.decode
