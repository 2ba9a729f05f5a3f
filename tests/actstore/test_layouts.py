"""Every corpus layout gives the same utterances, and what does not add up is named."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile

import actstore
from actstore import InputError
from actstore.corpus.base import CorpusOptions
from actstore.corpus.reading import read_corpus
from tests.samples import utterances_in, write_textgrid

ROWS = [
    {"id": "007", "audio": "clips/a.wav", "text": 'She said "NA", twice; é', "speaker": "01", "age": "8"},
    {"id": "1e3", "audio": "clips/b.wav", "text": "null", "speaker": "NA", "age": "35"},
]
TABLE = pd.DataFrame(ROWS)
TREEBANK = """# sent_id = one
# text = Dogs don't bark.
1	Dogs	dog	NOUN	NNS	Number=Plur	4	nsubj	_	_
2-3	don't	_	_	_	_	_	_	_	_
2	do	do	AUX	VBP	_	4	aux	_	_
3	n't	not	PART	RB	_	4	advmod	_	_
4	bark	bark	VERB	VB	_	0	root	_	SpaceAfter=No
5	.	.	PUNCT	.	_	4	punct	_	_
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clips").mkdir()
    for name, hertz in (("a", 200), ("b", 300)):
        soundfile.write(tmp_path / f"clips/{name}.wav", 0.3 * np.sin(np.arange(16000) * hertz / 2546), 16000)
    return tmp_path


def rows_of(corpus, **options):
    return [
        {
            "id": each.id,
            "audio": "/".join(each.audio.split("/")[-2:]),
            "text": each.text,
            "speaker": each.speaker,
        }
        | each.columns
        for each in utterances_in(corpus, **options)
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", TABLE.to_csv(index=False)),
        ("m.tsv", TABLE.to_csv(index=False, sep="\t")),
        ("M.CSV", "\ufeff" + TABLE.to_csv(index=False, sep=";", lineterminator="\r\n")),
        ("m.csv", "Our corpus,,,,\n,,,,\n" + TABLE.to_csv(index=False) + ",,,,\n\n"),
        ("m.csv", "sep=;\n" + TABLE.rename(columns=str.title).to_csv(index=False, sep=";", quoting=1)),
        ("m.csv", TABLE.assign(audio=TABLE.audio.str.replace("/", "\\")).to_csv()),
        ("m.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS)),
    ],
)
def test_manifests_as_people_save_them(folder, name, text):
    (folder / name).write_bytes(text.encode())
    assert rows_of(folder / name) == rows_of(folder) == ROWS


def test_parquet_frames_and_hugging_face_datasets(folder, monkeypatch):
    import datasets

    monkeypatch.chdir(folder)
    TABLE.to_parquet("m.parquet")
    hub = datasets.Dataset.from_list(ROWS).class_encode_column("speaker")
    assert rows_of("m.parquet") == rows_of(TABLE) == rows_of(hub) == ROWS


def test_audio_held_in_a_table(folder):
    samples, rate = soundfile.read(folder / "clips/a.wav", dtype="float32")
    held = [{"array": samples, "sampling_rate": rate}, {"bytes": (folder / "clips/a.wav").read_bytes()}]
    for utterance in read_corpus(pd.DataFrame({"audio": held}), store=folder / "a.zarr").digested():
        np.testing.assert_array_equal(actstore.read_audio(utterance), samples)


