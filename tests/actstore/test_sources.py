"""A tone from 0.5 to 1 s is the word "bee". Every source must put it on those rows, within a frame."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import xarray as xr

import actstore
from actstore import InputError
from actstore.features import Function, Lexicon, Phonetics, Spans, Tier
from actstore.features.articulation import phone_features
from tests.samples import utterances_in, write_textgrid

TIME = np.arange(24000) / 16000
TONE = 0.5 * np.sin(2 * np.pi * 220 * TIME) * ((TIME >= 0.5) & (TIME < 1))
WORDS = [(0.1, 0.5, "the"), (0.5, 1, "bee"), (1, 1.4, "flew")]
PHONES = [(0.1, 0.5, "DH"), (0.5, 0.7, "B"), (0.7, 1, "IY1"), (1, 1.4, "zz")]
EVERY_FRAME = {"per_utterance": "all", "keep_silence": True}


@pytest.fixture(scope="module")
def tone_corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tone")
    soundfile.write(folder / "a.wav", TONE, 16000)
    (folder / "a.lab").write_text("The bee, flew.")
    write_textgrid(folder / "a.TextGrid", 1.5, words=WORDS, phones=PHONES, pitch=[(0.75, "H*")])
    return folder


@pytest.fixture
def store(tone_corpus, tmp_path, speech_model, text_model):
    return actstore.extract(tone_corpus, tmp_path / "a.zarr", [speech_model, text_model], **EVERY_FRAME)


def assert_spans(dataset, chosen, start=0.5, end=1.0):
    times = dataset.time.values[np.asarray(chosen)]
    np.testing.assert_allclose([times.min(), times.max()], [start, end], atol=0.0201)
    assert len(times) == round((times.max() - times.min()) / 0.02) + 1


def test_supplied_alignments_and_the_sources_that_follow_words(store, tone_corpus, tmp_path, speech_model):
    (tmp_path / "v.vec").write_text("2 2\nbee 1 2\nthe 3 4\n")
    actstore.add_features(
        store, ["phonetics", "articulation", "syntax:pipeline=en_core_web_md", Lexicon(tmp_path / "v.vec")]
    )
    speech, text = store["speech"], store["text"]
    for chosen in (speech.word == "bee", speech.word_position == 1, speech.lexicon[:, 1] == 2):
        assert_spans(speech, chosen)
    assert_spans(speech, speech.phonetics == "B", 0.5, 0.7)
    assert_spans(speech, speech.lab == "+", 0.5, 0.7)
    assert_spans(speech, speech.syl == "+", 0.7, 1)
    assert set(text.time.values[text.word.values == "bee"]) == {0.75}
    assert "zz (20)" in speech.attrs["articulation_gaps"]
    assert "flew (20)" in speech.attrs["lexicon_gaps"]

    for name, tier in (("words", WORDS), ("phones", PHONES)):
        (tmp_path / f"{name}.ctm").write_text("".join(f"a 1 {a} {b - a} {label}\n" for a, b, label in tier))
    shutil.copytree(tone_corpus, tmp_path / "bare", ignore=shutil.ignore_patterns("*.TextGrid"))
    ctms = [tmp_path / "words.ctm", tmp_path / "phones.ctm"]
    again = actstore.extract(
        tmp_path / "bare", tmp_path / "b.zarr", speech_model, alignments=ctms, **EVERY_FRAME
    )
    xr.testing.assert_equal(again["speech"].phone, speech.phone)


def test_a_users_function_table_and_tier(store):
    def loud(utterance, rows):
        samples = np.pad(actstore.read_audio(utterance), 80)
        return [np.abs(samples[round(time * 16000) :][:160]).max() for time in rows["time"]]

    times = pd.DataFrame({"id": ["a"], "start": [0.5], "end": [1], "hertz": [220.5]})
    letters = pd.DataFrame({"id": ["a"], "char_start": [4], "char_end": [7], "kind": ["insect"]})
    sources = [
        Function(loud),
        Spans(times, "times"),
        Spans(letters, "letters"),
        Tier("words", "said"),
        Tier("pitch"),
    ]
    speech = actstore.add_features(store, sources, datasets="speech")["speech"]
    for chosen in (speech.loud > 0.1, speech.hertz == 220.5, speech.kind == "insect", speech.said == "bee"):
        assert_spans(speech, chosen)
    assert_spans(speech, speech.pitch == "H*", 0.75, 0.75)
    with pytest.raises(InputError, match="could hold numbers or labels"):
        actstore.add_features(store, Spans(times.assign(hertz=220), "whole"))


def test_silence_is_found_without_a_transcript(tmp_path, speech_model):
    (tmp_path / "corpus").mkdir()
    soundfile.write(
        tmp_path / "corpus/a.wav", TONE + np.random.default_rng(0).normal(0, 1e-3, len(TONE)), 16000
    )
    speech = actstore.extract(tmp_path / "corpus", tmp_path / "a.zarr", speech_model, per_utterance="all")[
        "speech"
    ]
    assert_spans(speech, np.ones(speech.sizes["row"], bool))


@pytest.fixture(scope="module")
def tone_detector(tmp_path_factory):
    """A CTC model that is wired to say "b" where there is sound, and nothing elsewhere."""
    from transformers import Wav2Vec2Config, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

    folder = tmp_path_factory.mktemp("ctc")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = Wav2Vec2Config(
        **sizes, conv_dim=(8,) * 7, num_conv_pos_embedding_groups=1, vocab_size=4, feat_extract_norm="layer"
    )
    model = Wav2Vec2ForCTC(config).requires_grad_(False)
    for name, weights in model.named_parameters():  # nothing mixes frames, and silence gives states of 0
        weights.fill_(1 if name.endswith(("layer_norm.weight", "original1")) else 0)
    first, *later = (layer.conv.weight for layer in model.wav2vec2.feature_extractor.conv_layers)
    first[:2, 0, 0] = torch.tensor([1, -1])  # either sign of the wave lights one channel
    for weights in later:
        weights[0, :2] = 1
    model.wav2vec2.feature_projection.projection.weight[0, 0] = 1
    model.lm_head.weight[3, 0], model.lm_head.bias[:] = 10, torch.tensor([5, -9, 2, 0])
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "b": 3}))
    Wav2Vec2CTCTokenizer(folder / "vocab.json", bos_token=None, eos_token=None).save_pretrained(folder)
    Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return f"ctc:{folder}"


def test_a_ctc_model_as_posteriors_recogniser_and_aligner(tone_corpus, tmp_path, speech_model, tone_detector):
    shutil.copytree(tone_corpus, tmp_path / "corpus", ignore=shutil.ignore_patterns("*.TextGrid"))
    (tmp_path / "corpus/a.lab").write_text("B")
    options = {"aligner": tone_detector, "phones": tone_detector, **EVERY_FRAME}
    store = actstore.extract(tmp_path / "corpus", tmp_path / "a.zarr", speech_model, **options)
    speech = actstore.add_features(store, Phonetics(tone_detector))["speech"]
    for chosen in (speech.phonetics.sel(phonetics_column="b") > 0.5, speech.phone == "b", speech.word == "b"):
        assert_spans(speech, chosen)


def test_ppgs_gives_each_row_the_frame_at_its_time(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv[:1])
    ppgs = pytest.importorskip("ppgs")
    torch.manual_seed(0)
    torch.save({"model": ppgs.Model().state_dict()}, checkpoint := tmp_path / "random.pt")
    speech = actstore.add_features(store, f"phonetics:source=ppgs:{checkpoint}", datasets="speech")["speech"]
    samples = torch.tensor(
        actstore.read_audio(*utterances_in(store.group(speech.corpus).manifest().notes["root"]))
    )
    frames = ppgs.from_audio(samples[None, None], 16000, checkpoint=checkpoint)[0].float().T
    assert list(speech.phonetics_column.values) == list(ppgs.PHONEMES)
    # Row i is centred at 20 i + 12.5 ms, and frame j at 10 j + 5 ms.
    np.testing.assert_array_equal(speech.phonetics, frames[2 * speech.position.values + 1])


def test_fasttext_from_a_file_and_trained_on_the_corpus(store, tmp_path, corpus, text_model):
    fasttext = pytest.importorskip("fasttext")
    (tmp_path / "text").write_text("the bee flew over the hive\n" * 50)
    model = fasttext.train_unsupervised(
        str(tmp_path / "text"), dim=8, bucket=2000, epoch=1, thread=12, verbose=0
    )
    model.save_model(str(tmp_path / "v.bin"))
    speech = actstore.add_features(store, Lexicon(tmp_path / "v.bin"))["speech"]
    assert_spans(speech, (speech.lexicon.values == model.get_word_vector("bee")).all(1))

    other = actstore.extract(corpus, tmp_path / "b.zarr", text_model, aligner="none")
    rows = actstore.add_features(other, [Lexicon("corpus"), Lexicon("corpus", name="again")])["text"]
    assert rows.lexicon.std() > 0
    np.testing.assert_array_equal(rows.lexicon, rows.again)


def test_allosaurus_with_random_weights(tone_corpus, tmp_path, speech_model):
    pytest.importorskip("allosaurus")
    from argparse import Namespace

    from allosaurus.am.allosaurus_torch import AllosaurusTorchModel

    sound = {"sample_rate": 8000, "window_size": 0.025, "window_shift": 0.01, "cep_size": 40, "bank_size": 40}
    sound |= {"low_freq": 40, "high_freq": -200, "use_energy": False, "dither": 0, "cmvn": "speaker"}
    network = {"hidden_size": 8, "layer_size": 1, "proj_size": 0, "feat_size": 120, "phone_size": 4}
    files = {
        "pm_config.json": {
            "model": "mfcc_hires",
            "backend": "numpy",
            "feature_window": 3,
            "dtype": "float32",
            **sound,
        },
        "am_config.json": {"model": "allosaurus", "lang_size_dict": {}, **network},
        "lm_config.json": {"model": "phone_ipa", "backend": "numpy"},
        "inventory/index.json": [],
    }
    (folder := tmp_path / "allosaurus/inventory").mkdir(parents=True)
    for name, content in files.items():
        (folder.parent / name).write_text(json.dumps(content))
    (folder.parent / "phone.txt").write_text("a 1\nm 2\nʃ 3\n", encoding="utf-8")
    torch.manual_seed(1)
    weights = AllosaurusTorchModel(Namespace(**files["am_config.json"])).state_dict()
    torch.save(
        {name: torch.randn_like(each) * ("bias" not in name) for name, each in weights.items()},
        folder.parent / "model.pt",
    )
    options = {"phones": f"allosaurus:ipa:{folder.parent}", "level": "phone", "pool": "centre"}
    store = actstore.extract(tone_corpus, tmp_path / "a.zarr", speech_model, **options)
    rows = actstore.add_features(store, "articulation")["speech"]

    from actstore.align.allosaurus import _recogniser

    said = _recogniser(str(folder.parent)).recognize(str(tone_corpus / "a.wav"), timestamp=True).splitlines()
    assert len(said) > 1
    assert list(rows.phone.values) == [line.split()[2] for line in said]
    np.testing.assert_allclose(rows.time, [float(line.split()[0]) + 0.02 for line in said], atol=0.0201)
    assert list(rows.nas.values) == ["+" if phone == "m" else "-" for phone in rows.phone.values]


@pytest.mark.parametrize(
    ("arpabet", "ipa", "xsampa"),
    [
        ("G", "g", "g"),
        ("CH", "tʃ", "tS"),
        ("ER1", "ɝ", "3`"),
        ("AY2", "aɪ", "aI"),
        ("NG", "ŋ", "N"),
        ("AH0", "ə", "@"),
    ],
)
def test_each_alphabet_gives_the_same_articulation(arpabet, ipa, xsampa):
    assert len(phone_features(ipa, "ipa")) == 24
    assert (
        phone_features(arpabet, "arpabet") == phone_features(ipa, "ipa") == phone_features(xsampa, "xsampa")
    )


def test_an_affricate_is_not_its_first_half():
    assert phone_features("tʃ", "ipa") == phone_features("t͡ʃ", "ipa") != phone_features("t", "ipa")


def test_a_missing_library_says_what_to_install(store, monkeypatch):
    def absent(package):
        raise actstore.errors.metadata.PackageNotFoundError(package)

    monkeypatch.setattr("actstore.errors.metadata.version", absent)
    for feature, command in {
        "articulation": "pip install panphon",
        "phonetics:source=ppgs": "pip install --no-deps ppgs",
        "lexicon:vectors=corpus": "pip install fasttext",
    }.items():
        with pytest.raises(InputError, match=command):
            actstore.add_features(store, feature)


def test_an_alignment_that_does_not_fit_is_reported(tone_corpus, tmp_path, speech_model):
    corpus = shutil.copytree(tone_corpus, tmp_path / "corpus")
    for name, length, words in (("long", 3, WORDS), ("other", 1.5, [(0.1, 1, "unrelated")])):
        for suffix in ("wav", "lab"):
            shutil.copy(corpus / f"a.{suffix}", corpus / f"{name}.{suffix}")
        write_textgrid(corpus / f"{name}.TextGrid", length, words=words)
    skipped = actstore.extract(corpus, tmp_path / "a.zarr", speech_model).info()["datasets"]["speech"][
        "skipped"
    ]
    assert skipped == {
        "long": "its alignment lasts 3.00 s and its audio 1.50 s",
        "other": "its alignment's words are not those of its transcript",
    }
