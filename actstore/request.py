"""What a user asks to have extracted, and the datasets that it comes to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from actstore.errors import InputError, unknown_name
from actstore.models import find_models
from actstore.models.base import Model, Network
from actstore.sampling import Sampling
from actstore.store.group import Recipe, check_name

STORAGE, PRECISIONS = ("float32", "float16"), ("float32", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str | Network
    name: str | None = None
    layers: Sequence[int] | None = None
    modules: Sequence[str] = ()
    random_weights: int | None = None
    storage: str = "float32"
    precision: str = "float32"
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        for kind, name, known in (
            ("storage", self.storage, STORAGE),
            ("precision", self.precision, PRECISIONS),
        ):
            if name not in known:
                raise unknown_name(kind, name, known)

    @property
    def dataset(self) -> str:
        """The name, before any suffix for submodules."""
        named = self.model if isinstance(self.model, str) else self.model.id
        usual = PurePath(named).name.rpartition(":")[2]
        return check_name("dataset", self.name or usual + ("" if self.random_weights is None else "-random"))

    def targets(self) -> list["Target"]:
        """Fetches the model. Layers that differ in width or grid make sibling datasets."""
        modules = [self.modules] if isinstance(self.modules, str) else self.modules
        models = find_models(self.model, modules, self.random_weights)
        return [
            Target(check_name("dataset", self.dataset + model.suffix), model, self._layers(model), self)
            for model in models
        ]

    def _layers(self, model: Model) -> list[int]:
        every = range(len(model.layers))
        if self.layers is None:
            return list(every)
        if model.taps:
            raise InputError(
                f"The layers of {model.network.id} are the submodules that you named. Leave `layers` out."
            )
        if not len(self.layers) or not set(self.layers) <= set(every):
            raise InputError(
                f"{model.network.id} has layers 0 to {every[-1]}; cannot store {list(self.layers)}."
            )
        return sorted({int(layer) for layer in self.layers})


@dataclass(frozen=True)
class Target:
    """One dataset to make."""

    name: str
    model: Model
    layers: list[int]  # indices into the model's layers
    request: Request

    @property
    def recipe(self) -> Recipe:
        numbers = {"precision": self.request.precision, "storage": self.request.storage}
        return self.model.recipe | numbers | self.request.sampling.recipe(self.model)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.request.storage)
