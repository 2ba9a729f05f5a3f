"""Real corpora and TextGrids, as they are distributed."""

from dataclasses import replace

import numpy as np
import pytest

import actstore
import probes
from actstore.align.aligner import Aligner
from actstore.align.sphinx import SphinxAligner
from actstore.align.textgrid import read_tiers, spoken_tiers
from actstore.corpus.reading import read_corpus
from tests.samples import utterances_in


@pytest.mark.parametrize(
    ("path", "utterances", "speakers", "columns"),
    [
        ("LibriSpeech/test-clean", 400, 40, ["chapter", "sex"]),
        ("train-clean-100-text", 28539, 251, []),
        ("speechocean762", 80, 20, ["age", "gender"]),
        ("fsdd", 240, 6, ["accent", "gender"]),
        ("ud/UD_English-EWT", 2001, 0, ["document"]),
        ("ud/UD_Chinese-GSDSimp", 500, 0, []),
    ],
)
def test_corpora_load(real_data, path, utterances, speakers, columns, caplog):
    corpus = read_corpus(real_data / path)
    assert (len(corpus), len(set(corpus.table["speaker"]) - {""}), sorted(corpus.columns)) == (
        utterances,
        speakers,
        columns,
    )
    assert not caplog.records


def test_every_textgrid_loads_and_its_forms_agree(real_data):
    grids = {path.stem: read_tiers(path.read_bytes()) for path in real_data.rglob("textgrids/*/*.TextGrid")}
    assert len(grids) == 14
    for name, tiers in grids.items():
        assert any(spoken_tiers(tiers, None, None)), name
    assert grids["H"] == grids["H_UTF16"]
    assert grids["H_short"] == grids["H_short_UTF16"]
    assert grids["mary"] == grids["mary_longfile"]


def test_a_treebank_in_chinese_reaches_a_probe(real_data, tmp_path, text_model):
    options = {"level": "word", "pool": "first", "share": 0.2}
    store = actstore.extract(real_data / "ud/UD_Chinese-GSDSimp", tmp_path / "a.zarr", text_model, **options)
    rows = actstore.add_features(store, "syntax")["text"]
    assert set(rows.pos.values[rows.word.values == "。"]) == {"PUNCT"}
    assert set(rows.pos.values[rows.word.values == "的"]) <= {"PART", "SCONJ"}
    assert probes.decode(rows, "pos", inputs=["dependency"]).accuracy.item() > 0.6


def test_another_utterances_transcript_is_not_trusted(real_data):
    utterances = sorted(utterances_in(real_data / "LibriSpeech/test-clean"), key=lambda each: len(each.text))[
        50:70
    ]
    aligner = Aligner(SphinxAligner())
    swapped = [
        replace(own, text=other.text) for own, other in zip(utterances, np.roll(utterances, 1), strict=True)
    ]
    assert not any(aligner.align(each).problem for each in utterances)
    assert sum("transcript" in aligner.align(each).problem for each in swapped) >= 18
