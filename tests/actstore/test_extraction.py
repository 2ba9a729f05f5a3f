import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
import xarray as xr
from safetensors.torch import load_file, save_file

import actstore
from actstore import InputError, StoreError, jobs
from actstore.errors import UtteranceError
from actstore.models import inputs
from actstore.store.array import BlockArray
from tests import reference
from tests.samples import add_utterance, corpus_files, files_of, save_wav2vec2, stamps_of


def assert_equals_plain_pass(dataset, model, corpus):
    plain, files = reference.PlainModel(model), corpus_files(corpus)
    for name, rows in dataset.groupby("utterance"):
        expected = plain.states(*files[name])[dataset.layer.values][:, rows.position.values]
        errors = np.linalg.norm(rows.activations.values - expected, axis=2) / np.linalg.norm(expected, axis=2)
        assert errors.max() < 2e-4


def test_rows_equal_the_plain_forward_pass(store_path, corpus, speech_model, text_model):
    store = actstore.open(store_path)
    assert_equals_plain_pass(store["speech"], speech_model, corpus)
    assert_equals_plain_pass(store["text"], text_model, corpus)


def test_sampling_is_seeded_by_utterance_and_avoids_silence(
    store_path, corpus, small_corpus, speech_model, tmp_path
):
    def rows(source, name, **options):
        dataset = actstore.extract(
            source, tmp_path / "a.zarr", speech_model, name=name, layers=[0], **options
        )[name]
        return set(zip(dataset.utterance.values, dataset.position.values, strict=True))

    every = actstore.open(store_path)["speech"]
    assert not {"SIL", ""} & {*every.phone.values, *every.word.values}
    spoken, sampled = set(zip(every.utterance.values, every.position.values, strict=True)), rows(corpus, "a")
    assert len(sampled) == 16 * 15
    assert rows(small_corpus, "b") < sampled < spoken
    assert len(rows(corpus, "c", seed=1) & sampled) < 60
    assert rows(corpus, "d", per_utterance="all", keep_silence=True) > spoken


def test_every_token_keeps_its_own_word(tmp_path, text_model):
    add_utterance(tmp_path / "corpus", "a-1-1", "I DON'T  KNOW\u200b, AND [SEP]")
    dataset = actstore.extract(tmp_path / "corpus", tmp_path / "a.zarr", text_model, per_utterance="all")[
        "text"
    ]
    assert list(dataset.word.values) == [
        "i",
        "don't",
        "don't",
        "don't",
        "know",
        ",",
        "and",
        "[",
        *["sep"] * 3,
        "]",
    ]
    assert list(dataset.position.values) == list(range(1, 13))
    assert dataset.time.isnull().all()  # there is no audio


def test_a_token_takes_the_middle_of_its_spoken_word(store_path):
    speech, text = (
        dataset.isel(row=dataset.utterance == "rms-synthetic-0001")
        for dataset in actstore.open(store_path).values()
    )
    for word in ("forgot", "keys", "climb", "window"):
        heard = speech.time[speech.word == word]
        assert abs(text.time[text.word == word] - (heard.min() + heard.max()) / 2).max() < 0.015


def test_other_rates_and_channels_give_the_same_frames(small_corpus, tmp_path, speech_model):
    audio, text = corpus_files(small_corpus)["rms-synthetic-0000"]
    samples, _ = soundfile.read(audio)
    add_utterance(
        small_corpus, "x-1-1", text.upper(), np.tile(soxr.resample(samples, 16000, 44100)[:, None], 2), 44100
    )
    dataset = actstore.extract(
        small_corpus, tmp_path / "a.zarr", speech_model, per_utterance="all", keep_silence=True
    )["speech"]
    clean, converted = (dataset.isel(row=dataset.speaker == name) for name in ("rms", "x"))
    np.testing.assert_array_equal(clean.time, converted.time)
    assert np.corrcoef(clean.activations.values.ravel(), converted.activations.values.ravel())[0, 1] > 0.99


