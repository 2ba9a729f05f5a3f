"""The protocol of a feature source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from actstore.corpus import Utterance
from actstore.plan import Rows
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Variable:
    """A label for each row, a number for each row, or numbers in named `columns`."""

    labels: bool = False
    columns: Sequence[str] = ()


class FeatureSource(Protocol):
    """Computes one feature set. It is sent to workers, so it loads anything heavy on first use."""

    @property
    def name(self) -> str: ...

    def recipe(self) -> Recipe:
        """Everything that shapes the values, with the source's own name under "source".

        Raises an error that says what to install if the source is unavailable.
        """

    def variables(self) -> Mapping[str, Variable]: ...

    def compute(self, utterance: Utterance, rows: Rows) -> Mapping[str, np.ndarray]:
        """Each variable's values for these rows, joined by `time` or `char_start`.

        Where a row has no value, a number is NaN and a label is "".
        """
