"""Where word vectors come from: a fastText model, a text file, or fastText trained on the corpus."""

import gzip
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from actstore.digest import file_digest
from actstore.errors import InputError, installed
from actstore.features.base import Context
from actstore.models.checkpoint import hub_file

_MAGIC = 793712314  # fastText's files begin with it, their version and their width
_TRAINED_WIDTH = 100
_TRAINING = {"dim": _TRAINED_WIDTH, "minCount": 2, "bucket": 500_000, "thread": 1, "verbose": 0}
# One thread makes training repeatable. fastText then initialises only a tenth of its matrix, so this runs in
# a new process, where so large a matrix is fresh memory and the rest of it starts as zeros.
_TRAIN = (
    f"import fasttext, sys; fasttext.train_unsupervised(sys.argv[1], **{_TRAINING}).save_model(sys.argv[2])"
)

Found = dict[str, np.ndarray]


@dataclass(frozen=True)
class WordVectors:
    identity: str
    width: int
    look_up: Callable[[list[str]], Found]
    is_open: bool  # any word has a vector, from its letters


def find_vectors(name: str, context: Context) -> WordVectors:
    if name == "corpus":
        identity = f"{_fasttext()} skip-gram vectors, trained on the corpus"
        return WordVectors(identity, _TRAINED_WIDTH, partial(_train, context), is_open=True)
    path = Path(name).expanduser()
    if not path.is_file():
        if path.suffix in (".bin", ".ftz", ".vec", ".txt", ".gz") or name.count("/") != 1:
            raise InputError(
                f"There are no word vectors at {path}. Give a .bin or .vec file, a hub id or 'corpus'."
            )
        _fasttext()  # before gigabytes are fetched
        path = hub_file(name, "model.bin")
    with path.open("rb") as file:
        magic, _, width = struct.unpack("<3i", file.read(12).ljust(12))
    content = f"content {file_digest(path)[:12]}"
    if magic == _MAGIC:
        return WordVectors(
            f"{_fasttext()} vectors, {content}", width, partial(_from_model, path), is_open=True
        )
    width = _text_width(path)
    return WordVectors(f"text vectors, {content}", width, partial(_from_text, path, width), is_open=False)


def _fasttext() -> str:
    return (
        f"fastText {installed('fasttext', 'fastText, which needs a C++ compiler,', 'pip install fasttext')}"
    )


def _from_model(path: Path, words: list[str]) -> Found:
    import fasttext

    try:
        model = fasttext.load_model(str(path))
    except ValueError as error:
        raise InputError(f"fastText cannot load {path}: {error}") from None
    return {word: model.get_word_vector(word) for word in words}


def _train(context: Context, words: list[str]) -> Found:
    with tempfile.TemporaryDirectory() as scratch:
        text, model = Path(scratch, "text"), Path(scratch, "model.bin")
        with text.open("w", encoding="utf-8") as file:
            for each in context.utterances():
                print(*(each.text[start:end] for start, end in each.word_spans()), file=file)
        done = subprocess.run(
            [sys.executable, "-P", "-c", _TRAIN, text, model], capture_output=True, text=True
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"fastText cannot train on this corpus ({cause}). Use published vectors.")
        return _from_model(model, words)


def _open(path: Path) -> gzip.GzipFile:
    return (gzip.open if path.suffix == ".gz" else open)(path, "rb")  # type: ignore[return-value]


def _text_width(path: Path) -> int:
    """From the header "WORDS WIDTH" or, as GloVe has none, from the first vector."""
    with _open(path) as file:
        cells = file.readline(1_000_000).removeprefix(b"\xef\xbb\xbf").split()
    if len(cells) == 2 and all(map(bytes.isdigit, cells)):
        return int(cells[1])
    if len(cells) < 2 or _numbers(cells[1:]) is None:
        raise InputError(
            f"{path} is neither a fastText model nor lines of a word and its numbers. Unpack any .bin.gz."
        )
    return len(cells) - 1


def _from_text(path: Path, width: int, words: list[str]) -> Found:
    """A word that is not listed as it stands takes the vector of its lower-case form."""
    wanted, listed = {form.encode() for word in words for form in (word, word.lower())}, {}
    with _open(path) as file:
        for number, line in enumerate(file, 1):
            word, *rest = line.removeprefix(b"\xef\xbb\xbf").split(None, 1) or [b""]
            if word in wanted and word not in listed and rest:
                cells = rest[0].split()
                if len(cells) > width or (number == 1 and len(cells) < width):  # a phrase, or the header
                    continue
                listed[word] = _numbers(cells)
                if listed[word] is None or len(cells) < width:
                    raise InputError(
                        f"{path}, line {number}: expected a word and {width} numbers. Is the file cut off?"
                    )
    found = {word: listed.get(word.encode(), listed.get(word.lower().encode())) for word in words}
    return {word: vector for word, vector in found.items() if vector is not None}


def _numbers(cells: list[bytes]) -> np.ndarray | None:
    try:
        return np.array(cells).astype(np.float32)
    except ValueError:
        return None
