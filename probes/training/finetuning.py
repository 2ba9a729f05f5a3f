"""Fine-tuning a speech model to classify utterances, such as by speaker, with some of them held out."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from actstore.corpus.base import CorpusOptions, Utterance
from actstore.corpus.reading import read_corpus
from actstore.errors import InputError, UtteranceError
from actstore.labels import Labels, row_label
from actstore.models.checkpoint import Checkpoint
from actstore.signals import read_audio
from actstore.store.folder import Location
from actstore.work import progress, thread_map
from probes.device import Device
from probes.sample import draw_sample
from probes.split import Split

SIDES_FILE = "utterances.jsonl"
_HEAD_RATE = 1e-3  # the new head's learning rate


def finetune(
    corpus: Any,
    output: Location,
    model: str,
    *,
    label: str = "speaker",
    held_out: float = 0.2,
    steps: int = 3000,
    batch_size: int = 8,
    seconds: float = 3.0,
    learning_rate: float = 2e-5,
    seed: int = 0,
    device: str = "cpu",
    **reading: Any,
) -> float:
    """Save a checkpoint in `output`, and return its accuracy on one crop of each held-out utterance.

    Batches are random crops of equal length, so nothing is padded. The convolutional front end stays as it
    is. The table `utterances.jsonl` beside the weights has the label `finetuning`: training or held-out.
    """
    folder, where = Path(output).expanduser(), Device(device).torch_name
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose a new or empty folder for the checkpoint.")
    if min(steps, learning_rate) <= 0 or batch_size < 2 or seconds < 0.1:
        raise InputError(
            "Give steps and a learning rate above 0, batches of 2 or more, and crops of 0.1 s or more."
        )
    corpus = read_corpus(corpus, CorpusOptions(**reading), folder).digested()
    rows, utterances = corpus.labels(), corpus.utterances()
    classes = row_label(rows, label)
    if classes.width < 2 or not corpus.has("audio"):
        raise InputError(f"Fine-tuning needs audio, and at least two values of {label}.")
    audio = Labels.of("readable audio", thread_map(_is_readable, utterances))  # before hours of training
    fold = draw_sample(rows, Split(stratify=label, test=held_out, folds=2, seed=seed), [classes, audio]).fold
    training, test = np.flatnonzero(fold >= 0), np.flatnonzero(fold == -1)
    source, random = Checkpoint.fetch(model), np.random.default_rng(seed)
    extractor = source.load("AutoFeatureExtractor")

    def batch(chosen: np.ndarray) -> dict[str, torch.Tensor]:
        crops = [_crop(utterances[index], extractor.sampling_rate, seconds, random) for index in chosen]
        inputs = extractor(crops, sampling_rate=extractor.sampling_rate, return_tensors="pt").to(where)
        return {**inputs, "labels": torch.tensor(classes.codes[chosen], dtype=torch.long, device=where)}

    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        network = _with_new_head(source, classes.columns).to(where)
        _train(
            network,
            (batch(each) for each in _batches(training, steps, batch_size, random)),
            steps,
            learning_rate,
        )
    with torch.inference_mode():
        guesses = np.array([int(network(**batch(each)).logits.argmax()) for each in test[:, None]])
    if len(set(guesses)) == 1:
        warnings.warn(
            "The model gives every utterance one class: it has collapsed. Lower the learning rate.",
            stacklevel=2,
        )

    sides = pd.DataFrame(
        {"id": rows["utterance"].values, "finetuning": np.where(fold >= 0, "training", "held-out")}
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:  # never half a checkpoint
        staged = Path(scratch, "checkpoint")
        network.save_pretrained(staged)
        extractor.save_pretrained(staged)
        sides.to_json(staged / SIDES_FILE, orient="records", lines=True)
        staged.replace(folder)
    return float(np.mean(guesses == classes.codes[test]))


def _with_new_head(source: Checkpoint, classes: np.ndarray) -> Any:
    names = {
        "id2label": dict(enumerate(classes)),
        "label2id": {name: code for code, name in enumerate(classes)},
    }
    # Masking would use a weight that some checkpoints lack, and NumPy's global generator.
    config = source.load("AutoConfig", **names, apply_spec_augment=False, layerdrop=0.0)
    network = source.load(
        "AutoModelForAudioClassification", config=config, ignore_mismatched_sizes=True, dtype=torch.float32
    )
    if hasattr(network, "freeze_feature_encoder"):
        network.freeze_feature_encoder()
    return network


def _train(network: Any, batches: Any, steps: int, learning_rate: float) -> None:
    body = set(network.base_model.parameters())
    groups = [[each for each in network.parameters() if (each in body) == wanted] for wanted in (True, False)]
    rates = (learning_rate, _HEAD_RATE)
    optimiser = torch.optim.AdamW(
        [{"params": each, "lr": rate} for each, rate in zip(groups, rates, strict=True)], fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(  # up for a tenth of the steps, then down to 0
        optimiser, lambda step: min(10 * (step + 1) / steps, (1 - step / steps) / 0.9, 1)
    )
    network.train()
    with _standardised(network.classifier), progress("Training steps", steps) as bar:
        for inputs in batches:
            loss = network(**inputs).loss
            if not loss.isfinite():
                raise InputError("The loss is not finite. Lower the learning rate.")
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            bar.update()
    network.eval()


@contextmanager
def _standardised(head: torch.nn.Linear) -> Iterator[None]:
    """Batch-normalise the head's input, and then fold that into its weights.

    The head then learns at the same pace whatever the scale and the offset of the top layer.
    """
    norm = torch.nn.BatchNorm1d(head.in_features, eps=1e-8, affine=False, device=head.weight.device)
    with head.register_forward_pre_hook(lambda _, inputs: norm(*inputs)):
        yield
    assert norm.running_var is not None and norm.running_mean is not None
    with torch.no_grad():
        head.weight /= (norm.running_var + norm.eps).sqrt()
        head.bias.sub_(head.weight @ norm.running_mean)


def _batches(rows: np.ndarray, steps: int, size: int, random: np.random.Generator) -> np.ndarray:
    epochs = [random.permutation(rows) for _ in range(-(-steps * size // len(rows)))]
    return np.concatenate(epochs)[: steps * size].reshape(steps, size)


def _is_readable(utterance: Utterance) -> str | None:
    try:
        read_audio(utterance)
    except UtteranceError:
        return None
    return "yes"


def _crop(utterance: Utterance, rate: int, seconds: float, random: np.random.Generator) -> np.ndarray:
    """A short utterance is repeated to fill its crop."""
    samples, length = read_audio(utterance, rate), round(seconds * rate)
    return np.resize(samples[random.integers(max(0, len(samples) - length) + 1) :], length)
