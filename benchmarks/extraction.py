"""Extraction through the command line, beside a `transformers` loop that keeps the same rows in memory."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers

import actstore
from actstore.corpus.reading import read_corpus
from benchmarks import data, encoding, measure

DEMO_CORPUS = Path(__file__).parents[1] / "cluster/demo/corpus"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEER_BATCH = 32


def real_utterances():
    real = os.environ.get("ACTSTORE_TEST_DATA")
    if not real:
        print("ACTSTORE_TEST_DATA is not set, so this uses the demo's short synthetic utterances.")
    return read_corpus(Path(real, "LibriSpeech/test-clean") if real else DEMO_CORPUS).digested().utterances()


def write_corpus(folder, utterances, *, audio):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "all.trans.txt").write_text(
        "".join(f"a-1-{n:06} {each.text}\n" for n, each in enumerate(utterances))
    )
    for number, each in enumerate(utterances if audio else ()):
        (folder / f"a-1-{number:06}{Path(each.audio).suffix}").symlink_to(each.audio)
    return folder


def _command(corpus, model):
    """The seconds that `actstore extract` takes once the corpus is aligned, and its dataset."""
    store = corpus.with_suffix(".zarr")
    shutil.rmtree(store, ignore_errors=True)
    command = [Path(sys.executable).with_name("actstore"), "extract", corpus, store, "--model", model]
    aligning = [*command[:-1], "log-mel"] if any(corpus.glob("a-1-*")) else None
    if aligning:
        subprocess.run(aligning, check=True, capture_output=True)
    seconds, _ = measure.timed(
        lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    )
    return seconds, actstore.open(store)[Path(model).name]


def _speech_loop(network, model, utterances, positions):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model)

    def run(count=None):
        for utterance, wanted in zip(utterances[:count], positions, strict=False):
            inputs = extractor(
                soundfile.read(utterance.audio, dtype="float32")[0], sampling_rate=16000, return_tensors="pt"
            )
            states = network(**inputs.to(DEVICE), output_hidden_states=True).hidden_states
            yield torch.stack([layer[0, wanted] for layer in states]).cpu().numpy()

    return run


def _text_loop(network, model, utterances, positions):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    start = tokenizer.bos_token if tokenizer.pad_token is None else ""  # GPT-2
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def run(count=None):
        ids = tokenizer([start + each.text for each in utterances[:count]])["input_ids"]
        order, rows = np.argsort([len(each) for each in ids]), {}
        for batch in np.split(order, range(PEER_BATCH, len(order), PEER_BATCH)):
            inputs = tokenizer.pad({"input_ids": [ids[index] for index in batch]}, return_tensors="pt")
            states = network(**inputs.to(DEVICE), output_hidden_states=True).hidden_states
            sizes = [len(positions[index]) for index in batch]
            wanted = (
                np.arange(len(batch)).repeat(sizes),
                np.concatenate([positions[index] for index in batch]),
            )
            kept = torch.stack([layer[wanted] for layer in states]).cpu().numpy()
            rows |= zip(batch, np.split(kept, np.cumsum(sizes)[:-1], axis=1), strict=True)
        return [rows[index] for index in range(len(order))]

    return run


def _beside_loop(folder, model, count, *, speech):
    every = real_utterances()
    utterances = [every[index * 7 % len(every)] for index in range(count)]
    start_up, _ = _command(
        write_corpus(folder / "one", [min(every, key=lambda each: len(each.text))], audio=speech), model
    )
    total, dataset = _command(write_corpus(folder / "all", utterances, audio=speech), model)
    positions = [rows.values for _, rows in dataset.position.load().groupby("utterance")]

    network = transformers.AutoModel.from_pretrained(model).to(DEVICE).eval()
    network.config.use_cache = False
    network = network.get_encoder() if network.config.is_encoder_decoder else network
    loop = (_speech_loop if speech else _text_loop)(network, model, utterances, positions)
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        list(loop(2))
        theirs, rows = measure.timed(lambda: list(loop()))
    # `transformers` norms the last layer of some families, and we do not; the tests check that layer.
    layers = slice(None if network.config.model_type in ("wav2vec2", "bert", "roberta") else -1)
    expected, ours = np.concatenate(rows, axis=1)[layers], dataset.activations.values[layers]
    error = (np.linalg.norm(ours - expected, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))).max()
    measure.agree("the worst layer", error, 0, 2e-4)
    work = total - start_up
    print(
        f"=> {model} on {DEVICE}, {count} utterances: {work:.1f} s after {start_up:.1f} s of start-up; "
        f"the loop {theirs:.1f} s; {theirs / work:.2f}x; error {error:.0e}"
    )


def speech(folder):
    """wav2vec2, 15 frames an utterance, against one utterance at a time"""
    _beside_loop(folder, "facebook/wav2vec2-base-960h", 136, speech=True)


def text(folder):
    """BERT, 10 tokens an utterance, against length-sorted batches of 32"""
    _beside_loop(folder, "google-bert/bert-base-uncased", 3200, speech=False)


def others(folder):
    """Whisper, RoBERTa, ModernBERT and GPT-2, likewise"""
    _beside_loop(folder, "openai/whisper-tiny", 136, speech=True)
    for model in ("FacebookAI/roberta-base", "answerdotai/ModernBERT-base", "openai-community/gpt2"):
        _beside_loop(folder, model, 800, speech=False)


def gpu(folder):
    """wav2vec2, BERT and the encoding study on a GPU"""
    if DEVICE != "cuda":
        print("Skipped: PyTorch sees no GPU.")
        return
    _beside_loop(folder, "facebook/wav2vec2-base-960h", 4000, speech=True)
    _beside_loop(folder, "google-bert/bert-base-uncased", 100_000, speech=False)
    path = data.stored(folder, 230_000, 13)
    (on_cpu, expected), (on_gpu, fit) = (
        measure.median_time(partial(encoding.study, path, device=each), cold=True) for each in ("cpu", "cuda")
    )
    agreement = measure.agree("UV", float(abs(fit.uv - expected.uv).max()), 0, 1e-5)
    print(f"=> the encoding study: {on_gpu:.1f} s on the GPU, {on_cpu:.1f} s on the CPU; {agreement}")


CASES = {"speech": speech, "text": text, "other-models": others, "gpu": gpu}