def test_bad_files_are_skipped_and_named(small_corpus, tmp_path, speech_model, caplog):
    noise = np.random.default_rng(0).normal(size=48000) * 0.1
    add_utterance(small_corpus, "x-1-0", "ONE", noise[:0])
    add_utterance(small_corpus, "x-1-399", "ONE", noise[:399])
    add_utterance(small_corpus, "x-1-400", "ONE", noise[:400])
    add_utterance(small_corpus, "x-1-lost", "ONE")
    cut = add_utterance(small_corpus, "x-1-cut", "ONE", noise)
    cut.write_bytes(cut.read_bytes()[:30000])
    store = actstore.extract(small_corpus, tmp_path / "a.zarr", speech_model, keep_silence=True)
    skipped = store.info()["datasets"]["speech"]["skipped"]
    assert set(skipped) == {"x-1-0", "x-1-399", "x-1-lost", "x-1-cut"}
    assert all(f"skipped {name}: {reason}" in caplog.text for name, reason in skipped.items())
    unaligned = store["speech"].isel(row=store["speech"].utterance == "x-1-400")
    assert list(unaligned.phone.values) == [""]  # unknown, which is not silence


def test_an_utterance_that_the_model_skips_is_left_out(
    corpus, store_path, tmp_path, speech_model, monkeypatch
):
    original = inputs.read_audio

    def read_audio(utterance, rate):
        if utterance.id == "awb-synthetic-0001":
            raise UtteranceError("it is cursed")
        return original(utterance, rate) * (np.nan if utterance.id == "slt-synthetic-0002" else 1)

    monkeypatch.setattr(inputs, "read_audio", read_audio)
    store = actstore.extract(corpus, tmp_path / "a.zarr", speech_model, per_utterance="all")
    whole, skipped = actstore.open(store_path)["speech"], store.info()["datasets"]["speech"]["skipped"]
    assert set(skipped) == {"awb-synthetic-0001", "slt-synthetic-0002"}
    xr.testing.assert_allclose(
        store["speech"].activations, whole.activations.isel(row=~whole.utterance.isin(list(skipped)))
    )


def test_parallel_writers_with_tiny_blocks_equal_a_serial_run(corpus, tmp_path, speech_model, monkeypatch):
    serial = actstore.extract(corpus, tmp_path / "a.zarr", speech_model, per_utterance=13)["speech"]
    monkeypatch.setattr("actstore.datasets.block_rows_for", lambda rows: 5)
    monkeypatch.setattr(jobs, "_UTTERANCES_PER_JOB", 1)
    with ThreadPoolExecutor(4) as pool:
        parallel = actstore.extract(
            corpus, tmp_path / "b.zarr", speech_model, per_utterance=13, executor=pool
        )
    xr.testing.assert_allclose(parallel["speech"], serial, atol=1e-5)


def test_a_rerun_writes_nothing(store_copy, corpus, speech_model, text_model):
    before = stamps_of(store_copy)
    actstore.extract(corpus, store_copy, [speech_model, text_model], per_utterance="all")
    assert stamps_of(store_copy) == before


def test_a_rerun_repairs_only_what_is_damaged(store_copy, corpus, speech_model):
    sound = actstore.open(store_copy)["speech"].load()
    damaged = [
        store_copy / "speech" / name for name in ("activations/c/1/3/0", "activations/c/2/5/0", "word/c/0")
    ]
    damaged.append(next(store_copy.glob("_corpus-*/alignment/c/0")))
    damaged[0].unlink()
    for file in damaged[1:]:
        file.write_bytes(b"x" + file.read_bytes()[1:])
    before = stamps_of(store_copy)
    assert len(actstore.open(store_copy).verify()) == 4
    store = actstore.extract(corpus, store_copy, speech_model, per_utterance="all")
    assert store.verify() == []
    xr.testing.assert_allclose(store["speech"], sound, atol=1e-5)
    changed = {file for file, stamp in stamps_of(store_copy).items() if stamp != before.get(file)}
    assert {file for file in changed if file.name != "record.json"} == set(damaged)


