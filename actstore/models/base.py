"""A model in two parts: a light description that plans rows, and a runner that holds the weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np

from actstore.corpus import Utterance
from actstore.store.group import Recipe


class Runner(Protocol):
    def run(self, utterance: Utterance, positions: np.ndarray, layers: Sequence[int]) -> np.ndarray:
        """The states (layers, positions, units) that the model gives for this utterance alone."""


class _Model(ABC):
    modality: ClassVar[str]
    id: str
    depth: int  # blocks; there is one more layer
    width: int
    weight_bytes: int
    recipe: Recipe
    notes: dict[str, str]

    @abstractmethod
    def load(self, device: str) -> Runner: ...


class SpeechModel(_Model):
    modality = "speech"

    @abstractmethod
    def frame_times(self, duration: float) -> np.ndarray:
        """The centre of each frame's receptive field, in seconds."""


class TextModel(_Model):
    modality = "text"

    @abstractmethod
    def tokens(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """The positions (n,) and character spans (n, 2) of the tokens that are not special."""


Model = SpeechModel | TextModel
