"""A model as extraction sees it: a light description that plans rows, and can build the network later."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from actstore.models.inputs import Signal, Text
from actstore.store.group import Recipe

if TYPE_CHECKING:
    import torch

Packing = Literal["tokens", "frames", "single"]
"""How a family's fast path runs: utterances joined at the input, joined at the first block, or one by one."""


class Network(ABC):
    id: str
    input: Signal | Text
    recipe: Recipe
    notes: dict[str, Any]
    weight_bytes: int
    modules: Sequence[str] = ()  # the submodules to store unless others are asked for
    depth: int = 0  # transformer blocks, if it has them
    width: int = 0
    packing: Packing | None = None
    first_position: int = 0  # the id of a packed utterance's first position

    @abstractmethod
    def build(self) -> "torch.nn.Module":
        """A new copy on the CPU, in float32 and in evaluation mode."""

    def call(self, module: "torch.nn.Module", inputs: dict[str, Any]) -> Any:
        return module(**inputs)


@dataclass(frozen=True)
class Tap:
    """A named submodule whose output is a layer."""

    name: str
    time_axis: int


@dataclass(frozen=True)
class Model:
    """The layers of a network that share one width and one time grid, and so one dataset."""

    network: Network
    input: Signal | Text
    width: int
    taps: tuple[Tap, ...] = ()  # without them, the layers are the blocks' input and outputs
    suffix: str = field(default="", compare=False)  # of the dataset's name

    @property
    def layers(self) -> list[Any]:
        return [tap.name for tap in self.taps] or list(range(self.network.depth + 1))

    @property
    def recipe(self) -> Recipe:
        layers = {"modules": ", ".join(self.layers)} if self.taps else {"last_layer": "before any final norm"}
        window = self.input.longest if isinstance(self.input, Text) else self.input.window_seconds
        return {"modality": self.input.modality, **self.network.recipe, **layers, "window": window or "none"}
