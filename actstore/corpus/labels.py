"""More row labels: from the parts of file names, and from speaker or utterance tables."""

import os
import re
from typing import Any

import pandas as pd

from actstore.corpus.base import Source
from actstore.corpus.manifest import ALIASES, KEYS
from actstore.corpus.paths import stem
from actstore.errors import InputError, some
from actstore.tables import TEXT, column_name, read_table, take_aliases


def from_pattern(table: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """`{digit}_{speaker}_{take}` names the parts that each id ends with."""
    parts = re.split(r"\{([^{}]*)\}", pattern)
    names = [column_name(name) for name in parts[1::2]]
    if not names or not all(names) or len(set(names)) < len(names) or {"id", "audio"}.intersection(names):
        raise InputError(
            f"The pattern {pattern!r} needs distinct names in braces, such as '{{speaker}}_{{take}}'."
        )
    expression = "(?:^|/)" + "([^/]+?)".join(map(re.escape, parts[::2])) + "$"
    found = table["id"].astype(object).str.extract(expression).set_axis(names, axis=1)
    if len(unmatched := table["id"][found[names[0]].isna()]):
        raise InputError(
            f"These ids do not fit the pattern {pattern!r}: {some(unmatched)}. Leave out file endings."
        )
    return table.assign(**{name: found[name].astype(TEXT) for name in names})


def join_table(table: pd.DataFrame, data: Any, source: Source) -> pd.DataFrame:
    """Add the columns of a table that has a row for each utterance or each speaker."""
    where = os.fspath(data) if isinstance(data, str | os.PathLike) else f"The {type(data).__name__}"
    extra = take_aliases(read_table(data, KEYS), ALIASES)
    key = next((name for name in ("id", "audio", "speaker") if name in extra), None)
    if key is None:
        raise InputError(f"{where} needs a column `speaker` or `id` to join on. It has: {some(extra, 20)}.")
    extra = extra.drop_duplicates()
    keys = extra.pop(key).map(stem) if key == "audio" else extra.pop(key)
    if len(repeated := keys[keys.duplicated()]):
        raise InputError(f"{where} has differing rows for {some(repeated.unique())}. Keep one row for each.")
    own = _matching_column(table, keys, is_speakers=key == "speaker")
    if own is None:
        raise InputError(
            f"{where} names none of the corpus's speakers or utterances: it has {some(keys, 3)}, "
            "and the corpus "
            f"has ids like {some(table['id'], 3)}. Check for zeros that a spreadsheet dropped."
        )
    source.problems[f"{own.name}s that {where} lacks"] += list(own[~own.isin(keys)].unique())
    if own.name == "speaker":
        table = table.assign(speaker=own)
    for name in extra.columns.difference(["audio"], sort=False):
        values = own.map(extra[name].set_axis(keys)).astype(TEXT).fillna("")
        before = table.get(name, values)
        if len(differing := table["id"][(before != values) & (before != "") & (values != "")]):
            raise InputError(
                f"{where} and the corpus disagree on {name!r} for {some(differing)}. Rename the column."
            )
        table = table.assign(**{name: values.mask(values == "", before)})
    return table


def _matching_column(table: pd.DataFrame, keys: pd.Series, *, is_speakers: bool) -> pd.Series | None:
    """For each utterance, what the table calls it or its speaker."""
    if not is_speakers:
        for names in (table["id"], table["id"].str.replace(".*/", "", regex=True)):
            if names.isin(keys).any() and names.nunique() == table["id"].nunique():
                return names.rename("utterance")
    if table["speaker"].isin(keys).any():
        return table["speaker"]
    # File names such as 7_jackson_32 give the speaker, if each holds exactly one that the table lists.
    known = set(keys)
    named = [known.intersection(re.split(r"[/_.\- ]", name)) for name in table["id"]]
    if is_speakers and (table["speaker"] == "").all() and all(len(each) == 1 for each in named):
        return pd.Series([each.pop() for each in named], table.index, TEXT, "speaker")
    return None
