"""Laying a dataset out in the store and filling it with a model's states."""

import logging
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from actstore.catalogue import Catalogue, PieceReader
from actstore.errors import StoreError
from actstore.jobs import group_blocks, run_jobs
from actstore.plan import Plan
from actstore.request import Target
from actstore.sampling import MEMBERS
from actstore.store.array import BlockArray, block_rows_for
from actstore.store.column import Sliced
from actstore.store.dataset import ACTIVATION_DIMS, as_labels
from actstore.store.group import Group, Manifest, Recipe, differences

log = logging.getLogger("actstore")


@dataclass(frozen=True)
class Destination:
    """A target's place in the store."""

    group: Group
    target: Target
    recipe: Recipe  # all but the plan
    overwrite: bool

    def stored(self, plan: Plan | None = None) -> Manifest | None:
        """The manifest of a dataset that can be carried on. One that was made differently is refused."""
        if not self.group.exists():
            return None
        manifest, recipe = self.group.manifest(), self.recipe | ({"plan": plan.digest} if plan else {})
        stored = {key: value for key, value in manifest.recipe.items() if key in recipe}
        if stored == recipe:
            return manifest
        if self.overwrite:
            return None
        change = differences(stored, recipe) if stored else "it was written from another source"
        raise StoreError(
            f"{self.group.folder} was made differently: {change}. Use another name or store, "
            "or replace it with --overwrite."
        )

    def planned_rows(self) -> int:
        """The rows of a dataset that is laid out already, with sound labels; otherwise 0."""
        manifest = self.stored()
        return self.group.array("row").rows if manifest and not self.group.faults(manifest.labels) else 0

    def write_labels(self, plan: Plan, catalogue: Catalogue) -> None:
        model, network = self.target.model, self.target.model.network
        layers = as_labels(model.layers) if model.taps else np.arange(len(model.layers))
        labels = plan.labels()
        labels["row"] = Sliced(
            (len(plan),), np.dtype(np.int64), lambda span: np.arange(span.start, span.stop)
        )
        if self.stored(plan) is None:
            self.group.remove()
            notes = {"model": network.id, **network.notes, "corpus": catalogue.group.name}
            notes |= {} if model.taps else {"depth": network.depth}
            recipe, names = self.recipe | {"plan": plan.digest}, [*labels, "layer", "unit"]
            self.group.save(Manifest(recipe, notes, names, ["activations"], skipped=plan.skipped))
        for name, values in labels.items():
            self.group.put(name, ("row",), values, f"{plan.digest} {name}")
        self.group.put("layer", ("layer",), layers)
        self.group.put("unit", ("unit",), np.arange(model.width))

    def activations(self) -> BlockArray:
        """The array that the workers fill."""
        model, rows = self.target.model, self.group.array("row").rows
        shape, attrs = (
            (len(model.layers), rows, model.width),
            {"fingerprint": self.group.manifest().fingerprint},
        )
        folder = self.group.folder / "activations"
        return BlockArray(
            folder, ACTIVATION_DIMS, shape, self.target.dtype, block_rows_for(rows), attrs
        ).ensure()

    def fill(
        self, array: BlockArray, catalogue: Catalogue, executor: Executor | None, workers: int | None
    ) -> None:
        target, manifest = self.target, self.group.manifest()
        layers = sorted({*target.layers, *array.finished_layers()})
        if missing := array.missing(layers, executor):
            from actstore.recording import record, release_model

            labels = tuple(name for name in ("position", MEMBERS) if name in manifest.coordinates)
            buffer = len(layers) * array.block_rows * target.model.width * array.dtype.itemsize
            try:
                run_jobs(
                    partial(record, target.model, target.request.precision, array),
                    array,
                    group_blocks(array, missing, self.group.column("utterance").run_starts()),
                    PieceReader(catalogue.group, self.group, labels),
                    executor,
                    title=f"Rows of {target.name}",
                    memory=2 * target.model.network.weight_bytes + buffer + 2**30,
                    copies=workers,
                )
            finally:
                release_model()
        else:
            log.info("%s: activations are up to date", target.name)
        for utterance, reason in (manifest.skipped | array.finish(layers).skipped).items():
            log.warning("%s: skipped %s: %s", target.name, utterance, reason)
