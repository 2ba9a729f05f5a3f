import pytest

from actstore import InputError
from actstore.corpus.base import Utterance
from actstore.corpus.reading import read_corpus
from tests.samples import add_utterance, utterances_in


def contents(corpus, **options):
    return [
        (each.id, each.speaker, each.text, each.audio_digest) for each in utterances_in(corpus, **options)
    ]


def test_capitals_are_lowered_only_when_used_throughout(small_corpus):
    assert contents(small_corpus)[0][:3] == (
        "awb-synthetic-0000",
        "awb",
        "the baker opened her shop before the sun came up",
    )
    assert contents(small_corpus, lowercase=False)[0][2].isupper()
    add_utterance(small_corpus, "zed-1-1", "Mixed case")
    assert contents(small_corpus)[0][2].isupper()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t", 1),
        lambda text: "\n \n" + text.replace(" ", "  ") + "\n",
    ],
)
def test_transcripts_as_people_save_them(small_corpus, resave):
    clean = contents(small_corpus)
    for file in small_corpus.rglob("*.trans.txt"):
        file.write_bytes(resave(file.read_text()).encode())
    assert contents(small_corpus) == clean


def test_file_endings_in_capitals_and_hidden_files(small_corpus):
    clean = contents(small_corpus)
    for file in list(small_corpus.rglob("*.ogg")):
        file.rename(file.with_suffix(".OGG"))
        file.with_name("._x-y.trans.txt").write_bytes(b"\xff\x00")
    assert contents(small_corpus) == clean


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"Transcripts\n", "line 1: 'Transcripts' is not an utterance id"),
        ("a-1-1 TEXT".encode("utf-16"), "Save it as UTF-8"),
        (b"a-1-1 ONE\na-1-1 TWO\n", r"duplicate ids \(1\): a-1-1"),
    ],
)
def test_a_bad_transcript_is_named(small_corpus, data, message):
    next(small_corpus.rglob("*.trans.txt")).write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_corpus(small_corpus)


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no corpus at .*absent"):
        read_corpus(tmp_path / "absent")
    with pytest.raises(InputError, match="LibriSpeech folders"):
        read_corpus(tmp_path)


def test_words_keep_their_apostrophes():
    text = "'tis, i don't  know"
    assert [text[slice(*span)] for span in Utterance("a", text=text).word_spans()] == [
        "'tis",
        "i",
        "don't",
        "know",
    ]
