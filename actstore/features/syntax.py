"""Part of speech, dependency label and place in the tree, from a spaCy pipeline."""

from dataclasses import dataclass

import numpy as np

from actstore.corpus import Utterance
from actstore.errors import InputError
from actstore.features.base import Variable
from actstore.features.spacy_pipeline import DEFAULT_PIPELINE, load_pipeline, pipeline_identity, token_indices
from actstore.plan import Rows
from actstore.store.group import Recipe

_LABELS = ("pos", "dependency")
_NUMBERS = ("token_depth", "tree_depth", "word_position", "word_count")


@dataclass(frozen=True)
class Syntax:
    """Each row takes the values of the spaCy token that holds its first character."""

    pipeline: str = DEFAULT_PIPELINE
    name = "syntax"

    def recipe(self) -> Recipe:
        if "parser" not in load_pipeline(self.pipeline).pipe_names:
            raise InputError(f"The spaCy pipeline {self.pipeline!r} has no parser. Use {DEFAULT_PIPELINE}.")
        return {"source": pipeline_identity(self.pipeline)}

    def variables(self) -> dict[str, Variable]:
        return {name: Variable(labels=name in _LABELS) for name in _LABELS + _NUMBERS}

    def compute(self, utterance: Utterance, rows: Rows) -> dict[str, np.ndarray]:
        doc = load_pipeline(self.pipeline)(utterance.text)
        depths = [sum(1 for _ in token.ancestors) for token in doc]
        labels = [(token.pos_, token.dep_) for token in doc]
        deepest = max(depths, default=0)
        numbers = [(depth, deepest, position, len(doc)) for position, depth in enumerate(depths)]
        # The extra last entry is for rows in no token.
        tokens = token_indices(doc, rows["char_start"])
        label_columns = np.array([*labels, ("", "")], dtype=object)[tokens].T
        number_columns = np.array([*numbers, (np.nan,) * len(_NUMBERS)])[tokens].T
        return dict(zip(_LABELS + _NUMBERS, [*label_columns, *number_columns], strict=True))
