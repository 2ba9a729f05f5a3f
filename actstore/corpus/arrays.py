"""Arrays of time by channel: ID.npy or SPEAKER/ID.npy, each perhaps with its text in ID.txt."""

from pathlib import Path

from actstore.corpus.base import Utterance, read_text

LAYOUT = "folders of arrays of time by channel (ID.npy or SPEAKER/ID.npy, with any text in ID.txt)"


def recognises(path: Path) -> bool:
    return bool(_files(path))


def read(path: Path) -> list[Utterance]:
    utterances = []
    for file in _files(path):
        speaker, text = "" if file.parent == path else file.parent.name, file.with_suffix(".txt")
        words = read_text(text).split() if text.exists() else []
        utterances.append(
            Utterance(f"{speaker}/{file.stem}".lstrip("/"), speaker, " ".join(words), str(file))
        )
    return utterances


def _files(path: Path) -> list[Path]:
    return [file for pattern in ("[!.]*.npy", "[!.]*/[!.]*.npy") for file in path.glob(pattern)]
