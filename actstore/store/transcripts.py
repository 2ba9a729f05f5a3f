"""The texts of a dataset's utterances, which its store keeps in a corpus table."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from actstore.digest import digest
from actstore.store.dataset import activations_of
from actstore.store.folder import Folder
from actstore.store.group import CORPUS_PREFIX, Group, Manifest


def read_transcripts(dataset: xr.Dataset, utterances: Iterable[str]) -> dict[str, str]:
    """Empty for a dataset that did not come from a store with a corpus table."""
    name, source = str(dataset.attrs.get("corpus")), dataset.encoding.get("source")
    if not source or not name.startswith(CORPUS_PREFIX) or "/" in name:
        return {}
    corpus = Group(Folder(source).parent / name)
    if not corpus.exists():
        return {}
    wanted, texts, start = set(utterances), corpus.column("text"), 0
    found: dict[str, str] = {}
    for ids in corpus.column("utterance").chunks():
        if wanted.intersection(ids):
            pairs = zip(ids, texts[start : start + len(ids)], strict=True)
            found |= {each: text for each, text in pairs if each in wanted}
        start += len(ids)
    return found


def carry_transcripts(dataset: xr.Dataset, store: Folder) -> xr.Dataset:
    """Give a store the texts of these rows' utterances, and nothing else of their corpus."""
    activations_of(dataset)
    texts = read_transcripts(dataset, np.ravel(dataset["utterance"])) if "utterance" in dataset.coords else {}
    if not texts:
        return dataset
    manifest = Manifest({"corpus_text": digest(texts)}, coordinates=["utterance", "text"])
    group = Group(store / (CORPUS_PREFIX + manifest.fingerprint[:12]))
    group.save(manifest)
    for name, values in (("utterance", texts), ("text", texts.values())):
        group.put(name, ("utterance",), np.array(list(values), dtype=object))
    return without_gaps(dataset).assign_attrs(corpus=group.name)


def without_gaps(dataset: xr.Dataset) -> xr.Dataset:
    """A feature's note on what it had no values for quotes words from the whole corpus."""
    dataset = dataset.copy()
    dataset.attrs = {key: value for key, value in dataset.attrs.items() if not str(key).endswith("_gaps")}
    return dataset
