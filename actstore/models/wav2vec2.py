"""wav2vec2: a stack of convolutions over the waveform, then transformer blocks."""

from typing import Any

import numpy as np

from actstore.audio import read_audio
from actstore.corpus import Utterance
from actstore.digest import digest
from actstore.errors import UtteranceError
from actstore.models.base import Runner, SpeechModel
from actstore.models.checkpoint import Checkpoint

LONGEST_SECONDS = 300


class Wav2Vec2(SpeechModel):
    def __init__(self, model_id: str, checkpoint: Checkpoint) -> None:
        config = checkpoint.load("AutoConfig")
        self.id, self._checkpoint = model_id, checkpoint
        self._preprocessor = checkpoint.load("AutoFeatureExtractor")
        self._rate: int = self._preprocessor.sampling_rate
        self.depth, self.width = config.num_hidden_layers, config.hidden_size
        self.weight_bytes, self.notes = checkpoint.weight_bytes, checkpoint.notes
        self.recipe = checkpoint.recipe | {
            "preprocessing": digest(self._rate, self._preprocessor.do_normalize)
        }
        self._field, self._hop = 1, 1  # in samples
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            self._field += (kernel - 1) * self._hop
            self._hop *= stride

    def frame_times(self, duration: float) -> np.ndarray:
        samples = round(duration * self._rate)
        if samples < self._field:
            raise UtteranceError(f"it has {samples} samples, and one frame takes {self._field}")
        if duration > LONGEST_SECONDS:
            raise UtteranceError(
                f"it lasts {duration:.0f} s, over the limit of {LONGEST_SECONDS} s; split it"
            )
        return (np.arange(0, samples - self._field + 1, self._hop) + self._field / 2) / self._rate

    def load(self, device: str) -> Runner:
        from actstore.models.hooks import HookedRunner

        network = self._checkpoint.load_network(device)
        return HookedRunner(network, network.encoder.layers, self._inputs, device)

    def _inputs(self, utterance: Utterance) -> Any:
        samples = read_audio(utterance, self._rate)
        return self._preprocessor(samples, sampling_rate=self._rate, return_tensors="pt")
