"""Static word vectors: a spaCy pipeline's, fastText's, or those of a text file."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from actstore.align.alignment import containing
from actstore.errors import InputError
from actstore.features.base import Context, Lookup, Source, Values, Variable, counted
from actstore.features.spacy_pipeline import (
    BATCH,
    BLOCK_ROWS,
    DEFAULT_PIPELINE,
    english_pipeline,
    load_pipeline,
    pipeline_identity,
)
from actstore.features.word_vectors import WordVectors, find_vectors
from actstore.jobs import Piece
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Lexicon(Source):
    """Without `vectors`, that of the spaCy token at the row's first character, or zeros if it has none."""

    vectors: str = ""  # a .bin or .vec file, a hub id, or "corpus"
    pipeline: str = ""
    name: str = "lexicon"
    batch = BATCH
    least_block_rows = BLOCK_ROWS
    reads = ("char_start",)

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

    def compute_batch(self, pieces: list[Piece]) -> Values:
        """Each text is moved to offsets of its own, so that one search places every row."""
        nlp, offsets = load_pipeline(self.pipeline), np.arange(len(pieces)) << 32
        tokens = [nlp.make_doc(each.text).to_array(["IDX", "LENGTH", "ORTH"]) for each, _ in pieces]
        characters = [rows["char_start"] for _, rows in pieces]
        starts, lengths, words = np.concatenate(tokens).T
        starts = starts + offsets.repeat(list(map(len, tokens)))
        wanted = np.concatenate(characters) + offsets.repeat(list(map(len, characters)))
        index = containing(np.column_stack([starts, starts + lengths]), wanted)
        used, index[index >= 0] = np.unique(words[index[index >= 0]], return_inverse=True)
        vectors = [_vector(self.pipeline, word) for word in used.tolist()]
        return {self.name: np.array([*vectors, np.full(self._width, np.nan, np.float32)])[index]}

    @property
    def _width(self) -> int:
        return int(load_pipeline(self.pipeline).vocab.vectors_length)


@dataclass(frozen=True)
class _LookedUp(Lookup):
    """The vector of each row's `word`. Models take gigabytes, so one process looks each word up once."""

    name: str
    vectors: WordVectors
    context: Context
    label = "word"
    least_block_rows = BLOCK_ROWS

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

    def look_up(self, labels: list[str]) -> Values:
        zeros, found = np.zeros(self.vectors.width, np.float32), self._found
        return {self.name: np.array([found.get(word, zeros) if word else zeros + np.nan for word in labels])}

    @cached_property
    def _words(self) -> Counter[str]:
        return Counter({word: count for word, count in self.context.counts("word").items() if word})

    @cached_property
    def _found(self) -> dict[str, np.ndarray]:
        return self.vectors.look_up(list(self._words))


@lru_cache(2**16)
def _vector(pipeline: str, word: int) -> np.ndarray:
    return np.asarray(load_pipeline(pipeline).vocab.get_vector(word))


def _numbered(name: str, width: int) -> dict[str, Variable]:
    return {name: Variable(columns=[str(column) for column in range(width)])}
