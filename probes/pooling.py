"""The mean of some numbers for each value of a label, in one pass."""

import numpy as np

from probes.device import Device
from probes.sample import Sample
from probes.statistics import gather
from probes.table import Table
from probes.variables import Labels, Numbers


def means_by(label: Labels, numbers: Numbers, used: np.ndarray, device: Device) -> np.ndarray:
    """(classes, columns) over the `used` rows; NaN for a class with none."""
    used = used & ~label.missing()
    sample = Sample(np.where(used, 0, -1).astype(np.int16), folds=1)
    (products,) = gather(Table([label]), [Table([numbers])], sample, np.dtype(float), device)
    counts = np.bincount(label.codes[used], minlength=label.width)[:, None]
    return np.asarray(products.cross[0] / np.where(counts, counts, np.nan) + products.shift)
