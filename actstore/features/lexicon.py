"""Static word vectors: a spaCy pipeline's, fastText's, or those of a text file."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from actstore.align.alignment import containing
from actstore.corpus.base import Utterance
from actstore.errors import InputError
from actstore.features.base import Context, Source, Values, Variable, counted
from actstore.features.spacy_pipeline import (
    DEFAULT_PIPELINE,
    english_pipeline,
    load_pipeline,
    pipeline_identity,
)
from actstore.features.word_vectors import WordVectors, find_vectors
from actstore.jobs import Rows
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Lexicon(Source):
    """Without `vectors`, that of the spaCy token at the row's first character, or zeros if it has none."""

    vectors: str = ""  # a .bin or .vec file, a hub id, or "corpus"
    pipeline: str = ""
    name: str = "lexicon"

    def bind(self, context: Context) -> Source:
        context.require("text", "word vectors")
        if not self.vectors:
            return replace(self, pipeline=self.pipeline or english_pipeline(context, "lexicon"))
        if self.pipeline:
            raise InputError("A lexicon takes either `vectors` or a spaCy `pipeline`. Leave one out.")
        return _LookedUp(self.name, find_vectors(str(self.vectors), context), context)

    def recipe(self) -> Recipe:
        if not self._width:
            raise InputError(
                f"The spaCy pipeline {self.pipeline!r} has no word vectors. Use one like {DEFAULT_PIPELINE}."
            )
        return {"source": f"{pipeline_identity(self.pipeline)} word vectors"}

    def variables(self) -> dict[str, Variable]:
        return _numbered(self.name, self._width)

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        doc = load_pipeline(self.pipeline).make_doc(utterance.text)
        index = containing([(token.idx, token.idx + len(token)) for token in doc], rows["char_start"])
        used, places = np.unique(index, return_inverse=True)
        vectors = [
            doc[token].vector if token >= 0 else np.full(self._width, np.nan) for token in used.tolist()
        ]
        return {self.name: np.array(vectors, np.float32)[places]}

    @property
    def _width(self) -> int:
        return int(load_pipeline(self.pipeline).vocab.vectors_length)


@dataclass(frozen=True)
class _LookedUp(Source):
    """The vector of each row's `word`. Models take gigabytes, so one process looks each word up once."""

    name: str
    vectors: WordVectors
    context: Context
    runs_here = True

    def recipe(self) -> Recipe:
        return {"source": self.vectors.identity}

    def variables(self) -> dict[str, Variable]:
        return _numbered(self.name, self.vectors.width)

    def gaps(self) -> str:
        lacking = {
            word: count
            for word, count in self._words.items()
            if not self.vectors.is_open and word not in self._found
        }
        return counted("words without a vector, which get zeros", lacking, self._words.total())

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        zeros, found = np.zeros(self.vectors.width, np.float32), self._found
        return {
            self.name: np.array([found.get(word, zeros) if word else zeros + np.nan for word in rows["word"]])
        }

    @cached_property
    def _words(self) -> Counter[str]:
        words = self.context.counts("word")
        del words[""]
        return words

    @cached_property
    def _found(self) -> dict[str, np.ndarray]:
        return self.vectors.look_up(list(self._words))


def _numbered(name: str, width: int) -> dict[str, Variable]:
    return {name: Variable(columns=[str(column) for column in range(width)])}
