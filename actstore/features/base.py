"""The protocol of a feature source."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from actstore.corpus.base import Utterance
from actstore.errors import InputError
from actstore.jobs import Piece, Rows
from actstore.store.group import LABEL_BLOCK_ROWS, Recipe

Values = Mapping[str, Any]
"""Each variable's array. Where a row has no value, a number is NaN and a label is ""."""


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

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        """The values for these rows, joined by `time` or `char_start`."""


@dataclass(frozen=True)
class Context:
    """The corpus and the rows that a source is about to be run on. Before extraction, there are no rows."""

    has: Callable[[str], bool]  # whether any utterance has this field
    utterances: Callable[[], Iterator[Utterance]]
    counts: Callable[[str], Counter[str]] = lambda _: Counter()  # rows for each value of a label
    example: Callable[[], Piece | None] = lambda: None

    def require(self, field: str, feature: str) -> None:
        if not self.has(field):
            raise InputError(
                f"The corpus has no {field}, so it cannot have {feature}. Leave that feature out."
            )


class Source:
    """A `FeatureSource` that can say more. Only what `bind` returns needs the protocol's methods."""

    name: str
    runs_here = False  # it looks values up in something too large to send to workers
    batch = 1  # utterances for each call of `compute_batch`
    least_block_rows = 1  # more for a source so quick that writing small files would outweigh it
    reads: tuple[str, ...] = ()  # the row labels that it needs, if not all
    is_volatile = False  # its recipe cannot vouch for its values, so they are computed afresh each time

    @property
    def memory(self) -> int:
        """The bytes of a neural network that is worth a worker of its own, or 0."""
        return 0

    def bind(self, context: Context) -> "Source":
        """The source for this corpus and these rows, or an error if it does not suit them."""
        return self

    def recipe(self) -> Recipe:
        raise NotImplementedError

    def variables(self) -> Mapping[str, Variable]:
        raise NotImplementedError

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        raise NotImplementedError

    def gaps(self) -> str:
        """What it had no values for, to be shown and recorded."""
        return ""

    def compute_batch(self, pieces: list[Piece]) -> Values:
        """The values for the rows of all the pieces. Only a batch of one may raise `UtteranceError`."""
        (piece,) = pieces
        return self.compute(*piece)


class Lookup(Source):
    """Its values follow from one row label. Each distinct label is looked up once, and not by workers."""

    label: str
    least_block_rows = LABEL_BLOCK_ROWS

    def look_up(self, labels: list[str]) -> Values:
        """A row for each."""
        raise NotImplementedError


def counted(what: str, unknown: Mapping[str, int], total: int) -> str:
    """For `gaps`: the commonest unknown values, with their rows."""
    commonest = ", ".join(f"{value} ({count:,})" for value, count in Counter(unknown).most_common(30))
    share = f"{sum(unknown.values()):,} of {total:,} rows have one of {len(unknown):,} {what}"
    return f"{share}: {commonest}" if unknown else ""


def nearest_frames(times: np.ndarray, first_centre: Any, hop: float, frames: int) -> np.ndarray:
    """The frame whose centre is nearest to each time. A tie goes to the later one."""
    return np.asarray(np.floor((times - first_centre) / hop + 0.5 + 1e-6).astype(int).clip(0, frames - 1))
