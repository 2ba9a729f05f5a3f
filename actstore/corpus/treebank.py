"""CoNLL-U: each sentence is an utterance, and keeps its gold words and annotations."""

import json
from collections.abc import Iterator
from typing import Any

import conllu
import pandas as pd
from conllu.exceptions import ParseException

from actstore.corpus.base import Source
from actstore.errors import InputError
from actstore.tables import frame_of, open_text

LAYOUT = "CoNLL-U files"
GOLD = (
    "start",
    "end",
    "upos",
    "deprel",
    "head",
    "lemma",
    "xpos",
    "feats",
)  # of each word; the root's head is 0


def recognises(source: Source) -> bool:
    return bool(source.ending(".conllu"))


def read(source: Source) -> pd.DataFrame:
    files = source.by_stem(".conllu")
    rows = (row for name, file in files.items() for row in _sentences(file, f"{name}/" * (len(files) > 1)))
    return frame_of(rows, ["id", "speaker", "document", "text", "gold"])


def _sentences(file: str, prefix: str) -> Iterator[tuple[str, ...]]:
    document, number = "", 1
    with open_text(file) as lines:
        try:
            for sentence in filter(None, conllu.parse_incr(lines)):
                notes = {key: value or "" for key, value in sentence.metadata.items()}
                document = notes.get("newdoc id", document)
                text, words = _locate(sentence, notes.get("text", ""))
                name, speaker = (
                    notes.get("sent_id") or f"{number:07}",
                    notes.get("speaker_id", notes.get("speaker", "")),
                )
                yield prefix + name, speaker, document, text, json.dumps(words, ensure_ascii=False)
                number += 1
        except (ParseException, KeyError) as error:
            raise InputError(
                f"{file}, sentence {number}, is not valid CoNLL-U ({error}). Each word needs ten columns "
                "with tabs between them, and heads that form a tree."
            ) from None


def _locate(sentence: Any, text: str) -> tuple[str, list[list[Any]]]:
    """The text, and each word with its span in it. A text that is not its tokens is rebuilt from them."""
    words = {token["id"]: token for token in sentence if isinstance(token["id"], int)}
    if list(words) != list(range(1, len(words) + 1)) or not _is_tree(words):
        raise ParseException("its ids or heads do not form one tree")
    tokens, covered = [], 0  # as written: "don't" is one token of two words
    for token in sentence:
        first, mark, last = (token["id"], "-", token["id"]) if isinstance(token["id"], int) else token["id"]
        if mark == "-" and first > covered:
            tokens.append((token, [words[index] for index in range(first, last + 1)]))
            covered = last
    spans = _spans(text, [token["form"] for token, _ in tokens])
    if spans is None:
        is_joined = [(token["misc"] or {}).get("SpaceAfter") == "No" for token, _ in tokens]
        text = "".join(
            token["form"] + " " * (not joined) for (token, _), joined in zip(tokens, is_joined, strict=True)
        )
        text = text.rstrip()
        spans = _spans(text, [token["form"] for token, _ in tokens]) or []
    located = []
    for (start, end), (_, parts) in zip(spans, tokens, strict=True):
        inner = _spans(text[start:end], [part["form"] for part in parts])
        # Where the words are not pieces of the token, as in "du" for "de le", the first takes it all.
        for (left, right), part in zip(
            inner or [(0, end - start)] + [(end - start,) * 2] * len(parts), parts, strict=False
        ):
            located.append(
                [start + left, start + right, *(None if part[key] == "_" else part[key] for key in GOLD[2:])]
            )
    return text, located


def _spans(text: str, forms: list[str]) -> list[tuple[int, int]] | None:
    spans, end = [], 0
    for form in forms:
        start = text.find(form, end)
        if start < 0 or text[end:start].strip():
            return None
        end = start + len(form)
        spans.append((start, end))
    return spans


def _is_tree(words: dict[int, Any]) -> bool:
    """Words without a head, as in a file that is only tagged, pass."""
    for word in words.values():
        for _ in range(len(words)):
            if not word["head"]:
                break
            word = words[word["head"]]
        else:
            return False
    return True
