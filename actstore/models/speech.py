"""Speech encoders of `transformers`: the wav2vec2 kind, Whisper, and any other with a feature extractor."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from actstore.digest import digest
from actstore.models.base import Packing
from actstore.models.checkpoint import Checkpoint, Pretrained, shared_part
from actstore.models.inputs import WINDOW_SECONDS, Grid, Inputs, Signal

# WavLM's attention needs one utterance's own relative positions.
PACKING: dict[str, Packing] = {
    "wav2vec2": "frames",
    "hubert": "frames",
    "whisper": "frames",
    "wavlm": "single",
}


class Speech(Pretrained):
    def __init__(self, model_id: str, checkpoint: Checkpoint, config: Any) -> None:
        super().__init__(model_id, checkpoint, config)
        extractor = shared_part(checkpoint, "AutoFeatureExtractor")
        settings = {
            key: value for key, value in extractor.to_dict().items() if not key.endswith(("_class", "_type"))
        }
        self.recipe["preprocessing"] = digest(settings)
        self.packing = PACKING.get(config.model_type)
        signal = Signal(extractor.sampling_rate, Grid(1, 1, 0), partial(_prepare, checkpoint), WINDOW_SECONDS)
        if (
            config.model_type == "whisper"
        ):  # its spectrogram and convolutions are centred on their first sample
            grid = Grid(extractor.n_samples // config.max_source_positions, 1, 0)
            self.input = replace(signal, grid=grid, window_seconds=extractor.chunk_length, is_padded=True)
        elif self.packing:
            field, hop = 1, 1
            for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
                field, hop = field + (kernel - 1) * hop, hop * stride
            self.input = replace(signal, grid=Grid(hop, field, field / 2))
        else:
            from actstore.models.survey import block_grid

            self.input = signal
            self.input = replace(signal, grid=block_grid(self))


def _prepare(checkpoint: Checkpoint, samples: np.ndarray) -> Inputs:
    extractor = shared_part(checkpoint, "AutoFeatureExtractor")
    inputs = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="np")
    return {name: values for name, values in inputs.items() if name != "attention_mask" or not values.all()}
