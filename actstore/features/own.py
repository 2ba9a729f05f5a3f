"""Features from a user's own Python: a function, or an object that follows the protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from actstore.corpus.base import Utterance
from actstore.errors import InputError
from actstore.features.base import Context, FeatureSource, Source, Values, Variable
from actstore.jobs import Rows
from actstore.store.group import Recipe


@dataclass(frozen=True)
class Function(Source):
    """`function(utterance, rows)` gives a label, a number or a vector for each row, or a dict of such."""

    function: Callable[[Utterance, Rows], Any]
    name: str = ""  # by default, the function's
    _variables: Mapping[str, Variable] = field(default_factory=dict, repr=False)
    is_volatile = True  # it may read anything

    def bind(self, context: Context) -> Source:
        named = replace(self, name=self.name or getattr(self.function, "__name__", ""))
        if not named.name.isidentifier() and not self.name:
            raise InputError("Give the feature a name: actstore.features.Function(function, 'name').")
        example = context.example()
        values = named.compute(*example) if example else {}
        return replace(
            named, _variables={name: _variable(name, np.asarray(each)) for name, each in values.items()}
        )

    def recipe(self) -> Recipe:
        return {"source": f"the function {getattr(self.function, '__name__', self.name)}"}

    def variables(self) -> Mapping[str, Variable]:
        return self._variables

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        values = self.function(utterance, rows)
        return values if isinstance(values, Mapping) else {self.name: values}


def _variable(name: str, values: np.ndarray) -> Variable:
    is_numbers = values.dtype.kind in "fiu" or (values.dtype == bool and values.ndim == 2)
    if values.dtype == object and not any(isinstance(each, str) for each in values.ravel()):
        raise InputError(
            f"The function gave {name} as neither text nor numbers. Mark a gap with NaN or '', not None."
        )
    if values.ndim not in ((1, 2) if is_numbers else (1,)):
        raise InputError(
            f"The function gave {name} of shape {values.shape}. Give a label, number or vector for each row."
        )
    return Variable(
        not is_numbers, [str(column) for column in range(values.shape[1])] if values.ndim == 2 else ()
    )


class UsersSource(Source):
    def __init__(self, source: FeatureSource) -> None:
        self._source, self.name = source, source.name

    def recipe(self) -> Recipe:
        return self._source.recipe()

    def variables(self) -> Mapping[str, Variable]:
        return self._source.variables()

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        return self._source.compute(utterance, rows)
