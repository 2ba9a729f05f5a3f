"""Plain text: an utterance on each line of a .txt file, or of each one in a folder."""

import pandas as pd

from actstore.corpus.base import Source
from actstore.tables import frame_of, read_lines

LAYOUT = ".txt files with an utterance on each line"


def recognises(source: Source) -> bool:
    return bool(source.ending(".txt"))


def read(source: Source) -> pd.DataFrame:
    rows = (
        (f"{name}-{number:07}", line, name)
        for name, file in source.by_stem(".txt").items()
        for number, (_, line) in enumerate(read_lines(file), 1)
    )
    table = frame_of(rows, ["id", "text", "document"])
    return table.drop(columns="document") if source.file else table
