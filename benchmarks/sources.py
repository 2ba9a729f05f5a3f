"""The aligners' accuracy, and what each feature source costs beside its library alone."""

import os
import shutil
from pathlib import Path

import fasttext
import numpy as np
import soundfile
import torch
from panphon import FeatureTable

import actstore
from actstore.align.aligner import choose_aligner
from actstore.corpus.base import CorpusOptions
from actstore.corpus.reading import read_corpus
from actstore.features import acoustics, phonetics, spacy_pipeline
from actstore.models import ctc
from benchmarks import measure
from benchmarks.extraction import real_utterances, write_corpus

CTC_MODEL = "ctc:facebook/wav2vec2-base-960h"


class Frames(torch.nn.Module):
    """A model that costs next to nothing."""

    def forward(self, samples):
        return samples.unfold(1, 2, 320)


def alignment(folder):
    """word boundaries beside the Montreal Forced Aligner's, on 32 utterances of LibriSpeech"""
    if not (real := os.environ.get("ACTSTORE_TEST_DATA")):
        print("Skipped: ACTSTORE_TEST_DATA is not set.")
        return

    def align(**options):
        corpus = read_corpus(Path(real, "LibriSpeech/train-clean-100"), CorpusOptions(**options)).digested()
        return measure.timed(lambda: list(map(choose_aligner(corpus).align, corpus)))

    _, expected = align(alignments=Path(real, "alignments"))
    for name in ("pocketsphinx", CTC_MODEL):
        seconds, found = align(aligner=name)
        assert not any(each.problem for each in found + expected)
        errors = np.abs(
            np.concatenate(
                [
                    np.array(ours.words)[:, :2] - np.array(theirs.words)[:, :2]
                    for ours, theirs in zip(found, expected, strict=True)
                ]
            )
        )
        print(
            f"=> {name}: median {1e3 * np.median(errors):.0f} ms, {np.mean(errors <= 0.0501):.1%} within 50 "
            "ms, "
            f"of {errors.size:,} boundaries; {sum(each.duration for each in found) / seconds:.0f}x real time"
        )


def _sound(utterance):
    return soundfile.read(utterance.audio, dtype="float32")[0]


def _repeated(count, every=None):
    every = every or real_utterances()
    return [every[index * 7 % len(every)] for index in range(count)]


def _extracted(corpus, model, **options):
    shutil.rmtree(store := corpus.with_suffix(".zarr"), ignore_errors=True)
    actstore.extract(corpus, store, model, **options)
    return store


def speech_store(folder, count, among=None):
    some = _repeated(count, among)
    corpus = write_corpus(folder / f"speech-{count}", some, audio=True)
    return _extracted(corpus, actstore.Module(Frames()), aligner="none"), some


def text_store(folder, count):
    from tests.samples import save_bert

    some = _repeated(count)
    corpus = write_corpus(folder / f"text-{count}", some, audio=False)
    return _extracted(corpus, save_bert(folder / "bert"), layers=[0]), some


def phone_store(folder, count):
    """A row for each of 100 random phones an utterance, which is about LibriSpeech's rate."""
    random = np.random.default_rng(0)
    spoken = random.choice(list("ptkbdɡmnŋfvszʃʒθðhlɹwjiɪeɛæɑɔoʊuʌə"), (count, 100))
    (corpus := folder / f"phones-{count}").mkdir(exist_ok=True)
    soundfile.write(corpus / "sound.wav", random.normal(0, 0.1, 32000), 16000)
    (corpus / "all.csv").write_text("id,audio\n" + "".join(f"u{row},sound.wav\n" for row in range(count)))
    lines = (f"u{row} 1 {place / 50} 0.02 {phone}\n" for (row, place), phone in np.ndenumerate(spoken))
    (corpus / "phones.ctm").write_text("".join(lines), encoding="utf-8")
    options = {
        "alignments": corpus / "phones.ctm",
        "level": "phone",
        "pool": "centre",
        "per_utterance": "all",
    }
    return _extracted(corpus / "all.csv", actstore.Module(Frames()), **options), list(map("".join, spoken))


def ppgs_weights(folder):
    torch.save({"model": phonetics._import_ppgs().Model().state_dict()}, weights := folder / "ppgs.pt")
    return weights


def _fasttext_model(folder):
    """Of the published models' width and buckets. With their words, those are three times as large."""
    if not (model := folder / "fasttext.bin").exists():
        (text := folder / "fasttext.txt").write_text("\n".join(each.text for each in real_utterances()))
        fasttext.train_unsupervised(str(text), dim=300, epoch=1, thread=12, verbose=0).save_model(str(model))
    return model


def adding(store, feature, executor=None):
    """The seconds that adding a feature takes. It is removed again."""
    seconds, _ = measure.timed(lambda: actstore.add_features(store, feature, executor=executor))
    for name in (opened := actstore.open(store)):
        for each in opened.group(name).manifest().features:
            actstore.remove(store, name, feature=each)
    return seconds


def _beside(title, feature, store, some, library):
    """Each side's best of six turns. They swap places, since the second finds memory in another state."""
    sides = [lambda: adding(store, feature), lambda: measure.timed(lambda: library(some))[0]]
    with torch.inference_mode():
        turns = [[side() for side in sides[::way]][::way] for way in (1, -1) * 3]
    ours, theirs = np.min(turns, axis=0)
    print(
        f"=> {title}, {len(some):,} utterances: {ours:.3f} s, the library {theirs:.3f} s; "
        f"{ours / theirs:.2f} times"
    )


def speech_sources(folder):
    """`add_features` in the process, into the store, beside the library's own calls on the same utterances"""
    network, weights = ctc._module(ctc.CtcModel.find(CTC_MODEL).network.checkpoint), ppgs_weights(folder)

    def smile(some):
        return [acoustics._smile()(_sound(each), 16000) for each in some]

    def posteriors(some):
        return [network(torch.tensor(_sound(each))[None]) for each in some]

    def ppgs(some):
        sounds = (torch.tensor(_sound(each))[None, None] for each in some)
        return [phonetics._import_ppgs().from_audio(each, 16000, checkpoint=weights) for each in sounds]

    _beside("openSMILE", "acoustics", *speech_store(folder, 40), smile)
    _beside("CTC posteriors", f"phonetics:source={CTC_MODEL}", *speech_store(folder, 10), posteriors)
    _beside("ppgs", f"phonetics:source=ppgs:{weights}", *speech_store(folder, 4), ppgs)


def text_sources(folder):
    """the same for the sources that read words and phones, on few utterances and on many"""
    nlp, model, table = (
        spacy_pipeline.load_pipeline(spacy_pipeline.DEFAULT_PIPELINE),
        _fasttext_model(folder),
        FeatureTable(),
    )

    def parses(some):
        return list(nlp.pipe(each.text for each in some))

    def spacy_vectors(some):
        return [[token.vector for token in nlp.make_doc(each.text)] for each in some]

    def fasttext_vectors(some):
        loaded = fasttext.load_model(str(model))
        return [list(map(loaded.get_word_vector, each.text.split())) for each in some]

    def features(some):
        return list(map(table.word_to_vector_list, some))

    for count in (200, 2_000, 20_000):
        text = text_store(folder, count)
        if count <= 2_000:
            _beside("spaCy's parser", "syntax", *text, parses)
        _beside("spaCy's vectors", "lexicon", *text, spacy_vectors)
        _beside("fastText", f"lexicon:vectors={model}", *text, fasttext_vectors)
        _beside("PanPhon", "articulation", *phone_store(folder, count // 10), features)


CASES = {"alignment": alignment, "speech-sources": speech_sources, "text-sources": text_sources}
