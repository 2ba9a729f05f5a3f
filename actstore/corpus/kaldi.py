"""Kaldi data folders: `text`, `wav.scp`, `segments`, and any `utt2*` and `spk2*` as columns."""

from pathlib import Path

import pandas as pd

from actstore.corpus.base import Source
from actstore.corpus.manifest import segments
from actstore.corpus.paths import resolve
from actstore.errors import InputError, some
from actstore.store.folder import Folder
from actstore.tables import column_name, frame_of, read_lines

LAYOUT = "Kaldi data folders"
_MARKS = ("wav.scp", "text")
_RECIPE_DEPTH = 3  # paths are often relative to the recipe, which holds data/SET


def recognises(source: Source) -> bool:
    return bool(_folders(source))


def _folders(source: Source) -> list[Folder]:
    """The folder itself, or else those directly in it."""
    if source.file:
        return [source.root] if source.file in _MARKS else []
    if any(source.root.kind(mark) == "file" for mark in _MARKS):
        return [source.root]
    marked = (name.split("/") for name in source.ending(*_MARKS))
    return [
        source.root / name
        for name in sorted({parts[0] for parts in marked if parts[-1] in _MARKS and len(parts) == 2})
    ]


def read(source: Source) -> pd.DataFrame:
    folder, *others = _folders(source)
    if others:
        raise InputError(
            f"{source.root} holds several Kaldi folders. Name one: {some([folder, *others], 10)}."
        )
    names = [name for name in folder.names() if "." not in name or name == "wav.scp"]

    def mapping(name: str, kind: str = "ids") -> pd.Series:
        lines = read_lines(f"{folder}/{name}") if name in names else iter(())
        pairs = frame_of(([*line.split(None, 1), ""][:2] for _, line in lines), ["key", "value"])
        source.problems[f"duplicate {kind}"] += [
            f"{key} (in {name})" for key in pairs["key"][pairs["key"].duplicated()]
        ]
        return pairs.drop_duplicates("key").set_index("key")["value"]

    columns = {"text": mapping("text").str.replace(r"\s+", " ", regex=True)}
    recordings = _recordings(folder, mapping("wav.scp"))
    if "segments" in names:
        parts = (
            mapping("segments")
            .str.split(expand=True)
            .reindex(columns=range(3))
            .astype(recordings.dtype)
            .fillna("")
        )
        parts.columns = ["recording", "start", "end"]
        times = segments(parts.replace({"end": {"-1": ""}}), f"{folder}/segments")
        columns |= {
            "recording": parts["recording"],
            "audio": parts["recording"].map(recordings),
            "segment": times,
        }
    else:
        columns["audio"] = recordings
    table = pd.DataFrame(columns)

    table["speaker"] = mapping("utt2spk")
    if "utt2spk" not in names and "spk2utt" in names:
        listed = mapping("spk2utt").str.split().explode()
        table["speaker"] = table.index.map(dict(zip(listed, listed.index, strict=True)))
    for name in names:
        if name.startswith(("utt2", "spk2")) and name not in ("utt2spk", "spk2utt"):
            column = column_name(name[4:]) if column_name(name[4:]) not in table else column_name(name)
            table[column] = mapping(name) if name.startswith("utt2") else table["speaker"].map(mapping(name))
    return table.rename_axis("id").reset_index()


def _recordings(folder: Folder, entries: pd.Series) -> pd.Series:
    if len(refused := entries[entries.str.contains(r"^\||\|$|\.ark:\d+$")]):
        raise InputError(
            f"{folder}/wav.scp gives a command or an archive instead of a file for {some(refused.index)}. "
            "actstore never runs commands from a corpus. Give each file's path; WAV, FLAC, MP3, Ogg and "
            "uncompressed SPHERE are read as they are."
        )
    bases = [folder]
    for _ in range(_RECIPE_DEPTH):
        bases.append(bases[-1].parent)
    return resolve(entries, [*bases, Folder.at(Path.cwd())])
