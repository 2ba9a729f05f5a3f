"""Users' text stays text in a terminal and in a spreadsheet."""

import re

import pandas as pd

_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_csv(table: pd.DataFrame, *, header: bool = True) -> bytes:
    """Text that starts like a formula gets a ' in front."""
    texts = {name: column.map(_inert) for name, column in table.items() if column.dtype.kind not in "fiub"}
    return table.assign(**texts).rename(columns=_inert).to_csv(index=False, header=header).encode()


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and len(value) > 1 and value[0] in "=+-@\t\r"
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value
