"""The bodies of requests and replies other than specs."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from schemas.base import Model
from schemas.descriptor import Descriptor

T = TypeVar("T")


class Measurement(Model):
    primitive: dict[str, Any]
    max_ms: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)] = 300


class ErrorReply(BaseModel):
    error: str = Field(description="The cause, and the mend.")
    code: str
    field: str | None


class TensorInfo(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class Argument(TensorInfo):
    md: Descriptor
    broadcast: str | None = None


class Description(BaseModel):
    id: str
    kind: str
    impl: str
    cache: Literal["hit", "miss"]
    inputs: list[Argument]
    outputs: list[Argument]
    spec: dict[str, Any] = Field(description="The canonical spec, whose hash is the id.")
    verbose: list[str]


class Output(TensorInfo):
    data: list[float | Literal["NaN", "Infinity", "-Infinity"]] | None = None
    parameters: dict[str, int] | None = None


class Outputs(BaseModel):
    outputs: list[Output]
    verbose: list[str]


class StoredTensor(BaseModel):
    id: str
    datatype: str
    shape: list[int]


class Uploaded(BaseModel):
    tensors: dict[str, StoredTensor]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class Timing(BaseModel):
    min_ms: float
    median_ms: float
    runs: int
    impl: str


class Comparison(BaseModel):
    fused: Timing
    chained: Timing
    speedup: float
    max_abs_diff: float | Literal["Infinity"]
