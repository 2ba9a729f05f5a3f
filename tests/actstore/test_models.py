"""Levels, windows, baselines, submodules, precision, and what happens when things go wrong."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import actstore
from actstore import ActstoreError, InputError, StoreError
from actstore.align import sphinx
from actstore.align.aligner import Aligner
from actstore.align.alignment import Alignment
from actstore.models import find_models, inputs, kernels, speech
from actstore.models.loading import SlowPathWarning
from actstore.models.packed import PackedRunner
from tests import reference
from tests.samples import add_utterance, corpus_files, utterances_in

EVERY_FRAME = {"per_utterance": "all", "keep_silence": True}


@pytest.fixture
def extract(tmp_path, small_corpus):
    """Extract one model under a new name, and load its dataset."""
    names = iter(range(99))

    def run(model, corpus=small_corpus, **options):
        name = f"run{next(names)}"
        return actstore.extract(corpus, tmp_path / "a.zarr", model, name=name, **options)[name].load()

    return run


def noise(samples):
    return np.random.default_rng(0).normal(size=samples) * 0.1


@pytest.mark.parametrize(("samples", "frames"), [(400, 1), (31439, 97), (31440, 98), (160000, 499)])
def test_frame_times(speech_model, samples, frames):
    times = find_models(speech_model)[0].input.frame_times(Alignment(samples / 16000))
    np.testing.assert_allclose(times, np.arange(frames) * 0.02 + 0.0125)


@pytest.mark.parametrize("kind", ["speech", "text"])
@pytest.mark.parametrize("level", ["word", "utterance"])
def test_pooling_equals_pooling_the_frames_by_hand(extract, speech_model, text_model, kind, level):
    model = speech_model if kind == "speech" else text_model
    frames = extract(model, per_utterance="all")
    table = frames[["utterance", "word"]].to_dataframe()
    changes = table.utterance != table.utterance.shift()
    groups = [
        np.flatnonzero(each)
        for _, each in pd.get_dummies(
            (changes | ((table.word != table.word.shift()) & (level == "word"))).cumsum()
        ).items()
    ]
    pools = {"mean": np.s_[:], "first": np.s_[:1], "last": np.s_[-1:]}
    for pool in (*pools, "centre"):
        pooled = extract(model, level=level, pool=pool)
        chosen = [each[pools.get(pool, slice(len(each) // 2, len(each) // 2 + 1))] for each in groups]
        expected = np.stack([frames.activations.values[:, each].mean(1) for each in chosen], 1)
        np.testing.assert_allclose(pooled.activations, expected, atol=1e-5)
        assert list(pooled.position) == [frames.position[each[0]] for each in chosen]
        assert list(pooled.word.values) == [
            table.word.iloc[each[0]] if level == "word" else "" for each in groups
        ]
        assert (pooled.attrs["level"], pooled.attrs["pool"]) == (level, pool)


def test_phones_are_pooled_by_their_own_times(extract, speech_model, small_corpus):
    frames, phones = extract(speech_model, **EVERY_FRAME), extract(speech_model, level="phone")
    utterance = utterances_in(small_corpus)[1]
    frames, phones = (each.isel(row=each.utterance == utterance.id) for each in (frames, phones))
    aligned = Aligner(sphinx.SphinxAligner()).align(utterance).phones
    assert list(phones.phone.values) == [label for _, _, label in aligned]
    for row, (start, end, _) in enumerate(aligned):
        inside = frames.activations[:, (frames.time >= start) & (frames.time < end)]
        np.testing.assert_allclose(phones.activations[:, row], inside.mean("row"), atol=1e-5)
        assert phones.time[row] == pytest.approx((start + end) / 2)


def test_speech_and_text_models_sample_the_same_words(extract, speech_model, text_model):
    heard, read = (extract(model, level="word", per_utterance=3) for model in (speech_model, text_model))
    for label in ("word", "time", "char_start"):
        np.testing.assert_array_equal(heard[label], read[label])


@given(st.integers(1, 500), st.integers(1, 60), st.booleans())
def test_windows_answer_for_every_position_once(total, capacity, causal):
    found = list(inputs.windows(total, capacity, causal=causal))
    assert [position for _, keep in found for position in keep] == list(range(total))
    for span, keep in found:
        assert len(span) == min(total, capacity)
        assert set(keep) <= set(span)
        assert span.start == 0 or keep.start - span.start >= capacity // (4 if causal else 8)


def test_bert_runs_600_tokens_in_windows(extract, tmp_path):
    text = " ".join(np.random.default_rng(0).choice(["the", "old", "cat", "sat", "on", "a", "hill"], 600))
    add_utterance(tmp_path / "long", "a-1-1", text)
    model = "google-bert/bert-base-uncased"
    rows, mean = (
        extract(model, tmp_path / "long", per_utterance="all", layers=[1], level=level)
        for level in ("token", "utterance")
    )
    plain, words = reference.PlainModel(model), text.split()
    first, second = (plain.states(None, " ".join(part))[1] for part in (words[:510], words[90:]))
    assert list(rows.word.values) == words
    np.testing.assert_allclose(rows.activations[0], np.vstack([first[1:301], second[211:-1]]), atol=1e-4)
    np.testing.assert_allclose(mean.activations[0, 0], rows.activations[0].mean("row"), atol=1e-5)


def test_whisper_stores_no_padding_and_cuts_nothing(extract, tmp_path):
    long = add_utterance(tmp_path / "own", "a-1-31", "", noise(31 * 16000))
    add_utterance(tmp_path / "own", "a-1-1", "", noise(16000))
    dataset = extract("openai/whisper-tiny", tmp_path / "own", layers=[1], **EVERY_FRAME)
    assert [len(rows.row) for _, rows in dataset.groupby("utterance")] == [50, 1550]
    samples, _ = soundfile.read(long, dtype="float32")
    features = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")(
        [samples[:480000], samples[16000:]], sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        states = (
            transformers.AutoModel.from_pretrained("openai/whisper-tiny")
            .encoder(**features, output_hidden_states=True)
            .hidden_states[1]
        )
    np.testing.assert_allclose(
        dataset.activations[0, 50:], torch.cat([states[0, :775], states[1, 725:]]), atol=1e-4
    )


def test_an_hour_runs_in_windows_of_a_minute(extract, speech_model, tmp_path, monkeypatch):
    add_utterance(tmp_path / "own", "a-1-1", "", np.tile(noise(16000).astype(np.float32), 3600))
    lengths, original = [], PackedRunner.run
    monkeypatch.setattr(
        PackedRunner,
        "run",
        lambda self, calls, layers: (
            lengths.append(sum(call.length for call in calls)) or original(self, calls, layers)
        ),
    )
    dataset = extract(speech_model, tmp_path / "own", keep_silence=True, per_utterance=12, layers=[0])
    assert max(lengths) == 2999
    assert dataset.time.max() > 2000
    assert np.isfinite(dataset.activations).all()


def test_words_that_straddle_windows_are_averaged_across_them(extract, speech_model, monkeypatch):
    monkeypatch.setattr(speech, "WINDOW_SECONDS", 0.17)
    frames, words = extract(speech_model, per_utterance="all"), extract(speech_model, level="word")
    expected = (
        frames.activations.groupby(["utterance", "char_start"])
        .mean()
        .stack(row=["utterance", "char_start"])
        .dropna("row")
    )
    np.testing.assert_allclose(words.activations, expected.transpose("layer", "row", "unit"), atol=1e-5)


def test_a_long_recording_is_aligned_in_pieces(corpus, tmp_path, monkeypatch):
    files = [each for name, each in sorted(corpus_files(corpus).items()) if name.startswith("rms")]
    add_utterance(
        tmp_path,
        "a-1-1",
        " ".join(text for _, text in files),
        np.concatenate([soundfile.read(audio)[0] for audio, _ in files]),
    )
    (utterance,) = utterances_in(tmp_path)
    whole = Aligner(sphinx.SphinxAligner()).align(utterance)
    monkeypatch.setattr(sphinx, "PIECE_SECONDS", 5)
    pieces = Aligner(sphinx.SphinxAligner()).align(utterance)
    assert pieces != whole
    assert np.quantile(np.abs(np.array(pieces.words) - whole.words)[:, :2], 0.9) <= 0.031


@pytest.mark.parametrize(
    ("suffix", "subtype"), [("wav", "PCM_24"), ("wav", "FLOAT"), ("wav", "PCM_32"), ("mp3", None)]
)
def test_other_containers_and_sample_formats_give_the_same_frames(
    extract, tmp_path, small_corpus, suffix, subtype
):
    clean = add_utterance(
        tmp_path / "both", "a-1-1", "", soundfile.read(next(small_corpus.rglob("*.ogg")))[0]
    )
    soundfile.write(
        add_utterance(tmp_path / "both", "b-1-1", "").with_suffix(f".{suffix}"),
        *soundfile.read(clean),
        subtype,
    )
    first, second = (
        rows for _, rows in extract("log-mel", tmp_path / "both", **EVERY_FRAME).groupby("speaker")
    )
    np.testing.assert_array_equal(first.time, second.time)
    assert np.median(np.abs(first.activations.values - second.activations.values)) < (
        0.3 if suffix == "mp3" else 1e-6
    )


def test_chinese_without_spaces_keeps_each_tokens_place(extract, text_model, tmp_path):
    add_utterance(tmp_path / "own", "a-1-1", "我们不知道 the")
    dataset = extract(text_model, tmp_path / "own")
    assert list(dataset.char_start) == [0, 1, 2, 3, 4, 6]
    assert dataset.word[-1] == "the"


def test_log_mel_matches_another_implementation(extract, small_corpus):
    dataset = extract("log-mel", **EVERY_FRAME)
    rows = dataset.isel(row=dataset.utterance == "slt-synthetic-0000")
    audio = transformers.audio_utils
    filters = audio.mel_filter_bank(201, 80, 0, 8000, 16000, norm="slaney", mel_scale="slaney")
    samples, _ = soundfile.read(corpus_files(small_corpus)["slt-synthetic-0000"][0])
    expected = audio.spectrogram(
        samples,
        audio.window_function(400),
        400,
        160,
        power=2,
        center=False,
        mel_filters=filters,
        log_mel="log",
    )
    np.testing.assert_allclose(rows.activations[0], expected.T, atol=0.02)
    np.testing.assert_allclose(rows.time, 0.0125 + 0.01 * np.arange(expected.shape[1]))


def test_random_weights_follow_their_seed(extract, text_model, tmp_path, small_corpus):
    trained, first, again, other = (extract(text_model, random_weights=seed) for seed in (None, 5, 5, 6))
    xr.testing.assert_equal(first, again)
    assert not first.equals(other)
    assert not first.equals(trained)
    shutil.copytree(text_model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    store = actstore.extract(small_corpus, tmp_path / "b.zarr", tmp_path / "bare", random_weights=5)
    xr.testing.assert_equal(store["bare-random"], first)


def test_a_revision_can_be_pinned(extract):
    model = "distilbert/distilgpt2"
    (commit,) = {find_models(model)[0].network.notes["revision"]}
    assert extract(f"{model}@{commit}", layers=[0]).attrs["revision"] == commit
    with pytest.raises(InputError, match="Cannot find the model"):
        extract(f"{model}@{'0' * 40}")


def test_named_submodules_become_sibling_datasets(speech_model, small_corpus, tmp_path):
    names = ["feature_extractor.conv_layers.4", "encoder.layers.0.attention", "encoder.layers.1.feed_forward"]
    store = actstore.extract(small_corpus, tmp_path / "a.zarr", speech_model, modules=names)
    assert {name: list(dataset.layer.values) for name, dataset in store.items()} == {
        f"speech.{names[0]}": names[:1],
        f"speech.{names[1]}": names[1:],
    }
    plain, seen = reference.PlainModel(speech_model), {}
    for name in names:
        plain.network.get_submodule(name).register_forward_hook(
            lambda _, __, output, name=name: seen.update({name: output})
        )
    plain.states(*corpus_files(small_corpus)["awb-synthetic-0000"])
    expected = {names[0]: seen[names[0]][0].T, names[1]: seen[names[1]][0][0], names[2]: seen[names[2]][0]}
    for dataset, (hop, field) in zip(store.values(), [(320, 400), (80, 160)], strict=True):
        rows = dataset.isel(row=slice(15))
        np.testing.assert_allclose(rows.time, (rows.position * hop + field / 2) / 16000)
        for name in dataset.layer.values:
            np.testing.assert_allclose(
                rows.activations.sel(layer=name), expected[name][rows.position.values], atol=1e-5
            )


def test_submodules_of_text_models_and_whisper(text_model):
    (text,) = find_models(text_model, ["encoder.layer.0.intermediate", "encoder.layer.2.intermediate"])
    assert (text.width, len(text.layers)) == (48, 2)
    assert [
        (each.input.grid.hop, each.width)
        for each in find_models("openai/whisper-tiny", ["conv1", "layers.0.fc1"])
    ] == [(160, 384), (320, 1536)]
    with pytest.raises(InputError, match=r"Did you mean 'encoder\.layer\.0\.output'"):
        find_models(text_model, ["encoder.layers.0.output"])
    with pytest.raises(InputError, match="no single time axis"):
        find_models(text_model, ["pooler"])


@pytest.mark.parametrize("kind", ["speech", "text"])
def test_lower_precisions_are_recorded_options(extract, speech_model, text_model, kind):
    model = speech_model if kind == "speech" else text_model
    exact, stored, computed = (
        extract(model, **options) for options in ({}, {"storage": "float16"}, {"precision": "bfloat16"})
    )
    np.testing.assert_array_equal(stored.activations, exact.activations.astype(np.float16))
    assert (stored.activations.dtype, stored.attrs["storage"], computed.attrs["precision"]) == (
        np.float16,
        "float16",
        "bfloat16",
    )
    assert (
        1e-4
        < np.linalg.norm(computed.activations - exact.activations) / np.linalg.norm(exact.activations)
        < 0.05
    )


def test_a_float16_overflow_names_its_layer_and_stores_no_infinity(text_model, small_corpus, tmp_path):
    model = shutil.copytree(text_model, tmp_path / "loud")
    network = transformers.AutoModel.from_pretrained(model)
    network.encoder.layer[2].output.LayerNorm.bias.data[0] = 70_000
    network.save_pretrained(model)
    with pytest.raises(InputError, match=r"Layer 3 reaches 70,00\d"):
        actstore.extract(small_corpus, tmp_path / "a.zarr", model, storage="float16")
    assert not (tmp_path / "a.zarr/loud/activations/c").exists()
    with pytest.raises(StoreError, match="storage"):
        actstore.extract(small_corpus, tmp_path / "a.zarr", model)


@pytest.mark.parametrize("fault", ["is off by", "fails here"])
def test_a_wrong_fast_path_is_caught_and_not_used(extract, speech_model, monkeypatch, fault):
    sound, original = extract(speech_model), kernels.FrontEnd.forward
    wrong = {
        "is off by": lambda self, batch: original(self, batch) + 1e-3 * torch.arange(16.0)[:, None],
        "fails here": None,
    }
    monkeypatch.setattr(kernels.FrontEnd, "forward", wrong[fault])
    with pytest.warns(SlowPathWarning, match=fault):
        xr.testing.assert_allclose(extract(speech_model), sound, atol=1e-5)


def test_running_out_of_memory_shrinks_the_batch(extract, text_model, corpus, monkeypatch):
    sound, original, sizes, room = extract(text_model, corpus, level="word"), PackedRunner.run, [], 160

    def run(self, calls, layers):
        sizes.append(sum(call.length for call in calls))
        if sizes[-1] > room and len(sizes) > 1:  # the first is the self-check
            raise torch.OutOfMemoryError
        return original(self, calls, layers)

    monkeypatch.setattr(PackedRunner, "run", run)
    xr.testing.assert_allclose(extract(text_model, corpus, level="word"), sound, atol=1e-5)
    assert max(sizes) > 3 * room
    sizes, room = [], 10
    with pytest.raises(ActstoreError, match="runs out of memory on awb-synthetic-0000 alone"):
        extract(text_model, corpus)


def test_sizes_are_estimated_and_a_run_that_cannot_fit_is_refused(
    corpus, speech_model, store_path, tmp_path, monkeypatch
):
    extraction = actstore.prepare(corpus, tmp_path / "a.zarr", speech_model, per_utterance="all")
    real = actstore.open(store_path)["speech"].activations
    assert extraction.estimate()["speech"].bytes == pytest.approx(real.nbytes, rel=0.15)
    assert not (tmp_path / "a.zarr").exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=real.nbytes // 2))
    for step in (extraction.estimate, extraction.run):
        with pytest.raises(InputError, match=r"The run needs .* is free"):
            step()
    assert list(actstore.open(tmp_path / "a.zarr")) == []
    actstore.prepare(
        corpus, store_path, speech_model, per_utterance="all"
    ).estimate()  # nothing more is needed there
