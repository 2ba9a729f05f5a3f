import numpy as np
import pytest
import soundfile
import torch
import transformers
from torch import nn

import actstore
from actstore import InputError, StoreError
from tests.samples import corpus_files


class Encoder(nn.Module):
    """Over arrays (batch, time, 6), with layers of two widths and two rates."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.smooth = nn.Conv1d(6, 8, 5, padding=2)
        self.down = nn.Conv1d(8, 12, 6, stride=4)
        self.drop = nn.Dropout(0.5)
        self.recurrent = nn.GRU(12, 12, batch_first=True)

    def forward(self, batch):
        return self.recurrent(self.drop(self.down(self.smooth(batch.mT).relu_())).mT)[0]


@pytest.fixture
def arrays(tmp_path):
    random, trials = np.random.default_rng(0), {}
    for number, steps in enumerate([40, 67, 90]):
        (tmp_path / f"trials/p{number % 2}").mkdir(parents=True, exist_ok=True)
        name = f"p{number % 2}/t{number}"
        trials[name] = random.normal(size=(steps, 6))
        np.save(tmp_path / f"trials/{name}.npy", trials[name])
        (tmp_path / f"trials/{name}.txt").write_text(f"sentence {number // 2}\n")
    return trials


def test_a_module_over_arrays_with_layers_of_two_rates(arrays, tmp_path):
    encoder = Encoder()
    model = actstore.Module(encoder, ["smooth", "down", "recurrent"], rate=50, channels=6)
    store = actstore.extract(tmp_path / "trials", tmp_path / "a.zarr", model, per_utterance="all")
    assert encoder.training  # it was copied, not changed
    fine, coarse = store["Encoder.smooth"], store["Encoder.down"]
    assert (list(coarse.layer.values), len(set(coarse.sentence.values))) == (["down", "recurrent"], 2)
    for name, values in arrays.items():
        batch = torch.tensor(values[None]).float()
        rows = coarse.utterance == name
        frames = fine.utterance == name
        with torch.no_grad():
            np.testing.assert_allclose(coarse.activations[1, rows], encoder.eval()(batch)[0], atol=1e-6)
            np.testing.assert_allclose(fine.activations[0, frames], encoder.smooth(batch.mT)[0].T, atol=1e-6)
        np.testing.assert_allclose(coarse.time[rows], (4 * np.arange(rows.sum()) + 3) / 50)
        np.testing.assert_allclose(fine.time[frames], (np.arange(len(values)) + 0.5) / 50)
        assert set(coarse.speaker[rows].values) == {name[:2]}


def test_the_raw_arrays_are_a_baseline(arrays, tmp_path):
    (tmp_path / "trials/pickled.npy").write_bytes(b"\x80\x04K\x01.")
    raw = actstore.Module(nn.Identity(), rate=50, channels=6)
    store = actstore.extract(tmp_path / "trials", tmp_path / "a.zarr", raw, name="raw", level="utterance")
    np.testing.assert_allclose(
        store["raw"].activations[0], [arrays[name].mean(0) for name in sorted(arrays)], atol=1e-6
    )
    assert store.info()["datasets"]["raw"]["skipped"] == {"pickled": "its file is not an array of numbers"}


def test_a_module_over_audio_and_a_change_to_it(small_corpus, tmp_path):
    network = nn.Sequential(nn.Unflatten(0, (1, 1)), nn.Conv1d(1, 4, 400, stride=160), nn.LeakyReLU(0.1))
    dataset = actstore.extract(small_corpus, tmp_path / "a.zarr", actstore.Module(network))["Sequential"]
    samples, _ = soundfile.read(corpus_files(small_corpus)["awb-synthetic-0000"][0], dtype="float32")
    expected = network(torch.tensor(samples[None]))[0].T.detach()
    np.testing.assert_allclose(dataset.activations[0, :15], expected[dataset.position.values[:15]], atol=1e-5)
    network[2].negative_slope = 0.2
    with pytest.raises(StoreError, match="made differently: config"):
        actstore.extract(small_corpus, tmp_path / "a.zarr", actstore.Module(network))
    network[1].bias.data += 1
    with pytest.raises(StoreError, match="made differently: weights"):
        actstore.extract(small_corpus, tmp_path / "a.zarr", actstore.Module(network))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Encoder(), r"actstore\.Module"),
        (actstore.Module(Encoder(), ["smoth"], rate=50, channels=6), "Did you mean 'smooth'"),
        (actstore.Module(Encoder(), rate=50, channels=7), r"fails on an input of shape \(1, 256, 7\)"),
        (actstore.Module(nn.Identity(), rate=50, channels=7), r"the model takes \(time, 7\)"),
        ("log-mel", "it is an array, not audio"),
    ],
)
def test_mistakes_are_named(arrays, tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        actstore.extract(tmp_path / "trials", tmp_path / "a.zarr", model)


def test_a_torchaudio_pipeline(small_corpus, tmp_path, monkeypatch):
    torchaudio = pytest.importorskip("torchaudio")
    network = torchaudio.models.wav2vec2_base().eval()
    monkeypatch.setattr(
        torchaudio.pipelines.Wav2Vec2Bundle, "_get_state_dict", lambda *_: network.state_dict()
    )
    dataset = actstore.extract(small_corpus, tmp_path / "a.zarr", "torchaudio:WAV2VEC2_BASE")["WAV2VEC2_BASE"]
    samples, _ = soundfile.read(corpus_files(small_corpus)["awb-synthetic-0000"][0], dtype="float32")
    with torch.no_grad():
        expected = torch.cat(network.extract_features(torch.tensor(samples[None]))[0])
    np.testing.assert_allclose(
        dataset.activations[1:, :15], expected[:, dataset.position.values[:15]], atol=1e-4
    )
    np.testing.assert_allclose(dataset.time, 0.0125 + 0.02 * dataset.position)


def test_the_audit_finds_where_padding_leaks(arrays):
    network = nn.Sequential(nn.Linear(6, 6), nn.GRU(6, 4, batch_first=True, bidirectional=True)).eval()
    found = actstore.audit(network, list(arrays.values()), ["0", "1"])
    assert list(found.leaks) == [False, True]
    assert found.neighbours.max() < 1e-5
    changes = []
    for values in (torch.tensor(each).float() for each in arrays.values()):
        with torch.no_grad():
            alone = network(values)[0]
            padded = network(torch.cat([values, torch.zeros(180 - len(values), 6)]))[0]
        changes.append((padded[: len(alone)] - alone).norm(dim=1).max() / alone.square().sum(1).mean().sqrt())
    assert found.padding["1"] == pytest.approx(float(max(changes)), rel=1e-4)


def test_the_audit_finds_neighbours_and_chance_and_passes_a_masked_module(arrays):
    examples = [each[:, :1] for each in arrays.values()]
    normalised = actstore.audit(nn.Sequential(nn.Flatten(0, 1), nn.BatchNorm1d(1)), examples).iloc[0]
    assert normalised.neighbours > 0.01 > normalised["repeat"]
    assert actstore.audit(nn.Dropout(), examples)["repeat"].item() > 0.5

    layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()

    def masked(module, batch, lengths):
        return module(batch, src_key_padding_mask=torch.arange(batch.shape[1]) >= lengths[:, None])

    assert actstore.audit(layer, list(arrays.values())).leaks.item()
    assert not actstore.audit(layer, list(arrays.values()), forward=masked).leaks.item()


def test_the_audit_catches_wav2vec2_even_with_its_mask(speech_model):
    def masked(module, batch, lengths):
        return module(batch, attention_mask=torch.arange(batch.shape[1]) < lengths[:, None])

    clips = [np.random.default_rng(0).normal(size=size) for size in (11000, 22000)]
    assert (
        actstore.audit(
            transformers.AutoModel.from_pretrained(speech_model), clips, forward=masked
        ).padding.item()
        > 0.05
    )
