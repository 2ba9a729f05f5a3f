"""The study file. docs/study.md describes its keys."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveFloat, PositiveInt
from ruamel.yaml import YAML, YAMLError

from actstore.corpus.base import CorpusOptions
from actstore.errors import InputError, some
from actstore.features import find_source
from actstore.features.base import Source
from actstore.models import MODULE
from actstore.request import Request
from actstore.sampling import Sampling
from actstore.store.folder import Location
from cluster.questions import (
    Decode,
    Encode,
    FittedQuestion,
    Names,
    OneOrMore,
    Question,
    Retrieve,
    Similarity,
    SplitOptions,
    Strict,
    Where,
    validated,
)


class Rows(Strict):
    """Set for the whole study, or for one model."""

    layers: list[int] | None = None
    level: str = Sampling.level
    pool: str = Sampling.pool
    storage: str = Request.storage
    precision: str = Request.precision
    per_utterance: int | Literal["all"] | None = Sampling.per_utterance
    share: float = Sampling.share
    keep_silence: bool = Sampling.keep_silence
    seed: int = Sampling.seed


class Alignment(Strict):
    """The options of `probes.align_encoder`."""

    targets: str
    target_layer: int | str | None = None
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 1024
    learning_rate: PositiveFloat = 1e-3
    device: str = "cpu"


class ModelEntry(Rows):
    id: str
    name: str | None = None
    modules: Names = []
    random_weights: int | None = None
    align: Alignment | None = None


_CORPUS_KEYS = {field.name for field in fields(CorpusOptions)}
_ID_ALONE = BeforeValidator(lambda entry: {"id": entry} if isinstance(entry, str) else entry)
_NAME_ALONE = BeforeValidator(lambda entry: {entry: {}} if isinstance(entry, str) else entry)
_EMPTY_SECTION = BeforeValidator(lambda section: {} if section is None else section)


class Study(Rows):
    title: str | None = None
    description: str = ""
    output: str | None = None
    store: str | None = None
    corpus: str | None = None
    lowercase: bool = True
    tables: Names = []
    pattern: str | None = None
    only: Where | None = None
    alignments: Names = []
    word_tier: str | None = None
    phone_tier: str | None = None
    aligner: str | None = None
    phones: str | None = None
    models: Annotated[list[Annotated[ModelEntry, _ID_ALONE]], OneOrMore] = []
    features: Annotated[list[Annotated[dict[str, dict[str, Any]], _NAME_ALONE]], OneOrMore] = []
    labels: dict[str, dict[str, Where]] = {}
    split: SplitOptions = SplitOptions()
    encode: Annotated[list[Annotated[Encode, _EMPTY_SECTION]], OneOrMore] = []
    decode: Annotated[list[Decode], OneOrMore] = []
    retrieve: Annotated[list[Retrieve], OneOrMore] = []
    similarity: Annotated[list[Annotated[Similarity, _EMPTY_SECTION]], OneOrMore] = []
    compare: list[tuple[str, str]] = []

    def corpus_options(self) -> CorpusOptions:
        return CorpusOptions(**self.model_dump(include=_CORPUS_KEYS))

    def requests(self) -> list[Request]:
        requests = []
        for entry in self.models:
            rows = {
                key: getattr(entry if key in entry.model_fields_set else self, key)
                for key in Rows.model_fields
            }
            sampling = Sampling(**{field.name: rows.pop(field.name) for field in fields(Sampling)})
            own = entry.model_dump(include={"name", "modules", "random_weights"})
            requests.append(Request(model=entry.id, **own, **rows, sampling=sampling))
        return requests

    def sources(self) -> list[Source]:
        return [find_source(name, **options) for entry in self.features for name, options in entry.items()]

    def questions(self) -> dict[str, Question]:
        """Each probe by the name of its results, with the study's split under its own settings."""
        named: dict[str, Question] = {}
        for section in (self.encode, self.decode, self.retrieve, self.similarity):
            for number, question in enumerate(section, 1):
                update: dict[str, Any] = {}
                if isinstance(question, FittedQuestion):
                    update["split"] = self.split.model_copy(
                        update=question.split.model_dump(exclude_unset=True)
                    )
                if number > 1 and not question.title:
                    update["title"] = f"{question.probe.capitalize()} {number}"
                named[question.probe + (f"-{number}" if number > 1 else "")] = question.model_copy(
                    update=update
                )
        return named


def read_study(location: Location) -> Study:
    """Paths in the file are relative to it; in the study that is returned, they are absolute."""
    path = Path(location).expanduser().resolve()
    try:
        data = YAML(typ="safe", pure=True).load(path)
    except OSError as error:
        raise InputError(f"Cannot read the study file {location}: {error.strerror}.") from None
    except YAMLError as error:
        raise InputError(f"{location} is not valid YAML: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{location} must hold keys such as `corpus:` and `models:`. See docs/study.md.")
    study: Study = validated(Study, data, f"The study file {location}")
    if bool(study.corpus) != bool(study.models) or not (study.models or study.store):
        raise InputError(
            f"{location} must give `corpus` and `models`, or only the `store` of an earlier run."
        )
    if not study.corpus and (unused := study.model_fields_set & {*Rows.model_fields, *_CORPUS_KEYS}):
        raise InputError(
            f"{location} extracts nothing, so {some(sorted(unused))} would have no effect. "
            "Give `layers` in a probe's own section, and a split's `seed` under `split`."
        )

    def beside(text: str) -> str:
        return text if "://" in text else str((path.parent / Path(text).expanduser()).resolve())

    def if_local(text: str) -> str:
        """For what may be a path or a name, perhaps after a kind such as "ctc:"."""
        kind, colon, name = text.rpartition(":")
        is_path = "://" not in text and (name.startswith(".") or Path(beside(name)).exists())
        return kind + colon + beside(name) if is_path else text

    study.title = study.title or path.stem
    study.output = beside(study.output or f"{path.stem}-output")
    study.store = study.store and beside(study.store)
    study.corpus = study.corpus and beside(study.corpus)
    study.tables, study.alignments = list(map(beside, study.tables)), list(map(beside, study.alignments))
    study.aligner, study.phones = (
        if_local(name) if name and ":" in name else name for name in (study.aligner, study.phones)
    )
    for entry in study.models:
        if entry.id.startswith(MODULE):
            entry.id = MODULE + "@".join(map(beside, entry.id.removeprefix(MODULE).split("@", 1)))
        elif entry.align:
            raise InputError(f"{location}: only a model of the form {MODULE}FILE.py:NAME can be aligned.")
        else:
            entry.id = if_local(entry.id)
    for options in (options for feature in study.features for options in feature.values()):
        for key in options.keys() & {"source", "vectors", "pipeline", "table", "textgrids"}:
            options[key] = (
                options[key]
                if options[key] in ("corpus", "alignment", "ppgs", "gold")
                else if_local(str(options[key]))
            )
    return study
