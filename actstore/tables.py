"""Users' tables, as they save them, read into columns of text. Nothing is retyped: "007" and "NA" stay."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from actstore.errors import InputError, some
from actstore.store.folder import Folder

TEXT = "string[pyarrow]"
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_SEPARATORS = "\t,;|"
_TITLE_LINES = 30  # that may stand above the header
_BATCH = 8192

Record = Mapping[str, Any]
Unpack = Callable[[Any], str]
"""Turns an `audio` value that is not a path into one."""


@contextmanager
def open_text(file: str) -> Iterator[TextIO]:
    folder, name = Folder.holding(file)
    try:
        with folder.open(name) as data:
            yield io.TextIOWrapper(data, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise InputError(f"There is no file {file}. Check the path.") from None


def read_lines(file: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with open_text(file) as text:
        for number, line in enumerate(text, 1):
            if "\0" in line:
                raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
            if line.strip():
                yield number, line.strip()


def read_table(
    source: Any, keys: Collection[str], unpack: Unpack | None = None, *, rows: int | None = None
) -> pd.DataFrame:
    """A file, a DataFrame or a Hugging Face dataset. A file's header is the line with the most `keys`.

    Column names are lower-cased, with "_" for spaces and signs. Empty rows and nested values are left out.
    """
    if isinstance(source, pd.DataFrame):
        frame = source if source.index.names == [None] else source.reset_index(allow_duplicates=True)
        names = _column_names(list(map(str, frame.columns)), "The DataFrame")
        records: Iterable[Record] = (
            dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None)
        )
    elif hasattr(source, "with_format"):
        records = _dataset_records(source)
    else:
        file = Folder.at(source).url
        if file.lower().endswith((".xlsx", ".xls", ".ods")):
            raise InputError(f"{file} is a workbook. Save its sheet as CSV (UTF-8).")
        if file.lower().endswith(".parquet"):
            records = _parquet_records(file)
        elif file.lower().endswith(("json", ".jsonl")):
            records = _json_records(file)
        else:
            return _delimited(file, keys, rows)
    texts = ({column_name(key): _text(value, key, unpack) for key, value in each.items()} for each in records)
    table = frame_of(islice(texts, rows))
    return table.loc[table.ne("").any(axis=1), table.ne("").any()].reset_index(drop=True)


def frame_of(records: Iterable[Any], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Rows or mappings of text, gathered in batches so that Python's strings never all exist at once."""
    rest = iter(records)
    batches = iter(lambda: list(islice(rest, _BATCH)), [])
    parts = [pd.DataFrame(batch, columns=columns, dtype=TEXT) for batch in batches]
    if not parts:
        return pd.DataFrame(columns=columns, dtype=TEXT)
    return pd.concat(parts, ignore_index=True).astype(TEXT).fillna("")


def column_name(header: object) -> str:
    return re.sub(r"[\W_]+", "_", str(header).casefold()).strip("_")


