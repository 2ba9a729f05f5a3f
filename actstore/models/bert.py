"""BERT: subword tokens between two special ones."""

import json
from typing import Any

import numpy as np

from actstore.corpus import Utterance
from actstore.digest import digest
from actstore.errors import UtteranceError
from actstore.models.base import Runner, TextModel
from actstore.models.checkpoint import Checkpoint


class Bert(TextModel):
    def __init__(self, model_id: str, checkpoint: Checkpoint) -> None:
        config = checkpoint.load("AutoConfig")
        self.id, self._checkpoint = model_id, checkpoint
        # A "[SEP]" in a transcript is text, not a special token.
        self._tokenizer = checkpoint.load("AutoTokenizer", split_special_tokens=True)
        self._longest: int = config.max_position_embeddings
        self.depth, self.width = config.num_hidden_layers, config.hidden_size
        self.weight_bytes, self.notes = checkpoint.weight_bytes, checkpoint.notes
        rules = json.loads(self._tokenizer.backend_tokenizer.to_str())
        self.recipe = checkpoint.recipe | {"preprocessing": digest(rules["normalizer"], rules["model"])}

    def tokens(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        encoded = self._tokenizer(text, return_offsets_mapping=True, return_special_tokens_mask=True)
        length = len(encoded["input_ids"])
        if length > self._longest:
            raise UtteranceError(f"it has {length} tokens, over the model's {self._longest}; split it")
        positions = np.flatnonzero(np.logical_not(encoded["special_tokens_mask"]))
        return positions, np.array(encoded["offset_mapping"])[positions]

    def load(self, device: str) -> Runner:
        from actstore.models.hooks import HookedRunner

        network = self._checkpoint.load_network(device)
        return HookedRunner(network, network.encoder.layer, self._inputs, device)

    def _inputs(self, utterance: Utterance) -> Any:
        return self._tokenizer(utterance.text, return_tensors="pt")
