"""A probe and its options as data. The study file and the command line both fill these in."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Annotated, Any, ClassVar, Literal

import pydantic
import xarray as xr
from pydantic import BeforeValidator
from typing_extensions import TypedDict

import probes
from actstore.digest import digest
from actstore.errors import InputError, unknown_name
from actstore.labels import row_label, row_variable
from actstore.query.selection import select
from actstore.store.dataset import layer_variables
from actstore.store.store import Store
from cluster.software import describe_software
from probes import decoding, encoding
from probes.device import Device
from probes.estimators import resolve_method
from probes.naming import LAYER, default_features, feature_sets
from probes.ridge import ALPHAS, check_alphas

Datasets = Mapping[str, xr.Dataset]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_set(value: Any) -> Any:
    return value.split("+") if isinstance(value, str) else value


def _as_condition(value: Any) -> Any:
    return value if isinstance(value, dict) else {"in": value}


OneOrMore = BeforeValidator(_as_list)
Names = Annotated[list[str], OneOrMore]
Sets = Annotated[list[Annotated[list[str], BeforeValidator(_as_set)]], OneOrMore]  # [a, b] or "a+b" for each
Numbers = Annotated[list[float], OneOrMore]
Layers = Annotated[list[int | str], OneOrMore]
Condition = TypedDict("Condition", {"in": Names, "not": Names, "min": float, "max": float}, total=False)
Where = dict[str, Annotated[Condition, BeforeValidator(_as_condition)]]


class Strict(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False):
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
    train_on: Where | None = None
    test_on: Where | None = None

    @pydantic.field_validator("group", "stratify")
    @classmethod
    def _none(cls, name: str | None) -> str | None:
        return None if name == "none" else name

    def build(self) -> probes.Split:
        return probes.Split(**self.model_dump())

    def labels(self) -> set[str]:
        """The row labels that were named."""
        named = self.model_dump(include={"group", "stratify", "balance"}, exclude_defaults=True).values()
        return {name for name in (*named, *(self.train_on or ()), *(self.test_on or ())) if name}


class Question(Strict):
    """Fields that a subclass adds are passed to its function in `probes` under the same names."""

    probe: ClassVar[str]
    title: str | None = None
    datasets: Names | None = None  # by default, all
    layers: Layers | None = None
    where: Where = {}
    device: str = "cpu"

    def check(self, schema: xr.Dataset) -> None:
        """Try every name on a dataset that has the variables but no data yet."""
        Device(self.device)
        for name in self.where:
            row_variable(schema, name)

    def other_datasets(self) -> Iterator[str]:
        """The datasets that the answer depends on, besides the one asked about."""
        return iter(())

    def ask(self, name: str, datasets: Datasets, executor: Executor | None) -> xr.Dataset:
        dataset = select(self.with_layers(datasets[name]), self.where)
        options = self.model_dump(exclude={"title", "datasets", "layers", "where"}) | {"executor": executor}
        return self._run(dataset, datasets, options).assign_attrs(title=self.title or "")

    def key(self, name: str, store: Store) -> str:
        """Equal for the same question about the very same numbers."""
        used = [name, *(other for other in self.other_datasets() if other in store)]
        contents = [(each, store.dataset_group(each).content_digest()) for each in used]
        options = self.model_dump_json(exclude={"datasets"})
        return digest(describe_software(), self.probe, options, contents)

    def with_layers(self, dataset: xr.Dataset) -> xr.Dataset:
        """Every layer can still be named as a feature, as in `given: layer:0`."""
        if self.layers is None:
            return dataset
        named = {f"{LAYER}{label}": layer for label, layer in layer_variables(dataset).items()}
        return select(dataset.assign(named), layers=self.layers)

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        return getattr(probes, self.probe)(dataset, **options)


class FittedQuestion(Question):
    split: SplitOptions = SplitOptions()
    seeds: list[int] | None = None
    per_utterance: pydantic.PositiveInt | None = None  # drawn from the stored rows, by each seed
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
        count = options.pop("per_utterance")
        drawn = [select(dataset, per_utterance=count, seed=seed) for seed in self.seeds or [self.split.seed]]
        if self.seeds:
            return probes.repeat(getattr(probes, self.probe), drawn, **options)
        del options["seeds"]
        return super()._run(drawn[0], datasets, options)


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
        added = default_features(dataset)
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
    reference: str | None = None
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
        targets = datasets[self.targets] if self.targets in datasets else self.targets  # noqa: SIM401
        return super()._run(dataset, datasets, options | {"targets": targets})


class Similarity(Question):
    probe = "similarity"
    other: str | None = None
    method: Literal["cka", "cca"] = "cka"

    def other_datasets(self) -> Iterator[str]:
        return iter([self.other] if self.other else [])

    def _run(self, dataset: xr.Dataset, datasets: Datasets, options: dict[str, Any]) -> xr.Dataset:
        return super()._run(
            dataset,
            datasets,
            options | {"other": select(datasets[self.other], self.where) if self.other else None},
        )


def validated(kind: type[pydantic.BaseModel], data: Any, where: str) -> Any:
    """The model for this data, or an error that lists every wrong key and value."""
    try:
        return kind.model_validate(data)
    except pydantic.ValidationError as error:
        raise InputError(describe_faults(error.errors(), where)) from None


def describe_faults(faults: Sequence[Any], where: str) -> str:
    lines = [f"{where} is not valid:"]
    for fault in faults:
        place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
        given = "" if fault["type"] in ("value_error", "missing") else f" (got {fault['input']!r:.200})"
        lines.append(f"  {place or 'top level'}: {fault['msg'].removeprefix('Value error, ')}{given}")
    return "\n".join(lines)
