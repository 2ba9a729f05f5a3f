"""Ridge whose decompositions and chosen alphas outlast one task."""

import io
from collections.abc import Sequence
from itertools import product

import numpy as np

from actstore.digest import digest
from actstore.work import thread_map
from probes.cache import Cache
from probes.device import Array, Device
from probes.ridge import Ridge, Target
from probes.sample import Sample
from probes.scaling import Scaling
from probes.streaming import Products
from probes.table import Table
from probes.variables import Numbers

_BASES_SHARE = 0.1  # of the cache, so that one question's decompositions never push out the statistics


class CachedRidge(Ridge):
    """Decompositions depend on the features alone, so all layers and all models on these rows share them."""

    def __init__(self, features: Table, gram: Products, sample: Sample, scale: bool, device: Device) -> None:
        super().__init__(gram, Scaling.from_products(features, gram, sample, scale), sample, device)
        self._cache, self._keeps_bases = Cache(), False
        keys = [variable.key for variable in features.variables if self._cache.limit]
        self._key = digest(sample.key, scale, keys)

    def recall_alphas(
        self, targets: Sequence[Target], layers: list[Numbers], subsets: list[np.ndarray], alphas: np.ndarray
    ) -> np.ndarray:
        """As `choose_alphas`, which is most of a cached fit's time: every question has the full probe."""
        cache, chosen = self._cache, np.empty((len(subsets), len(targets)))
        if not cache.limit:
            return self.choose_alphas(targets, subsets, alphas)
        keys = [layer.key for layer in layers]
        entries = [digest("alphas", self._key, keys, alphas, columns) for columns in subsets]
        new = [index for index, key in enumerate(entries) if not cache.load_into(key, [chosen[index]])]
        unknown = [subsets[index] for index in new]
        folds = range(self.sample.folds if len(alphas) > 1 else 0)
        self._share_out(
            [*product(unknown, folds, [targets[0].products.cross.dtype])]
            + [(columns, None, np.dtype(float)) for columns in subsets]
        )
        chosen[new] = self.choose_alphas(targets, unknown, alphas)
        for index in new:
            cache.save(entries[index], [chosen[index]])
        cache.trim()
        return chosen

    def _share_out(self, cases: list[tuple[np.ndarray, int | None, np.dtype]]) -> None:
        """Put these bases in the cache. Tasks side by side go in different orders, and so split the work."""
        size = sum(2 * dtype.itemsize * len(columns) ** 2 for columns, _, dtype in cases)
        self._keeps_bases = size < _BASES_SHARE * self._cache.limit

        def make(index: int) -> None:
            if not self._cache.has(self._entry(*cases[index])):
                self.basis(*cases[index])

        if self._keeps_bases:
            thread_map(make, np.random.default_rng().permutation(len(cases)))

    def basis(self, columns: np.ndarray, fold: int | None, dtype: np.dtype) -> list[Array]:
        if not self._keeps_bases:
            return super().basis(columns, fold, dtype)
        key = self._entry(columns, fold, dtype)
        if (saved := self._cache.read(key)) is not None:
            stream = io.BytesIO(saved.data)
            return [self.device.put(np.load(stream)) for _ in range(2 if fold is None else 3)]
        parts, stream = super().basis(columns, fold, dtype), io.BytesIO()
        for part in parts:
            np.save(stream, self.device.get(part))
        self._cache.save(key, [np.frombuffer(stream.getbuffer(), np.uint8)])
        return parts

    def _entry(self, columns: np.ndarray, fold: int | None, dtype: np.dtype) -> str:
        return digest("basis", self._key, columns, fold, str(dtype))
