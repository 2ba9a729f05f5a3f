import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import actstore
import cluster
import probes
from actstore.store.store import Store
from probes.training import contrastive, finetuning

ENCODER = """
import torch, actstore

class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(6, 3)

    def forward(self, frames):
        assert len(frames) == 1, "a batch could be padded"
        return self.mix(frames).tanh()

encoder = actstore.Module(Encoder(), rate=50, channels=6)
"""


@pytest.fixture
def trials(tmp_path):
    """Half of the channels carry the sentence, and half louder noise that an encoder must learn to drop."""
    random, folder = np.random.default_rng(0), tmp_path / "trials"
    folder.mkdir()
    meaning = random.normal(size=(120, 3))
    for number, each in enumerate(meaning):
        frames = np.r_[each, 4 * random.normal(size=3)] + 0.1 * random.normal(
            size=(random.integers(5, 30), 6)
        )
        np.save(folder / f"{number:03}.npy", frames.astype(np.float32) / 2)
    names = np.array([f"{number:03}" for number in range(120)], dtype=object)
    targets = xr.Dataset(
        {"activations": (("layer", "row", "unit"), meaning[None])}, {"utterance": ("row", names)}
    )
    (tmp_path / "encoder.py").write_text(ENCODER)
    return folder, targets


def test_alignment_learns_without_batching_and_never_reads_the_test_side(trials, tmp_path, monkeypatch):
    folder, targets = trials
    before = actstore.models.find_network(f"module:{tmp_path}/encoder.py:encoder")
    read, original = set(), actstore.models.inputs.read_array
    monkeypatch.setattr("actstore.models.inputs.read_array", lambda each: read.add(each.id) or original(each))
    aligned = probes.align_encoder(before, folder, targets, epochs=12, batch_size=16, learning_rate=0.05)
    assert read == set(aligned.training)
    assert len(aligned.test) == 24 and not read.intersection(aligned.test)
    models = {"after": aligned.encoder, "before": before}
    stored = [
        actstore.extract(folder, tmp_path / "a.zarr", model, name=name)[name]
        for name, model in models.items()
    ]
    fits = [probes.retrieve(each, targets, split=aligned.split(each)) for each in stored]
    fewer = stored[0].isel(row=slice(100, None))
    assert probes.retrieve(fewer, targets, split=aligned.split(fewer)).top1.notnull().any()
    assert list(fits[0].test_row.values) == aligned.test
    assert probes.compare(*fits).mrr_low.sel(trials="all").item() > 0.1


def test_a_study_aligns_once_and_tests_on_unseen_trials(trials, tmp_path, text_model, monkeypatch):
    folder, _ = trials
    for number, file in enumerate(sorted(folder.glob("*.npy"))):
        file.with_suffix(".txt").write_text(" ".join("abcdefghij"[int(digit)] for digit in f"{number:03}"))
    study = {
        "corpus": "trials",
        "models": [
            {"id": text_model, "level": "utterance"},
            {"id": "module:encoder.py:encoder", "name": "before"},
            {"id": "module:encoder.py:encoder", "name": "after", "align": {"targets": "text", "epochs": 2}},
        ],
        "retrieve": {"targets": "text", "split": {"seed": 5}},
        "compare": [["after", "before"]],
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    read, original = set(), contrastive._Summary._mean
    monkeypatch.setattr(contrastive._Summary, "_mean", lambda *each: read.add(each[1].id) or original(*each))
    output = cluster.run_study(tmp_path / "study.yaml").parent
    tested = set(probes.load(output / "results/retrieve/after.zarr").test_row.values)
    assert (len(read), len(tested), read & tested) == (96, 24, set())
    store = Store(output / "store.zarr")
    assert store["after"].weights != store["before"].weights
    read.clear()
    assert "after minus before" in cluster.run_study(tmp_path / "study.yaml").read_text()
    assert not read


def test_fine_tuning_learns_speakers_and_names_what_it_held_out(corpus, speech_model, tmp_path, monkeypatch):
    heard, original = [], finetuning._crop
    monkeypatch.setattr(finetuning, "_crop", lambda *each: heard.append(each[0].id) or original(*each))
    options = {"steps": 40, "seconds": 1, "learning_rate": 2e-3, "held_out": 0.25}
    accuracy = probes.finetune(corpus, tuned := tmp_path / "tuned", speech_model, **options)
    assert accuracy >= 0.5
    table = tuned / "utterances.jsonl"
    rows = actstore.extract(
        corpus, tmp_path / "a.zarr", tuned, tables=table, only={"finetuning": "held-out"}
    )["tuned"]
    assert len(set(rows.speaker.values)) == 4
    assert set(rows.utterance.values) == set(pd.read_json(table, lines=True).id) - set(heard[: 40 * 8])
    with pytest.raises(actstore.InputError, match="exists already"):
        probes.finetune(corpus, tuned, speech_model)
