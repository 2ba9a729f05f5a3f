"""Part of speech, dependency label and place in the tree, from a spaCy pipeline or a treebank."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from actstore.align.alignment import containing
from actstore.corpus.base import Utterance
from actstore.corpus.treebank import GOLD
from actstore.errors import InputError
from actstore.features.base import Context, Source, Values, Variable
from actstore.features.spacy_pipeline import (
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

Word = dict[str, Any]
"""The keys of `GOLD`."""


@dataclass(frozen=True)
class Syntax(Source):
    """Each row takes the values of the word that holds its first character."""

    pipeline: str = ""  # by default "gold" for a treebank, and otherwise English
    name = "syntax"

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

    def compute_all(self, pieces: list[Piece]) -> Iterator[Values]:
        parses: Iterable[list[Word]] = (_gold_words(utterance) for utterance, _ in pieces)
        if self.pipeline != _GOLD:
            parses = map(
                _spacy_words, load_pipeline(self.pipeline).pipe(utterance.text for utterance, _ in pieces)
            )
        for words, (_, rows) in zip(parses, pieces, strict=True):
            depths = _depths([word["head"] for word in words])
            deepest = max(depths, default=0)
            labels = [(word["upos"] or "", word["deprel"] or "") for word in words]
            numbers = [(depth, deepest, position, len(words)) for position, depth in enumerate(depths)]
            index = _word_indices(words, rows)  # -1, for rows in no word, finds the extra last entry
            label_columns = np.array([*labels, ("", "")], dtype=object)[index].T
            number_columns = np.array([*numbers, (np.nan,) * len(_NUMBERS)])[index].T
            yield dict(zip(_LABELS + _NUMBERS, [*label_columns, *number_columns], strict=True))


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
                np.array([*table, [""] * len(names)], dtype=object)[_word_indices(words, rows)].T,
                strict=True,
            )
        )


def _gold_words(utterance: Utterance) -> list[Word]:
    return [dict(zip(GOLD, word, strict=True)) for word in json.loads(utterance.gold)]


def _spacy_words(doc: Any) -> list[Word]:
    return [
        {
            "start": token.idx,
            "end": token.idx + len(token),
            "upos": token.pos_,
            "deprel": token.dep_,
            "head": token.head.i + 1 if token.head != token else 0,
        }
        for token in doc
    ]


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


def _word_indices(words: list[Word], rows: Rows) -> np.ndarray:
    written = np.array([*(index for index, word in enumerate(words) if word["end"] > word["start"]), -1])
    return np.asarray(
        written[
            containing(
                [(words[index]["start"], words[index]["end"]) for index in written[:-1]], rows["char_start"]
            )
        ]
    )
