"""Corpora, recognised by their layout."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from actstore.corpus import arrays, librispeech
from actstore.corpus.base import Corpus, CorpusFormat, Utterance
from actstore.digest import file_digest
from actstore.errors import InputError, some
from actstore.store.folder import Location
from actstore.work import thread_map

FORMATS: list[CorpusFormat] = [librispeech, arrays]


def find_format(location: Location) -> CorpusFormat:
    path = Path(location).expanduser()
    if not path.exists():
        raise InputError(f"There is no corpus at {path}. Check the path.")
    for corpus_format in FORMATS:
        if corpus_format.recognises(path):
            return corpus_format
    layouts = "; ".join(corpus_format.LAYOUT for corpus_format in FORMATS)
    raise InputError(f"{path} is not laid out as a known corpus. actstore reads {layouts}.")


def read_corpus(location: Location, *, lowercase: bool = True) -> Corpus:
    """Read a corpus and digest its audio. With `lowercase`, one in capitals throughout is lower-cased."""
    root = Path(location).expanduser().resolve()
    utterances = sorted(find_format(location).read(root), key=lambda utterance: utterance.id)
    if not utterances:
        raise InputError(f"{root} holds no utterances. Check that its transcripts are not empty.")
    repeated = [name for name, count in Counter(each.id for each in utterances).items() if count > 1]
    if repeated:
        raise InputError(
            f"{root} holds these utterance ids more than once: {some(repeated)}. Keep one of each."
        )
    lowercased = lowercase and " ".join(each.text for each in utterances).isupper()

    def prepare(utterance: Utterance) -> Utterance:
        text = utterance.text.lower() if lowercased else utterance.text
        return replace(utterance, text=text, audio_digest=_audio_digest(utterance))

    return Corpus(root, thread_map(prepare, utterances), lowercased)


def _audio_digest(utterance: Utterance) -> str:
    try:
        return file_digest(Path(utterance.audio)) if utterance.audio else ""
    except OSError:
        return ""
