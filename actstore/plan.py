"""The rows of a dataset, fixed before any model runs. They wait in files, to keep memory flat."""

import io
from bisect import bisect_right
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import feather

from actstore.catalogue import TABLE_BLOCK_ROWS, Catalogue
from actstore.digest import digest
from actstore.errors import InputError, some
from actstore.models.base import Model
from actstore.models.inputs import Signal, Text
from actstore.sampling import Sampling, sample_rows
from actstore.store.column import Sliced
from actstore.store.group import Group, Recipe
from actstore.work import in_order

_SHARED_OUT_FROM = 20_000  # utterances; for fewer, workers take longer to start than to plan
_UTTERANCES_PER_PART = TABLE_BLOCK_ROWS // 4


@dataclass
class Plan:
    folder: Path  # an Arrow file for each part
    starts: list[int] = field(default_factory=lambda: [0])  # each part's first row, and the end
    dtypes: dict[str, np.dtype] = field(default_factory=dict)
    digest: str = ""
    skipped: dict[str, str] = field(default_factory=dict)  # why each missing utterance has no rows

    def __len__(self) -> int:
        return self.starts[-1]

    def labels(self) -> dict[str, Sliced]:
        return {
            name: Sliced((len(self),), dtype, partial(self._read, name))
            for name, dtype in self.dtypes.items()
        }

    def _read(self, name: str, span: slice) -> np.ndarray:
        first, last = (bisect_right(self.starts, row) - 1 for row in (span.start, span.stop - 1))
        parts = []
        for part in range(first, last + 1):
            column = feather.read_table(self.folder / str(part), [name], use_threads=False)[name]
            start = self.starts[part]
            parts.append(np.array(column[max(0, span.start - start) : span.stop - start].to_numpy()))
        return np.concatenate(parts)


def plan_rows(
    model: Model, catalogue: Catalogue, sampling: Sampling, executor: Executor | None, scratch: Path
) -> Plan:
    plan, count = Plan(scratch), len(catalogue)
    scratch.mkdir()
    spans = (slice(start, start + _UTTERANCES_PER_PART) for start in range(0, count, _UTTERANCES_PER_PART))
    work = partial(_plan_part, model.input, sampling.recipe(model), catalogue.group)
    for part in in_order(work, spans, executor if count >= _SHARED_OUT_FROM else None):
        plan.skipped |= part.skipped
        if part.rows:
            (scratch / str(len(plan.starts) - 1)).write_bytes(part.file)
            plan.starts.append(len(plan) + part.rows)
            plan.dtypes, plan.digest = part.dtypes, digest(plan.digest, part.digest)
    if not len(plan):
        raise no_rows(model, plan.skipped)
    return plan


def no_rows(model: Model, skipped: dict[str, str]) -> InputError:
    reasons = some(f"{name}: {reason}" for name, reason in skipped.items()) or "Take a larger share of them"
    return InputError(f"No utterance gives rows for {model.network.id}. {reasons}.")


@dataclass(frozen=True)
class _Part:
    file: bytes  # compressed, since all parts pass through the driver
    rows: int
    dtypes: dict[str, np.dtype]
    digest: str
    skipped: dict[str, str]


def _plan_part(source: Signal | Text, recipe: Recipe, corpus: Group, span: slice) -> _Part:
    catalogue, file = Catalogue(corpus), io.BytesIO()
    rows, skipped = sample_rows(source, recipe, catalogue.utterances(span), catalogue.alignments(span))
    feather.write_feather(table := pa.table(rows), file, compression="zstd")
    dtypes = {name: values.dtype for name, values in rows.items()}
    return _Part(file.getvalue(), len(table), dtypes, digest(*rows.values()), skipped)
