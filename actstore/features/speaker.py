"""The speaker as a feature set."""

from dataclasses import dataclass

from actstore.corpus.base import Utterance
from actstore.features.base import Context, Source, Values, Variable
from actstore.jobs import Rows
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Speaker(Source):
    """Probes read the `speaker` coordinate itself, so nothing more is stored."""

    name = "speaker"

    def bind(self, context: Context) -> Source:
        context.require("speaker", "a speaker feature")
        return self

    def recipe(self) -> Recipe:
        return {"source": "the corpus's speaker ids"}

    def variables(self) -> dict[str, Variable]:
        return {}

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        return {}
