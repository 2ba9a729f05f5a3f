"""The aligners' accuracy, and what each feature source costs beside its library alone."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import soundfile
import torch

import actstore
from actstore.align.aligner import choose_aligner
from actstore.corpus.base import CorpusOptions
from actstore.corpus.reading import read_corpus
from actstore.features import acoustics, phonetics, spacy_pipeline
from actstore.models import ctc
from benchmarks import measure
from benchmarks.extraction import real_utterances, write_corpus
from benchmarks.scaling import Frames

CTC_MODEL = "ctc:facebook/wav2vec2-base-960h"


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


def _libraries(folder):
    """For each feature: how many utterances it is timed on, and its library's own work on one."""

    def sound(each):
        return soundfile.read(each.audio, dtype="float32")[0]

    nlp, model = spacy_pipeline.load_pipeline(spacy_pipeline.DEFAULT_PIPELINE), ctc.CtcModel.find(CTC_MODEL)
    network = ctc._module(model.network.checkpoint)
    found = {
        "acoustics": (40, lambda some: [acoustics._smile()(sound(each), 16000) for each in some]),
        "syntax": (2000, lambda some: list(nlp.pipe(each.text for each in some))),
        "lexicon": (
            2000,
            lambda some: [[token.vector for token in nlp.make_doc(each.text)] for each in some],
        ),
        f"phonetics:source={CTC_MODEL}": (
            10,
            lambda some: [network(torch.tensor(sound(each))[None]) for each in some],
        ),
    }
    if find_spec("ppgs"):
        ppgs, weights = phonetics._import_ppgs(), folder / "ppgs.pt"
        torch.save({"model": ppgs.Model().state_dict()}, weights)
        found[f"phonetics:source=ppgs:{weights}"] = (
            4,
            lambda some: [
                ppgs.from_audio(torch.tensor(sound(each))[None, None], 16000, checkpoint=weights)
                for each in some
            ],
        )
    return found


def sources(folder):
    """`add_features` in the process, into the store, beside the library's own calls on the same utterances"""
    from tests.samples import save_bert

    every = real_utterances()
    for feature, (count, library) in _libraries(folder).items():
        some, is_speech = [every[index * 7 % len(every)] for index in range(count)], count < 1000
        shutil.rmtree(store := folder / "sources.zarr", ignore_errors=True)
        corpus = write_corpus(folder / "sources", some, audio=is_speech)
        model = actstore.Module(Frames()) if is_speech else save_bert(folder / "bert")
        actstore.extract(corpus, store, model, aligner="none", layers=None if is_speech else [0])
        with torch.inference_mode():
            library(some[: 1 if is_speech else 400])
            theirs, _ = measure.timed(lambda: library(some))
        ours, _ = measure.timed(lambda: actstore.add_features(store, feature))
        print(
            f"=> {feature.partition(':/')[0]}, {count} utterances: {ours:.2f} s, the library {theirs:.2f} s; "
            f"{ours / theirs:.2f} times"
        )


CASES = {"alignment": alignment, "sources": sources}
