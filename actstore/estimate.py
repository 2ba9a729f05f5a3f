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
from actstore.corpus.base import Utterance
from actstore.corpus.reading import Corpus
from actstore.errors import InputError
from actstore.plan import no_rows
from actstore.request import Target
from actstore.sampling import sample_rows
from actstore.signals import read_extent
from actstore.store.folder import Folder
from actstore.work import thread_map

log = logging.getLogger("actstore")

_SPOKEN_SHARE, _PHONES_PER_LETTER, _PHONES_PER_SECOND = 0.83, 0.82, 10  # in read English
_SAMPLED = 2000  # utterances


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


def rough_rows(corpus: Corpus, targets: Sequence[Target]) -> list[int]:
    """Each target's rows, scaled up from evenly spaced utterances."""
    utterances = corpus.utterances(slice(None, None, len(corpus) // _SAMPLED + 1))
    alignments, counts = thread_map(_rough_alignment, utterances), []
    for target in targets:
        rows, skipped = sample_rows(target.model.input, target.recipe, utterances, alignments)
        if not rows:
            raise no_rows(target.model, skipped)
        counts.append(round(len(rows["position"]) * len(corpus) / len(utterances)))
    return counts


def _rough_alignment(utterance: Utterance) -> Alignment:
    """Evenly spaced words and phones, from the file's header alone. Good for counting rows, and no more."""
    duration, steps = read_extent(utterance)
    spans = utterance.word_spans()
    if not duration:
        return Alignment(problem="it has no readable audio", steps=steps)

    def spread(count: int) -> list[tuple[float, float]]:
        return list(pairwise(np.linspace(0, duration * _SPOKEN_SHARE, count + 1)))

    letters = sum(end - start for start, end in spans)
    phones = max(1, round(_PHONES_PER_LETTER * letters or _PHONES_PER_SECOND * duration))
    words = [(*times, *span) for times, span in zip(spread(len(spans)), spans, strict=True)]
    return Alignment(duration, words, [(*times, "") for times in spread(phones)], spread(1))


def _bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B")
