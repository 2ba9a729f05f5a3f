"""Part of speech, dependency label and place in the tree, from a spaCy pipeline or a treebank."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actstore.align.alignment import containing
from actstore.corpus.base import Utterance
from actstore.corpus.treebank import GOLD
from actstore.errors import InputError
from actstore.features.base import Context, Source, Values, Variable
from actstore.features.spacy_pipeline import (
    BATCH,
    BLOCK_ROWS,
    DEFAULT_PIPELINE,
    english_pipeline,
    load_pipeline,
    pipeline_identity,
)
from actstore.jobs import Piece, Rows
from actstore.store.group import Recipe

_LABELS = ("pos", "dependency")
_NUMBERS = ("token_depth", "tree_depth", "word_position", "word_count")
_GOLD = "gold"
_NO_WORD = ("",) * len(_LABELS) + (np.nan,) * len(_NUMBERS)

Word = dict[str, Any]
"""The keys of `GOLD`."""


@dataclass(frozen=True)
class _Parse:
    spans: np.ndarray  # (words, 2) characters
    heads: Sequence[int | None]
    labels: Callable[[int], tuple[str, str]]  # a word's part of speech and dependency


@dataclass(frozen=True)
class Syntax(Source):
    """Each row takes the values of the word that holds its first character."""

    pipeline: str = ""  # by default "gold" for a treebank, and otherwise English
    name = "syntax"
    batch = BATCH
    least_block_rows = BLOCK_ROWS
    reads = ("char_start",)

    def bind(self, context: Context) -> Source:
        context.require(_GOLD if self.pipeline == _GOLD else "text", self.name)
        default = _GOLD if context.has(_GOLD) else ""
        return replace(self, pipeline=self.pipeline or default or english_pipeline(context, self.name))

    def recipe(self) -> Recipe:
        if self.pipeline == _GOLD:
            return {"source": "the treebank's annotations"}
        pipeline = load_pipeline(self.pipeline)
        if not any("token.dep" in pipeline.get_pipe_meta(name).assigns for name in pipeline.pipe_names):
            raise InputError(
                f"The spaCy pipeline {self.pipeline!r} has no parser. Use one like {DEFAULT_PIPELINE}."
            )
        return {"source": pipeline_identity(self.pipeline)}

    def variables(self) -> dict[str, Variable]:
        return {name: Variable(labels=name in _LABELS) for name in _LABELS + _NUMBERS}

    def compute_batch(self, pieces: list[Piece]) -> Values:
        parses: Iterable[_Parse] = (_gold_parse(_gold_words(utterance)) for utterance, _ in pieces)
        if self.pipeline != _GOLD:
            parses = map(_spacy_parse, load_pipeline(self.pipeline).pipe(each.text for each, _ in pieces))
        values: list[tuple[Any, ...]] = []
        for parse, (_, rows) in zip(parses, pieces, strict=True):
            depths, index = _depths(parse.heads), _word_indices(parse.spans, rows)
            deepest = max(depths, default=0)
            values += [
                (*parse.labels(word), depths[word], deepest, word, len(depths)) if word >= 0 else _NO_WORD
                for word in index.tolist()
            ]
        return dict(zip(_LABELS + _NUMBERS, zip(*values, strict=True), strict=True))


@dataclass(frozen=True)
class Morphology(Source):
    """A treebank's lemma, its own part of speech, and each of its features. A word without one has "_"."""

    _features: tuple[str, ...] = ()
    name = "morphology"

    def bind(self, context: Context) -> Source:
        if not context.has(_GOLD):
            raise InputError("Morphology comes from a treebank's annotations, so the corpus must be CoNLL-U.")
        words = (word for utterance in context.utterances() for word in _gold_words(utterance))
        return Morphology(tuple(sorted({feature for word in words for feature in word["feats"] or ()})))

    def recipe(self) -> Recipe:
        return {"source": "the treebank's annotations"}

    def variables(self) -> dict[str, Variable]:
        features = (name.replace("[", "_").replace("]", "") for name in self._features)  # as in Number[psor]
        return {name: Variable(labels=True) for name in ("lemma", "xpos", *features)}

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        words, names = _gold_words(utterance), list(self.variables())
        table = [
            [
                value or "_"
                for value in (word["lemma"], word["xpos"], *map((word["feats"] or {}).get, self._features))
            ]
            for word in words
        ]
        return dict(
            zip(
                names,
                np.array([*table, [""] * len(names)], dtype=object)[
                    _word_indices(_gold_parse(words).spans, rows)
                ].T,
                strict=True,
            )
        )


def _gold_words(utterance: Utterance) -> list[Word]:
    return [dict(zip(GOLD, word, strict=True)) for word in json.loads(utterance.gold)]


def _gold_parse(words: list[Word]) -> _Parse:
    return _Parse(
        np.array([(word["start"], word["end"]) for word in words]).reshape(-1, 2),
        [word["head"] for word in words],
        lambda index: (words[index]["upos"] or "", words[index]["deprel"] or ""),
    )


def _spacy_parse(doc: Any) -> _Parse:
    starts, lengths, steps = doc.to_array(["IDX", "LENGTH", "HEAD"]).astype(np.int64).T
    heads = np.where(steps, np.arange(1, len(doc) + 1) + steps, 0).tolist()
    return _Parse(
        np.array([starts, starts + lengths]).T, heads, lambda index: (doc[index].pos_, doc[index].dep_)
    )


def _depths(heads: Sequence[int | None]) -> list[float]:
    """Steps up to the root. Heads count from 1, the root's is 0, and an unparsed word has none."""
    if None in heads:
        return [np.nan] * len(heads)
    depths: list[float] = []
    for head in heads:
        depth = 0
        while head:
            head, depth = heads[head - 1], depth + 1
        depths.append(depth)
    return depths


def _word_indices(spans: np.ndarray, rows: Rows) -> np.ndarray:
    """-1 for a row in no word."""
    written = np.flatnonzero(spans[:, 1] > spans[:, 0])
    return np.asarray(np.append(written, -1)[containing(spans[written], rows["char_start"])])