def test_an_interrupted_run_is_unreadable_and_then_resumes(corpus, tmp_path, speech_model, monkeypatch):
    def extract(name):
        return actstore.extract(corpus, tmp_path / name, speech_model, per_utterance="all")

    original = BlockArray.write_chunk

    def write_chunk(self, layer, block, values):
        if (layer, block) == (2, 4):
            raise KeyboardInterrupt
        return original(self, layer, block, values)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BlockArray, "write_chunk", write_chunk)
        extract("a.zarr")
    store = actstore.open(tmp_path / "a.zarr")
    with pytest.raises(StoreError, match="unfinished"):
        store["speech"]
    assert "4 of 9 blocks" in repr(store)
    done = stamps_of(tmp_path / "a.zarr/speech/activations/c/0/3")
    extract("a.zarr"), extract("b.zarr")
    assert files_of(tmp_path / "a.zarr") == files_of(tmp_path / "b.zarr")
    assert stamps_of(tmp_path / "a.zarr/speech/activations/c/0/3") == done


def test_layers_can_be_added_later(small_corpus, tmp_path, text_model):
    first = actstore.extract(small_corpus, tmp_path / "a.zarr", text_model, layers=[3, 1])["text"]
    before = stamps_of(tmp_path / "a.zarr/text/activations/c")
    both = actstore.extract(small_corpus, tmp_path / "a.zarr", text_model, layers=[0])["text"]
    assert (list(first.layer), list(both.layer)) == ([1, 3], [0, 1, 3])
    assert before.items() < stamps_of(tmp_path / "a.zarr/text/activations/c").items()
    assert_equals_plain_pass(both, text_model, small_corpus)


def test_a_moved_corpus_and_model_are_the_same_ones(store_copy, corpus, speech_model, tmp_path):
    before = stamps_of(store_copy / "speech")
    moved = shutil.copytree(speech_model, tmp_path / "speech")
    actstore.extract(shutil.copytree(corpus, tmp_path / "moved"), store_copy, moved, per_utterance="all")
    assert stamps_of(store_copy / "speech") == before


@pytest.mark.parametrize("change", ["weights", "preprocessing", "corpus_audio", "corpus_text", "seed"])
def test_a_stale_dataset_is_refused_with_the_difference_named(small_corpus, tmp_path, change):
    model, path = save_wav2vec2(tmp_path / "speech"), tmp_path / "a.zarr"
    old = actstore.extract(small_corpus, path, model)["speech"].load()
    audio, _ = corpus_files(small_corpus)["awb-synthetic-0000"]
    if change == "weights":
        save_wav2vec2(tmp_path / "speech", seed=1)
    elif change == "preprocessing":
        file = tmp_path / "speech/preprocessor_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"do_normalize": False}))
    elif change == "corpus_audio":
        soundfile.write(audio, soundfile.read(audio)[0] / 2, 16000)
    elif change == "corpus_text":
        file = next(audio.parent.glob("*.txt"))
        file.write_text(file.read_text().replace("BAKER", "MAKER"))
    seed = int(change == "seed")
    with pytest.raises(StoreError, match=f"made differently: {change} "):
        actstore.extract(small_corpus, path, model, seed=seed)
    xr.testing.assert_equal(actstore.open(path)["speech"], old)
    assert not actstore.extract(small_corpus, path, model, seed=seed, overwrite=True)["speech"].equals(old)


def test_a_checkpoint_with_missing_weights_is_refused(small_corpus, tmp_path):
    model = save_wav2vec2(tmp_path / "speech")
    weights = load_file(f"{model}/model.safetensors")
    del weights["encoder.layers.1.attention.q_proj.weight"]
    save_file(weights, f"{model}/model.safetensors")
    with pytest.raises(InputError, match=r"lacks weights for encoder\.layers\.1"):
        actstore.extract(small_corpus, tmp_path / "a.zarr", model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [0, 7]}, "layers 0 to 2"),
        ({"per_utterance": 0}, "positive whole number"),
        ({"name": "../up"}, "cannot name"),
        ({"models": "./no/such/model"}, "Cannot find the model './no/such/model'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(corpus, tmp_path, speech_model, options, message):
    with pytest.raises(InputError, match=message):
        actstore.extract(corpus, tmp_path / "a.zarr", **{"models": speech_model} | options)
    assert not (tmp_path / "a.zarr").exists()
