"""Inputs that many tests share."""

import shutil
import string
from pathlib import Path

import numpy as np
import xarray as xr
from hypothesis import strategies as st

from actstore.corpus.base import CorpusOptions
from actstore.corpus.reading import read_corpus

DEMO_CORPUS = Path(__file__).parents[1] / "cluster/demo/corpus"


def copy_corpus(target, per_speaker):
    """The first few utterances of each demo voice."""
    for transcript in DEMO_CORPUS.glob("*/*/*.trans.txt"):
        folder = target / transcript.parent.relative_to(DEMO_CORPUS)
        folder.mkdir(parents=True)
        lines = transcript.read_text().splitlines()[:per_speaker]
        (folder / transcript.name).write_text("\n".join(lines) + "\n")
        for line in lines:
            shutil.copy(transcript.with_name(line.split()[0] + ".ogg"), folder)
    return target


def utterances_in(corpus, **options):
    return read_corpus(corpus, CorpusOptions(**options)).digested().utterances()


def corpus_files(corpus):
    """The audio file and lower-case text of each utterance."""
    lines = [(file, line) for file in corpus.rglob("*.trans.txt") for line in file.read_text().splitlines()]
    return {
        line.split()[0]: (next(file.parent.glob(line.split()[0] + ".*")), line.partition(" ")[2].lower())
        for file, line in lines
    }


def add_utterance(corpus, name, text, samples=None, rate=16000):
    """Returns where the audio is, or would be."""
    import soundfile

    speaker, chapter, _ = name.split("-")
    folder = corpus / speaker / chapter
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{speaker}-{chapter}.trans.txt").open("a") as file:
        file.write(f"{name} {text}\n")
    if samples is not None:
        soundfile.write(folder / f"{name}.flac", samples, rate)
    return folder / f"{name}.flac"


def save_wav2vec2(folder, seed=0, **options):
    import torch
    from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = Wav2Vec2Config(**sizes, conv_dim=(16,) * 7, num_conv_pos_embedding_groups=4, **options)
    Wav2Vec2Model(config).save_pretrained(folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def save_bert(folder, seed=0):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(seed)
    pieces = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "and", "don", "know", "'", ",", *pieces]
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=128, **sizes)).save_pretrained(folder)
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    return str(folder)


def simulate(seed=0, utterances=60, rows_each=10, units=8, layers=2, dtype=np.float32):
    """Activations made of two numeric sets, a speaker, a phone and noise, in amounts that vary by layer."""
    random = np.random.default_rng(seed)
    rows = utterances * rows_each
    utterance = np.arange(rows) // rows_each
    speaker, phone = utterance % 4, random.integers(5, size=rows)
    acoustics = random.normal(size=(rows, 3)) * [1, 30, 0.05] + [0, 500, -2]
    lexicon = random.normal(size=(rows, 6)) + 0.5 * acoustics[:, :1]
    parts = [
        (acoustics - acoustics.mean(0)) / acoustics.std(0),
        lexicon,
        np.eye(4)[speaker],
        np.eye(5)[phone],
    ]
    activations = [
        sum(part @ random.normal(size=(part.shape[1], units)) * random.uniform(0.3, 1) for part in parts)
        + random.normal(size=(rows, units))
        for _ in range(layers)
    ]

    def labels(prefix, codes):
        return ("row", np.array([f"{prefix}{code}" for code in codes], dtype=object))

    return xr.Dataset(
        {
            "activations": (("layer", "row", "unit"), np.array(activations, dtype)),
            "acoustics": (("row", "acoustics_column"), acoustics.astype(dtype)),
            "lexicon": (("row", "lexicon_column"), lexicon.astype(dtype)),
        },
        {
            "layer": np.arange(layers),
            "utterance": labels("u", utterance),
            "speaker": labels("s", speaker),
            "phone": labels("p", phone),
            "word": labels("w", random.integers(40, size=rows)),
        },
    )


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stamps_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@st.composite
def awkward(draw):
    """A small dataset with any mix of the things that trip solvers up."""
    seed, dtype = draw(st.integers(0, 999)), draw(st.sampled_from([np.float32, np.float64]))
    dataset = simulate(
        seed, utterances=draw(st.integers(12, 30)), rows_each=5, units=4, layers=1, dtype=dtype
    )
    rows, random = dataset.sizes["row"], np.random.default_rng(seed)
    activations, lexicon = dataset.activations.values[0], dataset.lexicon.values
    if draw(st.booleans()):  # constant and duplicate columns
        activations, lexicon = (
            np.hstack([each, each[:, :2], each[:, :1] * 0 + 7]) for each in (activations, lexicon)
        )
    if draw(st.booleans()):  # more columns than rows
        activations, lexicon = (
            np.hstack([each, random.normal(size=(rows, rows))]) for each in (activations, lexicon)
        )
    if draw(st.booleans()):  # large means
        activations, lexicon = activations + np.arange(activations.shape[1]) % 2 * 3000, lexicon - 1000
    if draw(st.booleans()):  # classes that some folds, or all training rows, lack
        dataset.phone.values[::13] = [f"rare{index // 2}" for index in range(len(range(0, rows, 13)))]
    return dataset.drop_vars(["activations", "lexicon"]).assign(
        activations=(("layer", "row", "unit"), activations[None].astype(dtype)),
        lexicon=(("row", "lexicon_column"), lexicon.astype(dtype)),
    )


def write_textgrid(path, length, **tiers):
    """Each tier is a list of (start, end, label), or of (time, label)."""
    from praatio import textgrid

    grid = textgrid.Textgrid(0, length)
    for name, entries in tiers.items():
        kind = textgrid.IntervalTier if len(entries[0]) == 3 else textgrid.PointTier
        grid.addTier(kind(name, entries, 0, length))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
