import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from actstore.align.aligner import Aligner
from actstore.align.pronounce import guess_phones
from actstore.align.sphinx import SphinxAligner
from tests.samples import add_utterance, utterances_in


@pytest.fixture(scope="module")
def utterances(corpus):
    return utterances_in(corpus)


def test_the_result_does_not_depend_on_earlier_utterances(utterances):
    odd = replace(utterances[5], text=utterances[5].text + "zzyx")
    aligner = Aligner(SphinxAligner())
    after_others = [aligner.align(each) for each in (odd, utterances[9], utterances[0], odd)]
    assert after_others[2] == Aligner(SphinxAligner()).align(utterances[0])
    assert after_others[3] == after_others[0]


def test_an_unknown_word_keeps_its_utterance_and_its_place(utterances):
    known = Aligner(SphinxAligner()).align(utterances[0])
    misspelt = Aligner(SphinxAligner()).align(
        replace(utterances[0], text=utterances[0].text.replace("baker", "bayker"))
    )
    assert (known.guessed, misspelt.guessed) == ([], ["bayker"])
    np.testing.assert_allclose(np.array(misspelt.words)[:, :2], np.array(known.words)[:, :2], atol=0.03)


def test_leading_silence_moves_every_word_by_its_length(utterances, tmp_path):
    samples, _ = soundfile.read(utterances[0].audio)
    hush = np.random.default_rng(0).normal(size=16000) * 1e-4
    add_utterance(tmp_path, "a-1-1", utterances[0].text, np.concatenate([hush, samples]))
    (later,) = utterances_in(tmp_path)
    aligner = Aligner(SphinxAligner())
    moved = np.array(aligner.align(later).words)[:, :2] - np.array(aligner.align(utterances[0]).words)[:, :2]
    assert np.median(moved) == pytest.approx(1, abs=0.011)


def test_a_transcript_too_long_for_its_audio_is_reported(utterances):
    assert (
        "does not fit"
        in Aligner(SphinxAligner()).align(replace(utterances[0], text=utterances[0].text * 12)).problem
    )


@pytest.mark.parametrize(
    ("word", "phones"),
    [("beehive's", "B IY HH AY V Z"), ("thrack's", "TH R AE K S"), ("café", "K AE F EY"), ("漢字", "")],
)
def test_guessed_pronunciations(word, phones):
    assert guess_phones(word, {"hive": "HH AY V", "cafe": "K AE F EY"}.get) == phones.split()


def test_word_boundaries_agree_with_the_montreal_forced_aligner(real_data):
    aligner, errors = Aligner(SphinxAligner()), []
    for utterance in utterances_in(real_data / "LibriSpeech/train-clean-100")[::4]:
        grid = (
            next((real_data / "alignments").rglob(f"{utterance.id}.TextGrid"))
            .read_text()
            .split("item [2]")[0]
        )
        intervals = re.findall(r'xmin = (\S+)\s+xmax = (\S+)\s+text = "(.+)"', grid)
        errors += list(
            np.array(intervals)[:, :2].astype(float) - np.array(aligner.align(utterance).words)[:, :2]
        )
    assert np.median(np.abs(errors)) <= 0.02
    assert np.mean(np.abs(errors) <= 0.0501) >= 0.9
