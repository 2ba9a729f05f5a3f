"""One layer as a corpus: an array of time by channel for each utterance, with its text and alignment."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from actstore.errors import InputError
from actstore.store.dataset import layer_variables
from actstore.store.folder import Folder
from actstore.store.group import Group
from actstore.store.transcripts import read_transcripts


def write_arrays(dataset: xr.Dataset, folder: Path) -> None:
    """Times in the CTM files count from the start of each array's first frame."""
    layer, *others = layer_variables(dataset).values()
    needed = ["utterance", "speaker", "position", "time", "word", "phone", "char_start"]
    if others or not set(needed) <= set(dataset.coords):
        raise InputError("Arrays are written from one layer of an extracted dataset. Select a layer.")
    labels = pd.DataFrame({name: dataset[name].values for name in needed})
    inside = labels["utterance"] == labels["utterance"].shift()
    hop = labels["time"].diff()[inside].median()
    if (
        [dataset.attrs.get(key) for key in ("level", "per_utterance", "keep_silence")]
        != ["frame", "all", True]
        or _lacks_rows(dataset, labels["utterance"])
        or (labels["position"].diff()[inside] != 1).any()
        or labels["utterance"][~inside].duplicated().any()
    ):
        raise InputError(
            "An array needs every frame of its utterance. Extract with --per-utterance all --keep-silence, "
            "and select whole utterances."
        )
    texts, records = read_transcripts(dataset, labels["utterance"]), []
    folder.mkdir()
    with (
        (folder / "words.ctm").open("w", encoding="utf-8") as words,
        (folder / "phones.ctm").open("w", encoding="utf-8") as phones,
    ):
        for number, (name, rows) in enumerate(labels.groupby("utterance", sort=False)):
            stem = f"frames{number:07}"  # an id need not be a file name
            np.save(folder / f"{stem}.npy", layer[rows.index[0] : rows.index[-1] + 1].values)
            words.writelines(_ctm_lines(stem, rows["word"], rows["char_start"], hop))
            phones.writelines(_ctm_lines(stem, rows["phone"], rows["phone"], hop))
            records.append((name, f"{stem}.npy", texts.get(str(name), ""), rows["speaker"].iloc[0]))
    manifest = pd.DataFrame(records, columns=["id", "audio", "text", "speaker"])
    manifest.to_json(folder / "manifest.jsonl", orient="records", lines=True)


def _lacks_rows(dataset: xr.Dataset, utterances: pd.Series) -> bool:
    """Whether any of these utterances has more rows in the store."""
    source = dataset.encoding.get("source")
    stored = Group(Folder(source)).column("utterance").counts if source else {}
    return any(stored.get(name, count) != count for name, count in utterances.value_counts().items())


def _ctm_lines(name: str, labels: pd.Series, identities: pd.Series, hop: float) -> Iterator[str]:
    starts = np.flatnonzero(identities != identities.shift())
    for first, end in zip(starts, [*starts[1:], len(labels)], strict=True):
        if label := "".join(labels.iloc[first].split()):
            yield f"{name} 1 {first * hop:.6f} {(end - first) * hop:.6f} {label}\n"