def take_aliases(table: pd.DataFrame, aliases: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Rename the first of each name's aliases that the table has."""
    found = {name: next((each for each in names if each in table), name) for name, names in aliases.items()}
    return table.rename(columns={alias: name for name, alias in found.items()})


def as_numbers(column: pd.Series, where: str) -> np.ndarray:
    """NaN for an empty cell. A decimal comma is read as a point, unless it could mark thousands."""
    commas = column[column.str.contains(",", regex=False)]
    is_decimal = not (
        column.str.contains(".", regex=False).any() or commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all()
    )
    text = column.str.replace(",", ".", regex=False) if is_decimal else column
    numbers = pd.to_numeric(text.astype(object), errors="coerce").to_numpy(float)
    if len(
        wrong := column[~np.isfinite(numbers) & ~column.str.lower().isin(["", "na", "nan"]).to_numpy(bool)]
    ):
        raise InputError(
            f"{where}: column {column.name!r} must hold numbers such as 1.25, and has "
            f"{some(map(repr, wrong))}."
        )
    return np.asarray(numbers)


def _column_names(header: Sequence[str], where: str) -> list[str]:
    names = [column_name(cell) for cell in header]
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{where} has more than one column named {some(twice)}. Rename or remove one.")
    return names


def _delimited(file: str, keys: Collection[str], most: int | None) -> pd.DataFrame:
    skipped, separator, header = _find_header(file, keys)
    names = _column_names(header, file)
    is_quoted = separator != "\t" or (most is None and _is_quoted(file))

    def rows() -> Iterator[list[str]]:
        with open_text(file) as text:
            reader = csv.reader(
                islice(text, skipped, None),
                delimiter=separator,
                quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,
            )
            try:
                for cells in reader:
                    cells = [cell.strip() for cell in cells]
                    if any(cells[len(names) :]):
                        raise csv.Error(f"it has {len(cells)} cells, and the header has {len(names)}")
                    if not is_quoted and 0 < len(cells) < len(names) and re.fullmatch('"[^"]*', cells[-1]):
                        raise InputError(
                            f"{file}, line {skipped + reader.line_num}: a cell holds a line break. Remove "
                            "it, or save the table as CSV."
                        )
                    if any(cells) and cells != header:
                        yield cells[: len(names)] + [""] * (len(names) - len(cells))
            except csv.Error as error:
                raise InputError(
                    f"{file}, line {skipped + reader.line_num}: {error}. Put double quotes around "
                    "a cell that "
                    f"holds {separator!r} or a quote, and double the quotes inside it."
                ) from None

    table = frame_of(islice(rows(), most), [name or f"_{index}" for index, name in enumerate(names)])
    return table[[name for name in names if name]]


def _find_header(file: str, keys: Collection[str]) -> tuple[int, str, list[str]]:
    """The line that names the most known columns, its separator and its cells."""
    lines = list(islice(read_lines(file), _TITLE_LINES))
    with open_text(file) as text:
        raw = list(islice(text, lines[-1][0] if lines else 0))
    usual = "\t" if file.lower().endswith(".tsv") else ","
    found = [
        (number, separator, [cell.strip() for cell in cells])
        for number, _ in lines
        for separator in (usual, *_SEPARATORS)
        for cells in csv.reader([raw[number - 1][:10000]], delimiter=separator, skipinitialspace=True)
    ]
    best = max(found, key=lambda each: len({*map(column_name, each[2])}.intersection(keys)), default=None)
    if best is None or not {*map(column_name, best[2])}.intersection(keys):
        raise InputError(f"{file} has no header line with one of the columns {some(keys, 8)}. Add one.")
    return best


def _is_quoted(file: str) -> bool:
    """Whether a spreadsheet wrote these tab-separated cells. Common Voice leaves its quotes as they are."""
    has_doubled = has_plain = has_own = False
    for _, line in read_lines(file):
        for cell in line.split("\t") if '"' in line else ():
            is_whole = re.fullmatch(r'"([^"]|"")*"', cell)
            has_own |= '"' in cell and not is_whole
            has_doubled |= bool(is_whole) and '""' in cell
        has_plain |= '"' not in line
    return not has_own and (has_doubled or not has_plain)


def _json_records(file: str) -> Iterator[Record]:
    for number, line in read_lines(file):
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{file}, line {number}: JSON Lines needs one whole {{...}} object on each line."
            )
        yield record


def _parquet_records(file: str) -> Iterator[Record]:
    folder, name = Folder.holding(file)
    try:
        with folder.open(name) as data:
            for batch in parquet.ParquetFile(data).iter_batches(256):
                yield from batch.to_pylist()
    except (pa.ArrowException, FileNotFoundError) as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from None


def _dataset_records(dataset: Any) -> Iterator[Record]:
    """Undecoded, so that audio stays a path or bytes, and with classes by name."""
    if isinstance(dataset, Mapping):
        raise InputError(f"Pass one split of the dataset, such as dataset[{next(iter(dataset))!r}].")
    classes = {
        name: kind.names for name, kind in (dataset.features or {}).items() if hasattr(kind, "int2str")
    }
    for batch in dataset.with_format("arrow").iter(256):
        for record in batch.to_pylist():
            codes = {name: -1 if record[name] is None else record[name] for name in classes}
            yield record | {name: classes[name][code] if code >= 0 else "" for name, code in codes.items()}


def _text(value: Any, column: str, unpack: Unpack | None) -> str:
    if isinstance(value, Mapping | list | tuple | bytes | np.ndarray):
        return unpack(value) if unpack and column_name(column) == "audio" else ""
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