def test_common_voice_keeps_its_bare_quotes(folder):
    lines = [
        "client_id\tpath\tsentence\taccents",
        'c1\ta.wav\t"Go home\tIrish',
        'c2\tb.wav\tShe said "no".\t',
    ]
    (folder / "validated.tsv").write_text("\n".join(lines))
    assert rows_of(folder / "validated.tsv") == [
        {"id": "a", "audio": "clips/a.wav", "text": '"Go home', "speaker": "c1", "accents": "Irish"},
        {"id": "b", "audio": "clips/b.wav", "text": 'She said "no".', "speaker": "c2", "accents": ""},
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("id,text\na,café\n".encode("cp1252"), "Save it as UTF-8"),
        ("id\ttext\na\tb\n".encode("utf-16"), "Save it as UTF-8"),
        (b"id,text\na,one, two\n", "line 2: it has 3 cells"),
        (b"a,b\nc,d\n", "no header line"),
        (b"id,text,Text\na,b,c\n", "more than one column named text"),
        (b"id,text\n,b\n", "no id in row 1"),
        (b'id\ttext\tage\na\t"one\ntwo"\t7\n', "line 2: a cell holds a line break"),
        (b"audio,start,end\na.wav,0,1\na.wav,,2\n", "ends at 2.0 has no start"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(folder, data, message):
    (folder / "m.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_corpus(folder / "m.csv")


def test_all_that_does_not_add_up_is_listed_together(folder):
    (folder / "m.csv").write_text("id,audio,text\na,clips/a.wav,x\na,clips/b.wav,y\nc,clips/lost.wav,z\n")
    for name in ("a", "stray"):
        write_textgrid(folder / f"{name}.TextGrid", 1, words=[(0, 1, "x")])
    with pytest.raises(InputError) as caught:
        read_corpus(folder / "m.csv", CorpusOptions(alignments=folder))
    for line in ("duplicate ids (1): a", "missing audio (1): c", "match no utterance (1): stray"):
        assert line in str(caught.value)


def test_kaldi_folders(folder):
    files = {
        "wav.scp": "r1 clips/a.wav",
        "segments": "u1 r1 0 0.25\nu2 r1 0.25 -1",
        "text": "u1 one\nu2\ttwo  words",
        "utt2spk": "u1 s\nu2 s",
        "spk2gender": "s f",
        "utt2lang": "u1 en\nu2 de",
    }
    (data := folder / "data/test").mkdir(parents=True)
    for name, text in files.items():
        (data / name).write_text(text)
    first, second = utterances_in(data)
    assert (second.text, second.speaker) == ("two words", "s")
    assert second.columns == {"recording": "r1", "gender": "f", "lang": "de"}
    whole = soundfile.read(folder / "clips/a.wav", dtype="float32")[0]
    np.testing.assert_array_equal(actstore.read_audio(first), whole[:4000])
    np.testing.assert_array_equal(actstore.read_audio(second), whole[4000:])
    (data / "wav.scp").write_text(f"r1 touch {folder}/ran |")
    with pytest.raises(InputError, match="never runs commands"):
        read_corpus(data)
    assert not (folder / "ran").exists()


def test_recordings_with_labels_from_names_tables_and_a_selection(folder):
    shutil.move(folder / "clips/a.wav", folder / "clips/1_ann.wav")
    shutil.move(folder / "clips/b.wav", folder / "clips/2_bo.wav")
    (folder / "clips/1_ann.lab").write_text("one\n")
    write_textgrid(folder / "clips/2_bo.TextGrid", 1, words=[(0.1, 0.5, "two")])
    (folder / "ages.csv").write_text("Speaker;Age\nann;7\nbo;40\n")
    options = {"pattern": "{digit}_{speaker}", "tables": folder / "ages.csv"}
    found = [
        (each["text"], each["speaker"], each["digit"], each["age"])
        for each in rows_of(folder / "clips", **options)
    ]
    assert found == [("one", "ann", "1", "7"), ("two", "bo", "2", "40")]
    assert [each["id"] for each in rows_of(folder / "clips", only={"age": {"min": 10}}, **options)] == [
        "2_bo"
    ]


def test_plain_text(tmp_path):
    (tmp_path / "a.txt").write_text("One.\n\n007\n")
    assert [each.text for each in utterances_in(tmp_path / "a.txt")] == ["One.", "007"]


def test_a_treebank_gives_its_gold_annotations(tmp_path, text_model):
    (tmp_path / "a.conllu").write_text(TREEBANK)
    store = actstore.extract(tmp_path / "a.conllu", tmp_path / "a.zarr", text_model, level="word")
    rows = actstore.add_features(store, ["syntax", "morphology"])["text"]
    assert list(rows.word.values) == ["Dogs", "do", "n't", "bark", "."]
    assert list(rows.pos.values) == ["NOUN", "AUX", "PART", "VERB", "PUNCT"]
    assert list(rows.token_depth.values) == [1, 1, 1, 0, 1]
    assert list(rows.Number.values) == ["Plur", "_", "_", "_", "_"]
    (tmp_path / "a.conllu").write_text(TREEBANK.replace("\t0\troot", "\t1\troot"))
    with pytest.raises(InputError, match="one tree"):
        read_corpus(tmp_path / "a.conllu")


@pytest.mark.parametrize(
    ("name", "rate"), [("a.flac", 44100), ("a.mp3", 48000), ("a.ogg", 22050), ("a.wav", 8000)]
)
def test_any_container_rate_and_channel_count(tmp_path, name, rate):
    def burst(rate):
        time = np.arange(rate) / rate
        return 0.4 * np.sin(2 * np.pi * 300 * time) * np.exp(-(((time - 0.5) * 10) ** 2))

    soundfile.write(tmp_path / name, np.column_stack([burst(rate)] * 2), rate)
    np.testing.assert_allclose(actstore.read_audio(*utterances_in(tmp_path)), burst(16000), atol=0.03)
