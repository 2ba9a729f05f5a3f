"""What requests may hold and what answers look like. A request names data; it never carries code or paths."""

from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel

from cluster import questions

LONGEST_LIST = 256


class _Served(questions.Question):
    datasets: None = None  # the URL names it
    device: Literal["cpu"] = "cpu"

    @pydantic.field_validator("seeds", "alphas", "C", "ablate", "inputs", check_fields=False)
    @classmethod
    def _short(cls, values: list[object] | None) -> list[object] | None:
        if values and len(values) > LONGEST_LIST:
            raise ValueError(f"a job takes at most {LONGEST_LIST} of these")
        return values


# scikit-learn's estimators are left out: their options can name paths and start processes.
class Encode(_Served, questions.Encode):
    method: Literal["ridge", "banded"] = "ridge"


class Decode(_Served, questions.Decode):
    method: Literal["ridge", "logistic"] = "ridge"


class Retrieve(_Served, questions.Retrieve):
    pass


class Similarity(_Served, questions.Similarity):
    pass


QUESTIONS: list[type[questions.Question]] = [Encode, Decode, Retrieve, Similarity]
Key = Annotated[str, pydantic.StringConstraints(pattern="^[0-9a-f]{32}$")]


class Slice(questions.Strict):
    where: questions.Where = {}
    layers: questions.Layers | None = None
    format: Literal["arrow", "npy"] = "arrow"
    activations: bool = True


class Job(BaseModel):
    id: str
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    progress: float = pydantic.Field(
        description="The share of its activations that it has read; 1 when done."
    )
    result: Key = pydantic.Field(description="Names the result. Identical requests get the same one.")
    error: str = ""
    warnings: list[str] = []


class DatasetEntry(BaseModel):
    name: str
    model: str
    rows: int
    units: int
    layers: list[int | float | str]
    labels: list[str]
    features: list[str]


class LabelValues(BaseModel):
    counts: dict[str, int] = pydantic.Field(description="The rows of each of the commonest values.")
    distinct: int
    range: list[float] | None = pydantic.Field(description="The least and greatest, of numbers.")


class Table(BaseModel):
    name: str
    columns: list[str]
    rows: list[list[float | str | None]]


class Summary(BaseModel):
    figures: dict[str, str] = pydantic.Field(description="Each kind of figure, with its caption.")
    tables: list[Table]
    methods: list[str]
    cautions: list[str]
    python: str = pydantic.Field(description="A program that gives the same results from the store.")


class Problem(BaseModel):
    detail: str


class RefusedError(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status
