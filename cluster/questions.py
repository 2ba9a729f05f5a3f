"""A probe and its options as data. The study file and the command line both fill these in."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from typing import Annotated, Any, ClassVar, Literal

import pydantic
import xarray as xr
from pydantic import BeforeValidator

import probes
from actstore.errors import InputError, unknown_name
from probes import decoding, encoding
from probes.device import Device
from probes.estimators import resolve_method
from probes.naming import LAYER, feature_sets, row_label
from probes.ridge import ALPHAS, check_alphas
from probes.split import AUTO

Datasets = Mapping[str, xr.Dataset]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_set(value: Any) -> Any:
    return value.split("+") if isinstance(value, str) else value


OneOrMore = BeforeValidator(_as_list)
Names = Annotated[list[str], OneOrMore]
Sets = Annotated[list[Annotated[list[str], BeforeValidator(_as_set)]], OneOrMore]  # [a, b] or "a+b" for each
Numbers = Annotated[list[float], OneOrMore]


class Strict(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise unknown_name("key", key, cls.model_fields)
        return data


class SplitOptions(Strict):
    group: str | None = probes.Split.group
    stratify: str | None = probes.Split.stratify
    test: float = probes.Split.test
    folds: int = probes.Split.folds
    seed: int = probes.Split.seed
    balance: str | None = None
    train_on: dict[str, Names] | None = None
    test_on: dict[str, Names] | None = None

    @pydantic.field_validator("group", "stratify")
    @classmethod
    def _none(cls, name: str | None) -> str | None:
        return None if name == "none" else name

    def build(self) -> probes.Split:
        return probes.Split(**self.model_dump())

    def labels(self) -> set[str]:
        """The row labels that were named."""
        named = [getattr(self, key) for key in self.model_fields_set & {"group", "stratify", "balance"}]
        return {name for name in (*named, *(self.train_on or ()), *(self.test_on or ())) if name} - {AUTO}


class Question(Strict):
    """Fields that a subclass adds are passed to its function in `probes` under the same names."""

    probe: ClassVar[str]
    title: str | None = None
    datasets: Names | None = None  # by default, all
    layers: Annotated[list[int | str], OneOrMore] | None = None
    device: str = "cpu"

    def check(self, schema: xr.Dataset) -> None:
        """Try every name on a dataset that has the variables but no data yet."""
        Device(self.device)

    def other_datasets(self) -> Iterator[str]:
        """The datasets that the answer depends on, besides the one asked about."""
        return iter(())

    def ask(self, name: str, datasets: Datasets, executor: Executor | None) -> xr.Dataset:
        dataset = self.select(datasets[name])
        options = self.model_dump(exclude={"title", "datasets", "layers"}) | {"executor": executor}
        return self._run(dataset, datasets, options).assign_attrs(title=self.title or "")

    def select(self, dataset: xr.Dataset) -> xr.Dataset:
        if self.layers is None:
            return dataset
        known = [str(label) for label in dataset["layer"].values]
        for layer in set(map(str, self.layers)).difference(known):
            raise unknown_name("layer", layer, known)
        # Every layer can still be named as a feature, as in `given: layer:0`.
        named = {
            LAYER + label: dataset["activations"].variable.isel(layer=i) for i, label in enumerate(known)
        }
        return dataset.assign(named).isel(layer=sorted({known.index(str(layer)) for layer in self.layers}))

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        return getattr(probes, self.probe)(dataset, **options)


class FittedQuestion(Question):
    split: SplitOptions = SplitOptions()
    seeds: list[int] | None = None
    alphas: Numbers = list(ALPHAS)
    scale: bool = True

    def check(self, schema: xr.Dataset) -> None:
        super().check(schema)
        check_alphas(self.alphas)
        self.split.build()
        for name in self.split.labels():
            row_label(schema, name)

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        options["split"] = self.split.build()
        if self.seeds:
            return probes.repeat(getattr(probes, self.probe), dataset, **options)
        del options["seeds"]
        return super()._run(dataset, datasets, options)


class Encode(FittedQuestion):
    probe = "encode"
    features: dict[str, Names] | Names | None = None  # by default, every stored feature set
    ablate: Sets | None = None
    alone: bool = False
    shares: bool = False
    method: str | dict[str, Any] = "ridge"
    per_unit: bool = False
    weights: bool = False
    predictions: bool = False

    def check(self, schema: xr.Dataset) -> None:
        super().check(schema)
        resolve_method(self.method, encoding.METHODS)
        encoding.ablations(list(feature_sets(schema, self._features(schema), 0)), self.ablate)

    def _features(self, dataset: xr.Dataset) -> dict[str, list[str]] | list[str]:
        added = list(json.loads(dataset.attrs.get("feature_sets", "{}")))
        if not (self.features or added):
            raise InputError("Name the feature sets to encode from, or add some with `actstore features`.")
        return self.features or added

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        return super()._run(dataset, datasets, options | {"features": self._features(dataset)})


class Decode(FittedQuestion):
    probe = "decode"
    targets: Names
    method: str | dict[str, Any] = "ridge"
    inputs: Sets | None = None
    given: Names | None = None
    control: str | None = None
    by: str | None = None
    C: Numbers = [1.0]
    weights: bool = False
    predictions: bool = False

    def check(self, schema: xr.Dataset) -> None:
        super().check(schema)
        resolve_method(self.method, decoding.METHODS)
        check_alphas(self.C)
        for names in filter(None, [self.targets, self.given, *(self.inputs or ())]):
            feature_sets(schema, names, 0)
        for name in filter(None, [self.control, self.by]):
            row_label(schema, name)


class Retrieve(FittedQuestion):
    probe = "retrieve"
    targets: str  # another dataset, or a feature
    target_layer: int | str | None = None
    method: Literal["ridge", "infonce"] = "ridge"
    trial: str = "utterance"
    sentence: str = "sentence"

    def check(self, schema: xr.Dataset) -> None:
        super().check(schema)
        for name in {self.trial, self.sentence} - {"sentence"}:
            row_label(schema, name)

    def other_datasets(self) -> Iterator[str]:
        yield self.targets

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        return super()._run(
            dataset, datasets, options | {"targets": datasets.get(self.targets, self.targets)}
        )


class Similarity(Question):
    probe = "similarity"
    other: str | None = None
    method: Literal["cka", "cca"] = "cka"

    def other_datasets(self) -> Iterator[str]:
        return iter([self.other] if self.other else [])

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        return super()._run(
            dataset, datasets, options | {"other": datasets[self.other] if self.other else None}
        )


def validated(kind: type[pydantic.BaseModel], data: Any, where: str) -> Any:
    """The model for this data, or an error that lists every wrong key and value."""
    try:
        return kind.model_validate(data)
    except pydantic.ValidationError as error:
        lines = []
        for fault in error.errors():
            place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
            given = "" if fault["type"] in ("value_error", "missing") else f" (got {fault['input']!r})"
            lines.append(f"  {place or 'top level'}: {fault['msg'].removeprefix('Value error, ')}{given}")
        raise InputError("\n".join([f"{where} is not valid:", *lines])) from None
