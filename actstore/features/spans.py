"""Features from a user's own files: a table of time or character spans, or a TextGrid tier."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from actstore.align.alignment import containing
from actstore.align.textgrid import find_tier, read_tiers
from actstore.corpus.base import Utterance
from actstore.corpus.manifest import ALIASES
from actstore.corpus.supplied import locate_files, match_files
from actstore.digest import bytes_digest, digest
from actstore.errors import InputError, UtteranceError, some
from actstore.features.base import Context, Source, Values, Variable
from actstore.jobs import Rows
from actstore.signals import read_checked
from actstore.store.folder import Location, read_file
from actstore.store.group import Recipe
from actstore.tables import as_numbers, column_name, frame_of, read_table, take_aliases

_COLUMNS = {
    "id": ALIASES["id"],
    "start": ("start", "onset", "begin", "xmin"),
    "end": ("end", "offset", "stop", "xmax"),
}
_POINT_REACH = 0.01  # seconds on either side, which is one 20 ms frame in all


@dataclass(frozen=True, eq=False)
class Spans(Source):
    """A table with `id`, either `start` and `end` in seconds or `char_start` and `char_end`, and values."""

    table: Any
    name: str = ""  # by default, the file's
    numbers: str | Sequence[str] = ()  # columns of whole numbers must be named here or in `labels`
    labels: str | Sequence[str] = ()
    outside: str = ""  # the label of a row in no span; by default it has none

    def bind(self, context: Context) -> Source:
        is_file = isinstance(self.table, str | PurePath)
        where = str(self.table) if is_file else "The table of spans"
        if not (self.name or is_file):
            raise InputError("Give the feature a name: Spans(table, 'name').")
        table = take_aliases(
            read_table(self.table, [*_COLUMNS["id"], "start", "end", "char_start"]), _COLUMNS
        )
        ends = ["char_start", "char_end"] if "char_start" in table else ["start", "end"]
        names = [name for name in table if name not in ("id", *ends)]
        if not {"id", *ends} <= set(table) or not names:
            raise InputError(
                f"{where} needs the columns id, start and end (or char_start and char_end), and "
                "one of values. "
                f"It has: {some(table, 20)}."
            )
        bounds = np.array([as_numbers(table[end], where) for end in ends]).T
        if len(wrong := table["id"][~(bounds[:, 1] >= bounds[:, 0])]):
            raise InputError(
                f"{where} has spans that lack an end or end before they start, in {some(wrong.unique())}."
            )
        lines = defaultdict(list)
        ids = table["id"].tolist()
        for line in np.argsort(bounds[:, 0], kind="stable").tolist():
            if bounds[line, 1] > bounds[line, 0]:
                lines[ids[line]].append(line)
        if overlapping := [
            name for name, own in lines.items() if (bounds[own[1:], 0] < bounds[own[:-1], 1] - 1e-6).any()
        ]:
            raise InputError(
                f"{where} has spans that overlap, in {some(overlapping)}. Put those in separate tables."
            )
        unmatched = sorted(lines.keys() - {utterance.id for utterance in context.utterances()})
        if len(unmatched) == len(lines):
            raise InputError(
                f"{where} names no utterance of the corpus. Its ids are like {some(unmatched, 3)}."
            )
        values = {name: self._values(table[name], where) for name in names}
        name, key = self.name or PurePath(self.table).stem, "char_start" if "char_start" in ends else "time"
        return _Table(name, key, dict(lines), bounds, values, unmatched, self.outside)

    def _values(self, column: pd.Series, where: str) -> np.ndarray:
        """With one more entry, for rows in no span."""
        numbers, labels = (
            map(column_name, each.split("+") if isinstance(each, str) else each)
            for each in (self.numbers, self.labels)
        )
        is_numbers, parsed = column.name in set(numbers), None
        if is_numbers:
            parsed = as_numbers(column, where)
        elif column.name not in set(labels) and column.str.fullmatch(r"[-+\d.,e]*|NA|NaN|nan").all():
            with suppress(InputError):
                parsed = as_numbers(column, where)
            if (parsed is None and column.str.contains(r"\d").any()) or (
                parsed is not None and not np.nansum(parsed % 1)
            ):
                raise InputError(
                    f"{where}: column {column.name!r} could hold numbers or labels. Name it under `numbers` "
                    "or `labels`."
                )
        return (
            np.array([*column, self.outside], dtype=object) if parsed is None else np.append(parsed, np.nan)
        )


@dataclass(frozen=True, eq=False)
class _Table(Source):
    name: str
    key: str  # the row label that the spans are of
    lines: dict[str, list[int]]  # of each utterance, in order
    bounds: np.ndarray
    values: dict[str, np.ndarray]
    unmatched: list[str]
    outside: str
    runs_here = True

    def recipe(self) -> Recipe:
        return {"source": f"a table of spans, content {self._content}"}

    def variables(self) -> dict[str, Variable]:
        return {name: Variable(labels=values.dtype == object) for name, values in self.values.items()}

    def gaps(self) -> str:
        return (
            f"the table has ids that the corpus lacks: {some(self.unmatched, 30)}" if self.unmatched else ""
        )

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        own, places = self.lines.get(utterance.id, []), rows[self.key]
        index = np.array([*own, -1])[containing(self.bounds[own].tolist(), places)]
        found = {name: values[index] for name, values in self.values.items()}
        return {
            name: np.where(places >= 0, each, "") if each.dtype == object else each
            for name, each in found.items()
        }

    @cached_property
    def _content(self) -> str:
        return digest(self.key, self.lines, self.bounds, *self.values.values())[:12]


@dataclass(frozen=True, eq=False)
class Tier(Source):
    """The label that a TextGrid tier has at each row's time. A point labels the rows within 10 ms of it."""

    tier: str
    name: str = ""  # by default, the tier's
    textgrids: Location = ""  # by default, the corpus's own
    outside: str = ""  # the label of a row where the tier has none

    def bind(self, context: Context) -> Source:
        table = frame_of(
            ((each.id, each.audio, each.textgrid) for each in context.utterances()),
            ["id", "audio", "textgrid"],
        )
        if self.textgrids:
            files = locate_files(self.textgrids)
            table["textgrid"] = match_files(table, files.by_stem(".textgrid"), files)
        grids = {name: file for name, file in zip(table["id"], table["textgrid"], strict=True) if file}
        if not grids:
            raise InputError(
                f"No utterance has a TextGrid. Name their folder, as in tier:tier={self.tier},textgrids=DIR."
            )
        try:
            digests = {file: bytes_digest(read_file(file)) for file in set(grids.values())}
            find_tier(read_tiers(read_file(first := next(iter(grids.values())))), self.tier)
        except FileNotFoundError as error:
            raise InputError(
                f"Cannot find {error.filename}. Name the TextGrids' folder with `textgrids`."
            ) from None
        except UtteranceError as error:
            raise InputError(f"{first} cannot be used: {error}.") from None
        return _Grids(
            self.name or column_name(self.tier),
            self,
            {name: (file, digests[file]) for name, file in grids.items()},
        )


