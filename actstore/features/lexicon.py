"""Static word vectors, from a spaCy pipeline."""

from dataclasses import dataclass

import numpy as np

from actstore.corpus import Utterance
from actstore.errors import InputError
from actstore.features.base import Variable
from actstore.features.spacy_pipeline import DEFAULT_PIPELINE, load_pipeline, pipeline_identity, token_indices
from actstore.plan import Rows
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Lexicon:
    """The vector of the spaCy token that holds the row's first character; zeros for an unknown word."""

    pipeline: str = DEFAULT_PIPELINE
    name = "lexicon"

    def recipe(self) -> Recipe:
        if not self._width:
            raise InputError(
                f"The spaCy pipeline {self.pipeline!r} has no word vectors. Use {DEFAULT_PIPELINE}."
            )
        return {"source": f"{pipeline_identity(self.pipeline)} word vectors"}

    def variables(self) -> dict[str, Variable]:
        return {"lexicon": Variable(columns=[str(column) for column in range(self._width)])}

    def compute(self, utterance: Utterance, rows: Rows) -> dict[str, np.ndarray]:
        doc = load_pipeline(self.pipeline).make_doc(utterance.text)
        vectors = np.array([*(token.vector for token in doc), np.full(self._width, np.nan)])
        return {"lexicon": vectors[token_indices(doc, rows["char_start"])]}

    @property
    def _width(self) -> int:
        return int(load_pipeline(self.pipeline).vocab.vectors_length)
