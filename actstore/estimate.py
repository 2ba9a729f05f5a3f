"""Rows and bytes before a run, and the refusal of one that cannot fit."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from actstore.align.alignment import Alignment
from actstore.corpus import Utterance
from actstore.errors import InputError
from actstore.request import Target
from actstore.signals import read_extent
from actstore.store.folder import Folder

log = logging.getLogger("actstore")

_SPOKEN_SHARE, _PHONES_PER_LETTER = 0.83, 0.82  # in read English


@dataclass(frozen=True)
class Size:
    rows: int
    layers: int
    units: int
    bytes: int


def announce(
    folder: Folder, targets: Sequence[Target], rows: Sequence[int], *, about: bool = False
) -> dict[str, Size]:
    """Show each dataset's size, and refuse if what is not stored yet exceeds the disk's free space."""
    sizes, needed = {}, 0
    for target, count in zip(targets, rows, strict=True):
        layers, units = len(target.layers), target.model.width
        sizes[target.name] = size = Size(count, layers, units, count * layers * units * target.dtype.itemsize)
        log.info(
            "%s: %s%s rows × %d layers × %d units, %s",
            target.name,
            "about " * about,
            f"{count:,}",
            layers,
            units,
            _bytes(size.bytes),
        )
        if folder.is_local:
            chunks = folder / target.name / "activations" / "c"
            needed += max(0, size.bytes - sum((chunks / str(layer)).size() for layer in target.layers))
    if folder.is_local:
        path = Path(folder.url)
        free = shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
        if needed > free:
            raise InputError(
                f"The run needs {_bytes(needed)} more in {folder}, where {_bytes(free)} is free. Use another "
                "disk, fewer rows (--per-utterance) or layers (--layers), or --storage float16."
            )
    return sizes


def rough_alignment(utterance: Utterance) -> Alignment:
    """Evenly spaced words and phones, from the file's header alone. Good for counting rows, and no more."""
    duration, steps = read_extent(utterance)
    spans = utterance.word_spans()
    if not duration or not spans:
        return Alignment(duration, problem="it has no readable audio or no transcript", steps=steps)

    def spread(count: int) -> list[tuple[float, float]]:
        return list(pairwise(np.linspace(0, duration * _SPOKEN_SHARE, count + 1)))

    phones = max(1, round(_PHONES_PER_LETTER * sum(end - start for start, end in spans)))
    words = [(*times, *span) for times, span in zip(spread(len(spans)), spans, strict=True)]
    return Alignment(duration, words, [(*times, "") for times in spread(phones)])


def _bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