@dataclass(frozen=True, eq=False)
class _Grids(Source):
    name: str
    options: Tier
    files: dict[str, tuple[str, str]]  # each utterance's path and digest
    runs_here = True

    def recipe(self) -> Recipe:
        return {
            "source": f"the TextGrid tier {self.options.tier!r}, content {self._content}",
            "outside": self.options.outside,
        }

    def variables(self) -> dict[str, Variable]:
        return {self.name: Variable(labels=True)}

    def compute(self, utterance: Utterance, rows: Rows) -> Values:
        if utterance.id not in self.files:
            raise UtteranceError("it has no TextGrid")
        file, content = self.files[utterance.id]
        grid = read_tiers(
            read_checked(file, content), Utterance(utterance.id, segment=utterance.segment, textgrid=file)
        )
        tier = find_tier(grid, self.options.tier)
        reach = _POINT_REACH * tier.is_points
        index = containing([(start - reach, end + reach) for start, end, _ in tier.entries], rows["time"])
        labels = np.array([*(label for *_, label in tier.entries), self.options.outside], dtype=object)
        return {self.name: np.where(np.isnan(rows["time"]), "", labels[index])}

    @cached_property
    def _content(self) -> str:
        return digest({name: content for name, (_, content) in self.files.items()})[:12]
