import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.signal
import spacy
import xarray as xr

import actstore
from actstore import InputError, StoreError
from actstore.corpus.base import Utterance
from actstore.features import Acoustics, Articulation, Lexicon, Syntax, Variable
from tests.conftest import FEATURES
from tests.samples import add_utterance, corpus_files, simulate, stamps_of


@dataclass(frozen=True)
class WordLength:
    unit: int = 1
    name = "length"

    def recipe(self):
        return {"source": "a test", "unit": self.unit}

    def variables(self):
        return {"length": Variable()}

    def compute(self, utterance, rows):
        return {"length": [len(word) * self.unit for word in rows["word"]]}


def test_a_tone_lands_on_the_right_rows(tmp_path, speech_model):
    time = np.arange(24000) / 16000
    tone = 0.5 * scipy.signal.sawtooth(2 * np.pi * 220 * time) * ((time >= 0.5) & (time < 1))
    add_utterance(tmp_path / "corpus", "a-1-tone", "AH", tone)
    add_utterance(tmp_path / "corpus", "a-1-78ms", "AH", tone[8000:9248])
    add_utterance(tmp_path / "corpus", "a-1-40ms", "AH", tone[8000:8640])
    actstore.extract(
        tmp_path / "corpus", tmp_path / "a.zarr", speech_model, per_utterance="all", keep_silence=True
    )
    dataset = actstore.add_features(tmp_path / "a.zarr", ["acoustics"])["speech"]
    acoustics = dict(dataset.acoustics.groupby("utterance"))
    for column in ("Loudness_sma3", "F0semitoneFrom27.5Hz_sma3nz"):
        values = acoustics["a-1-tone"].sel(acoustics_column=column)
        on = values.time[values > values.max() / 2]
        np.testing.assert_allclose([on.min(), on.max()], [0.5, 1], atol=0.02)
    assert values[35] == pytest.approx(36, abs=0.1)  # 220 Hz is three octaves above 27.5 Hz
    assert acoustics["a-1-78ms"].notnull().all()
    assert acoustics["a-1-40ms"].isnull().all()


@pytest.mark.parametrize("name", ["speech", "text"])
def test_syntax_and_lexicon_are_those_of_each_rows_own_word(store_path, corpus, name):
    nlp, files = spacy.load("en_core_web_md"), corpus_files(corpus)
    dataset = actstore.open(store_path)[name].drop_vars("activations").load()
    xr.testing.assert_equal(dataset.phonetics.variable, dataset.phone.variable)
    for utterance, rows in dataset.groupby("utterance"):
        doc = nlp(files[utterance][1])
        tokens = [doc[int(position)] for position in rows.word_position.values]
        assert [token.text for token in tokens] == list(rows.word.values)
        assert [(token.pos_, token.dep_) for token in tokens] == list(
            zip(rows.pos.values, rows.dependency.values, strict=True)
        )
        assert [len(list(token.ancestors)) for token in tokens] == list(rows.token_depth.values)
        assert {*rows.word_count.values} == {len(doc)}
        assert {*rows.tree_depth.values} == {rows.token_depth.max().item()}
        np.testing.assert_array_equal(rows.lexicon, [token.vector for token in tokens])


def test_silent_rows_have_no_syntax_or_lexicon(small_corpus, tmp_path, speech_model):
    actstore.extract(small_corpus, tmp_path / "a.zarr", speech_model, per_utterance="all", keep_silence=True)
    dataset = actstore.add_features(tmp_path / "a.zarr", ["syntax", "lexicon"])["speech"]
    silent = dataset.phone.values == "SIL"
    assert silent.any()
    for missing in (
        dataset.pos == "",
        dataset.token_depth.isnull(),
        dataset.lexicon.isnull().any("lexicon_column"),
    ):
        np.testing.assert_array_equal(missing, silent)


def test_a_rerun_writes_only_what_is_damaged(store_copy):
    sound, before = actstore.open(store_copy)["speech"].load(), stamps_of(store_copy)
    actstore.add_features(store_copy, FEATURES)
    assert stamps_of(store_copy) == before
    (store_copy / "speech/acoustics/c/2/0").unlink()
    xr.testing.assert_equal(actstore.add_features(store_copy, FEATURES)["speech"], sound)
    assert [
        file.parent.name
        for file, stamp in stamps_of(store_copy / "speech/acoustics/c").items()
        if stamp != before[file]
    ] == ["2"]


