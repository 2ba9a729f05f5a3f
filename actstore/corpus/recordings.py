"""A folder of audio, or of arrays of time by channel, with any .lab, .txt or TextGrid files beside it."""

import posixpath

import pandas as pd

from actstore.corpus.base import AUDIO_SUFFIXES, Source
from actstore.tables import frame_of, read_lines
from actstore.work import thread_map

LAYOUT = "folders of audio or .npy arrays, with any .lab, .txt or TextGrid files beside them"


def recognises(source: Source) -> bool:
    return bool(source.ending(*AUDIO_SUFFIXES, ".npy", ".lab", ".textgrid"))


def read(source: Source) -> pd.DataFrame:
    signals = source.by_stem(*AUDIO_SUFFIXES) or source.by_stem(".npy")
    texts, grids = source.by_stem(".lab", ".txt"), source.by_stem(".textgrid")
    names = sorted({*signals, *source.by_stem(".lab")} if signals else {*grids, *source.by_stem(".lab")})
    if source.file and signals:  # one recording, whose text may still lie beside it
        beside = Source(source.root)
        beside.files = [name for name in source.root.names() if name.rpartition(".")[0] == names[0]]
        texts, grids = beside.by_stem(".lab", ".txt"), beside.by_stem(".textgrid")
    elif signals and not grids.keys() & signals.keys():
        grids = {}

    def text(name: str) -> str:
        return (
            " ".join(word for _, line in read_lines(texts[name]) for word in line.split())
            if name in texts
            else ""
        )

    source.problems["alignments that match no utterance"] += sorted(grids.keys() - set(names))
    files = ([paths.get(name, "") for name in names] for paths in (signals, grids))
    rows = zip(names, _speakers(names), thread_map(text, names), *files, strict=True)
    return frame_of(rows, ["id", "speaker", "text", "audio", "textgrid"])


def _speakers(names: list[str]) -> list[str]:
    """The folders, if each file lies one below what all share. Deeper trees do not say which level it is."""
    shared = posixpath.commonpath([posixpath.dirname(name) for name in names])
    folders = [posixpath.dirname(name).removeprefix(shared).strip("/") for name in names]
    return [""] * len(names) if any("/" in folder for folder in folders) else folders
