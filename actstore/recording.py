"""The work of an extraction worker: run a model over a job's utterances and write their blocks."""

import threading
from dataclasses import dataclass

import numpy as np

from actstore.digest import digest
from actstore.errors import UtteranceError
from actstore.jobs import BlockWriter, Job
from actstore.models.base import Model, Runner
from actstore.store.array import BlockArray
from actstore.work import cores

_loaded = threading.local()  # a worker keeps its model from one job to the next


@dataclass(frozen=True)
class Recorder:
    model: Model
    array: BlockArray

    def __call__(self, job: Job) -> int:
        runner = self._runner()
        layers = sorted({layer for layers in job.blocks.values() for layer in layers})
        writer = BlockWriter(self.array, job, layers)
        for utterance, rows in job.pieces:
            try:
                states = runner.run(utterance, rows["position"], layers)
                if not np.isfinite(states).all():
                    raise UtteranceError("the model's states for it are not finite")
            except UtteranceError as error:
                writer.skip(len(rows["position"]), utterance.id, str(error))
            else:
                writer.append(states)
        return job.rows

    def _runner(self) -> Runner:
        import torch

        key = digest(self.model.recipe)
        if getattr(_loaded, "key", None) != key:
            release_model()
            torch.set_num_threads(cores())
            _loaded.runner = self.model.load("cuda" if torch.cuda.is_available() else "cpu")
            _loaded.key = key
        runner: Runner = _loaded.runner
        return runner


def release_model() -> None:
    _loaded.key = _loaded.runner = None
