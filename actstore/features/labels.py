"""Feature sets that are row labels already."""

from dataclasses import dataclass

import numpy as np

from actstore.corpus import Utterance
from actstore.features.base import Variable
from actstore.plan import Rows
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Phonetics:
    """The aligner's phone at the row's time."""

    name = "phonetics"

    def recipe(self) -> Recipe:
        return {"source": "the aligner's phones"}

    def variables(self) -> dict[str, Variable]:
        return {"phonetics": Variable(labels=True)}

    def compute(self, utterance: Utterance, rows: Rows) -> dict[str, np.ndarray]:
        return {"phonetics": rows["phone"]}


@dataclass(frozen=True)
class Speaker:
    """Probes read the `speaker` coordinate itself, so nothing more is stored."""

    name = "speaker"

    def recipe(self) -> Recipe:
        return {"source": "the corpus's speaker ids"}

    def variables(self) -> dict[str, Variable]:
        return {}

    def compute(self, utterance: Utterance, rows: Rows) -> dict[str, np.ndarray]:
        return {}
