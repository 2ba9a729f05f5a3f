"""Stored activations as a shuffling, streaming PyTorch dataset."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import xarray as xr
from torch.utils.data import IterableDataset, get_worker_info

from actstore.errors import InputError
from actstore.labels import read_labels, row_variable
from actstore.store.dataset import holds_labels, layer_variables
from actstore.store.lazy import slabs

Batch = dict[str, torch.Tensor]


class Batches(IterableDataset[Batch]):
    """Each pass gives every row once, as dicts of tensors. In a `DataLoader`, set `batch_size=None`.

    variables: row labels and features to give beside `activations` and `row`. A label comes as an index
        into `classes[name]`, or -1.
    shuffle: take chunks in a random order, and mix the rows of as many as fit in `buffer_bytes`. The
        order follows `torch.manual_seed`, and differs in each pass.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        variables: str | Sequence[str] = (),
        *,
        batch_size: int = 1024,
        shuffle: bool = True,
        buffer_bytes: float = 1e9,
    ) -> None:
        if batch_size < 1:
            raise InputError(f"The batch size must be at least 1, not {batch_size}.")
        self._layers = list(layer_variables(dataset).values())
        self._batch_size, self._shuffle, self._passes = batch_size, shuffle, 0
        self._slabs = slabs(self._layers[0], 256)
        row_bytes = len(self._layers) * dataset.sizes["unit"] * self._layers[0].dtype.itemsize
        longest = max(each.stop - each.start for each in self._slabs)
        self._mixed = max(1, int(buffer_bytes / row_bytes / longest)) if shuffle else 1
        self.classes: dict[str, list[str]] = {}
        self._variables: dict[str, xr.Variable] = {}
        dataset = dataset.assign_coords(row=dataset["row"].values)
        for name in ["row", *([variables] if isinstance(variables, str) else variables)]:
            array = row_variable(dataset, name)
            if holds_labels(name, array.variable):
                label = read_labels(name, array)
                self.classes[name] = label.columns.tolist()
                self._variables[name] = xr.Variable("row", label.codes.astype(np.int64))
            else:
                self._variables[name] = array.variable.transpose("row", ...)

    def __iter__(self) -> Iterator[Batch]:
        worker, self._passes = get_worker_info(), self._passes + 1
        # A loader's workers get one base seed, so they agree on the order that they share out.
        seeds = [worker.seed - worker.id, self._passes] if worker else [int(torch.randint(2**62, ()))]
        random = np.random.default_rng(seeds)
        order = random.permutation(len(self._slabs)) if self._shuffle else np.arange(len(self._slabs))
        order = order[worker.id :: worker.num_workers] if worker else order
        left_over = np.empty(0, np.intp)
        for start in range(0, len(order), self._mixed):
            rows = np.sort(np.r_[left_over, *(self._slabs[each] for each in order[start:][: self._mixed])])
            places = random.permutation(len(rows)) if self._shuffle else np.arange(len(rows))
            is_last = start + self._mixed >= len(order)
            whole = len(rows) if is_last else len(rows) - len(rows) % self._batch_size
            if whole:
                yield from self._batches(rows, places[:whole])
            left_over = rows[places[whole:]]

    def _batches(self, rows: np.ndarray, places: np.ndarray) -> Iterator[Batch]:
        layers = [layer[rows].values for layer in self._layers]
        others = {name: variable[rows].values for name, variable in self._variables.items()}
        for chosen in np.split(places, range(self._batch_size, len(places), self._batch_size)):
            parts = [layer[chosen] for layer in layers]
            activations = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
            batch = {"activations": activations} | {name: values[chosen] for name, values in others.items()}
            yield {name: torch.from_numpy(values) for name, values in batch.items()}
