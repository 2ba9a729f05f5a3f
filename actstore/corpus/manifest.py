"""A table with a row for each utterance: CSV, TSV, JSON Lines, Parquet, or one that is in memory."""

import io
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from actstore.corpus.base import AUDIO_SUFFIXES, Source
from actstore.corpus.paths import resolve
from actstore.digest import bytes_digest
from actstore.errors import InputError, some
from actstore.store.folder import Folder
from actstore.tables import SUFFIXES, TEXT, as_numbers, read_table, take_aliases

LAYOUT = "CSV, TSV, JSON Lines and Parquet manifests"
ALIASES = {
    "id": ("id", "utterance", "utterance_id", "utt_id", "uttid", "utt"),
    "audio": ("audio", "audio_path", "audio_filepath", "audio_file", "path", "file", "file_name", "filename",
              "wav", "wav_filename"),
    "text": ("text", "sentence", "transcript", "transcription"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id", "spk"),
}  # fmt: skip
KEYS = [*ALIASES, *(alias for names in ALIASES.values() for alias in names[1:])]
SPEAKER_TABLES = ("speakers.csv", "speakers.tsv")


def recognises(source: Source) -> bool:
    return bool(source.ending(*SUFFIXES, ".xlsx", ".xls", ".ods") if source.file else _manifests(source))


def _manifests(source: Source) -> list[str]:
    """The tables at the top of a folder that list its audio or, if it has none, that hold text."""
    needed = ALIASES["audio" if source.ending(*AUDIO_SUFFIXES, ".npy") else "text"]
    found = []
    for name in source.ending(*SUFFIXES):
        if "/" not in name and name.lower() not in SPEAKER_TABLES:
            with suppress(InputError):
                if set(read_table(source.path(name), needed, str, rows=1)).intersection(needed):
                    found.append(name)
    return found


def read(source: Source) -> pd.DataFrame:
    name, *others = [source.file] if source.file else _manifests(source)
    if others:
        raise InputError(f"{source.root} holds several manifests. Name one: {some([name, *others], 10)}.")
    return from_table(source.path(name), source)


def from_table(data: Any, source: Source) -> pd.DataFrame:
    where = data if isinstance(data, str) else f"The {type(data).__name__}"
    table = take_aliases(read_table(data, KEYS, partial(_audio_file, source.spill)), ALIASES)
    if not {"audio", "text"}.intersection(table):
        raise InputError(
            f"{where} needs rows with a column `audio` or `text`. It has: {some(table, 20) or 'none'}."
        )
    names = pd.Series([f"{number:07}" for number in range(1, len(table) + 1)], dtype=TEXT)
    if "audio" in table:
        if "offset" in table and "start" not in table:  # as NeMo has it
            start = as_numbers(table.pop("offset"), where)
            length = as_numbers(table["duration"], where) if "duration" in table else np.nan
            table = table.assign(
                start=start.astype(str), end=(np.nan_to_num(start) + length).round(6).astype(str)
            )
        if {"start", "end"}.intersection(table):
            table["segment"] = segments(
                table.reindex(columns=["start", "end"], fill_value="").astype(TEXT), where
            )
        table = table.drop(columns=["start", "end"], errors="ignore")
        stems = [posixpath.splitext(path.replace("\\", "/"))[0] for path in table["audio"]]
        if "segment" in table:
            stems = [
                f"{stem}@{part.split()[0]}" if part else stem
                for stem, part in zip(stems, table["segment"], strict=True)
            ]
        is_named = (table["audio"] != "") & ~table["audio"].str.startswith(f"{source.spill}/")
        names = names.mask(is_named, pd.Series(stems, dtype=TEXT))
        table["audio"] = resolve(table["audio"], [source.root, source.root / "clips"])
    if "id" not in table:
        table["id"] = names
    elif len(blank := table.index[table["id"] == ""]):
        raise InputError(
            f"{where} has no id in row {some(blank + 1)} below its header. Fill it in or remove the row."
        )
    return table


def segments(table: pd.DataFrame, where: str) -> pd.Series:
    """From columns `start` and `end` in seconds, where an empty one means that end of the file."""
    starts, ends = (as_numbers(table[end], where) for end in ("start", "end"))
    if np.isfinite(starts).any() and (lost := np.isnan(starts) & np.isfinite(ends)).any():
        raise InputError(f"{where}: the segment that ends at {ends[lost][0]} has no start. Fill it in.")
    starts, ends = np.nan_to_num(starts), np.nan_to_num(ends, nan=np.inf)
    if (wrong := (starts < 0) | (ends <= starts)).any():
        raise InputError(
            f"{where}: a segment must end after it starts, unlike {starts[wrong][0]} to {ends[wrong][0]}."
        )
    texts = [
        f"{start} {end}" if start or end < np.inf else "" for start, end in zip(starts, ends, strict=True)
    ]
    return pd.Series(texts, table.index, TEXT)


def _audio_file(spill: Folder | None, value: Any) -> str:
    """The path of audio or an array that a table holds, written out and named by its content."""
    if isinstance(value, Mapping) and value.get("bytes") is None and value.get("array") is None:
        return str(value.get("path") or "")
    buffer, suffix = io.BytesIO(), ".audio"
    if isinstance(value, bytes) or (isinstance(value, Mapping) and value.get("bytes") is not None):
        buffer.write(value if isinstance(value, bytes) else value["bytes"])
    elif isinstance(value, Mapping) and value.get("sampling_rate") and np.ndim(value["array"]) == 1:
        samples = np.asarray(value["array"], np.float32)
        soundfile.write(
            buffer, samples, int(value["sampling_rate"]), "FLOAT", format="AU"
        )  # has no time stamp
    elif np.ndim(value) == 2:
        np.save(buffer, np.asarray(value, np.float32))
        suffix = ".npy"
    else:
        raise InputError(
            "Column `audio` must hold paths, a file's bytes, "
            "{'array': mono samples, 'sampling_rate': hertz}, "
            "or arrays of time by channel."
        )
    if spill is None:
        raise InputError("Audio that is held in a table needs a store to be kept beside.")
    name = bytes_digest(buffer.getvalue()) + suffix
    if not spill.has(name):
        spill.write(name, buffer.getvalue())
    return f"{spill}/{name}"