def test_looked_up_labels_are_mended_in_the_blocks_that_they_were_stored_in(store_copy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Articulation, "least_block_rows", 1)
        sound = actstore.add_features(store_copy, "articulation", datasets="speech")["speech"].load()
    voiced = dict(zip(sound.phone.values, sound.voi.values, strict=True))
    assert (voiced["S"], voiced["Z"]) == ("-", "+")
    assert list(sound.voi.values) == list(map(voiced.get, sound.phone.values))
    (lost := store_copy / "speech/voi/c/3").unlink()
    before = stamps_of(store_copy / "speech/voi/c")
    xr.testing.assert_equal(
        actstore.add_features(store_copy, "articulation", datasets="speech")["speech"], sound
    )
    assert stamps_of(store_copy / "speech/voi/c") == before | {lost: lost.stat().st_mtime_ns}
    shutil.rmtree(store_copy / "speech/syl")  # the first of the set's arrays
    xr.testing.assert_equal(
        actstore.add_features(store_copy, "articulation", datasets="speech")["speech"], sound
    )
    assert len(stamps_of(store_copy / "speech/syl/c")) == len(before) + 1


def test_vectors_of_a_batch_stay_with_their_own_texts():
    nlp, texts = spacy.load("en_core_web_md"), ["cats don't purr", "", "\U0001f600 dogs  bark.", "zzzqx"]
    pieces = [(Utterance("a", text=text), {"char_start": np.arange(-1, len(text) + 2)}) for text in texts]
    expected = [
        next(
            (each.vector for each in nlp.make_doc(text) if 0 <= place - each.idx < len(each)), [np.nan] * 300
        )
        for text in texts
        for place in range(-1, len(text) + 2)
    ]
    source = Lexicon(pipeline="en_core_web_md")
    np.testing.assert_array_equal(source.compute_batch(pieces)["lexicon"], expected)
    assert np.isnan(source.compute_batch(pieces[1:2])["lexicon"]).all()


def test_models_on_the_same_rows_compute_features_once(small_corpus, tmp_path, speech_model, monkeypatch):
    for name in ("one", "two"):
        actstore.extract(small_corpus, tmp_path / "a.zarr", speech_model, name=name)
    calls, original = [], Acoustics.compute
    monkeypatch.setattr(Acoustics, "compute", lambda *arguments: calls.append(1) or original(*arguments))
    store = actstore.add_features(tmp_path / "a.zarr", ["acoustics"])
    assert len(calls) == 4
    xr.testing.assert_equal(store["one"].acoustics, store["two"].acoustics)


def test_models_on_equal_rows_of_other_audio_do_not_share_features(tmp_path, speech_model):
    for loudness in (1, 9):
        add_utterance(tmp_path / f"corpus{loudness}", "a-1-1", "", loudness / 10 * np.sin(np.arange(8000)))
        actstore.extract(
            tmp_path / f"corpus{loudness}",
            tmp_path / "a.zarr",
            speech_model,
            name=f"at{loudness}",
            keep_silence=True,
        )
    store = actstore.add_features(tmp_path / "a.zarr", ["acoustics"])
    assert (store["at9"].acoustics[:, 0] > store["at1"].acoustics[:, 0]).all()


def test_a_users_source_is_recorded_and_never_silently_replaced(store_copy):
    dataset = actstore.add_features(store_copy, [WordLength()], datasets=["text"])["text"]
    assert list(dataset.length.values) == [len(word) for word in dataset.word.values]
    assert dataset.attrs["length_source"] == "a test"
    with pytest.raises(StoreError, match=r"unit \(stored: 1, now: 2\)"):
        actstore.add_features(store_copy, [WordLength(2)], datasets=["text"])
    doubled = actstore.add_features(store_copy, [WordLength(2)], datasets=["text"], overwrite=True)["text"]
    assert doubled.length[0] == 2 * len(doubled.word.values[0])


def test_changed_audio_is_refused(small_corpus, tmp_path, speech_model):
    actstore.extract(small_corpus, tmp_path / "a.zarr", speech_model)
    first, second, *_ = small_corpus.rglob("*.ogg")
    first.write_bytes(second.read_bytes())
    with pytest.raises(InputError, match=f"{first.name} has changed"):
        actstore.add_features(tmp_path / "a.zarr", ["acoustics"])
    assert "acoustics" not in actstore.open(tmp_path / "a.zarr")["speech"]


def test_unavailable_sources_say_what_to_do(store_copy, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'acoustics'"):
        actstore.add_features(store_copy, ["accoustics"])
    with pytest.raises(InputError, match="spacy download xx_absent"):
        actstore.add_features(store_copy, [Syntax("xx_absent")])
    with pytest.raises(InputError, match="actstore extract"):
        actstore.add_features(actstore.write(tmp_path / "b.zarr", simulate(), name="mine"), ["syntax"])
