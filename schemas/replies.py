"""The bodies of requests and replies other than specs."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field, StrictBool

from primd.schemas.base import Model
from primd.schemas.descriptor import InputDescriptor

T = TypeVar("T")
Number = float | Literal["NaN", "Infinity", "-Infinity"]


class Measurement(Model):
    primitive: dict[str, Any]
    max_ms: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)] = 300
    by_step: StrictBool = False


class ErrorReply(BaseModel):
    error: str = Field(description="The cause, and the mend.")
    code: str
    field: str | None


class TensorInfo(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class Argument(TensorInfo):
    md: InputDescriptor
    broadcast: str | None = None


class WithAssumptions(BaseModel):
    assumed: list[str] | None = Field(
        None, description="What a problem string left open, or said and was not obeyed."
    )


class Description(WithAssumptions):
    id: str
    kind: str
    impl: str
    cache: Literal["hit", "miss"]
    inputs: list[Argument]
    outputs: list[Argument]
    state: list[Argument] | None = Field(None, description="What stays between a sequence's calls.")
    spec: dict[str, Any] = Field(description="The canonical spec, whose hash is the id.")
    verbose: list[str]
    alternatives: list[str] | None = Field(None, description="All that a problem string lists.")


class Output(TensorInfo):
    data: list[Number] | list[bool] | list[str] | None = Field(
        None, description="Strings, in a classification."
    )
    parameters: dict[str, int] | None = None


class Outputs(WithAssumptions):
    outputs: list[Output]
    verbose: list[str]
    parameters: dict[str, int] | None = Field(
        None, description="Of a model that batches: `batch_size`, the calls that ran as one."
    )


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
    low_ms: float = Field(description="A tenth of the runs were faster.")
    high_ms: float = Field(description="A tenth of the runs were slower.")


class Comparison(WithAssumptions):
    fused: Timing
    chained: Timing
    speedup: float
    speedup_low: float = Field(description="A tenth of the rounds gave less.")
    speedup_high: float = Field(description="A tenth of the rounds gave more.")
    within_spread: bool = Field(description="The difference cannot be told from noise.")
    max_abs_diff: Number


class InputParameters(BaseModel):
    binary_data_size: int | None = Field(None, description="The tensor's bytes follow the header.")
    tensor_id: str | None = Field(None, description="The tensor is a stored one.")


class Input(BaseModel):
    name: str
    datatype: (
        Literal["FP32", "BF16", "FP16", "INT32", "INT8", "UINT8", "FP64", "INT64", "BOOL"]
        | Literal["FP8_E4M3", "FP8_E5M2"]
        | None
    ) = None
    shape: list[Annotated[int, Field(ge=0)]] | None = None
    data: list[Any] | None = Field(None, description="Numbers, flat or nested.")
    parameters: InputParameters | None = None


class OutputParameters(BaseModel):
    binary_data: bool | None = Field(None, description="Its bytes follow the reply's JSON.")
    classification: int | None = Field(
        None, ge=0, description="Just this many of each row's highest values, as `value:index`."
    )


class WantedOutput(BaseModel):
    name: str
    parameters: OutputParameters | None = None


class MessageParameters(BaseModel):
    binary_data_output: bool | None = Field(None, description="The default for `binary_data`.")
    sequence_id: int | str | None = Field(None, description="For a graph that has state.")
    sequence_start: bool | None = Field(None, description="The state begins as zeros.")
    sequence_end: bool | None = Field(None, description="The state is freed after this call.")
    sequence_step: int | None = Field(
        None, ge=0, description="Counts the calls. A repeat of the last gets the same reply."
    )
    priority: int | None = Field(None, description="A hint, which has no effect.")
    timeout: int | None = Field(None, description="A hint, which has no effect.")


class Message(BaseModel):
    """A field or parameter that the server would not obey is refused."""

    # For the OpenAPI document; requests are read by hand, which is faster.
    id: str | None = Field(None, description="Returned in a reply from /v2.")
    inputs: list[Input]
    outputs: list[WantedOutput] | None = None
    parameters: MessageParameters | None = None


class Inference(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]
    parameters: dict[str, str | int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class ModelTensor(TensorInfo):
    dims: list[int | str] = Field(description="As `shape`, with a name for each free dim.")


class ModelDescription(BaseModel):
    name: str
    version: int
    versions: list[int] = Field(description="All that the name has.")
    format: Literal["onnx", "spec"]
    exact: bool | None = Field(None, description="Whether an ONNX file's convolutions are direct.")
    inputs: list[ModelTensor]
    outputs: list[ModelTensor]
    state: list[ModelTensor] | None = None
    max_batch: int | None = Field(None, description="The most rows of calls that run as one.")


class IndexRequest(Model):
    ready: bool = Field(
        default=False, description="Leave out those that are damaged, or failed to load."
    )


class IndexEntry(BaseModel):
    name: str
    version: str | None = None
    state: Literal["READY", "UNAVAILABLE"]
    reason: str | None = None


class JudgedElement(BaseModel):
    index: list[int] = Field(description="Logical coordinates, whatever the layout.")
    actual: Number
    expected: Number
    tolerance: Number


class Verdict(BaseModel):
    mismatches: int
    nonzero_padding: int = Field(description="The mismatches that are in block padding.")
    unjudged: int = Field(description="Elements whose tolerance admits any value.")
    elements: int
    max_abs_error: Number
    worst: list[JudgedElement]


class Verification(WithAssumptions):
    ok: bool
    outputs: dict[str, Verdict]


class StepTiming(BaseModel):
    kind: str
    impl: str
    shape: str
    fused: str = Field(description="Its post-ops.")
    median_ms: float
    share: float = Field(description="Of the time of all the steps.")
    flops: int
    bytes: int
    peak_share: float = Field(description="The least time that `bound` allows, over its own.")
    bound: Literal["compute", "memory"]


class Peak(BaseModel):
    gflops: float = Field(description="Of f32 FMAs alone.")
    gb_per_second: float = Field(description="Read and written by a large copy.")


class Benchmark(Timing, WithAssumptions):
    verbose: list[str] = Field(description="The lines of one more execution.")
    steps: list[StepTiming] | None = Field(None, description="With `by_step`.")
    peak: Peak | None = None


class ExplainRequest(Model):
    primitive: dict[str, Any]
    asm: bool = False
    isa: str | None = None
    sweep_masks: StrictBool = False


class Decision(BaseModel):
    kind: str
    impl: str
    reason: str


class SweptMask(BaseModel):
    strategy: str
    mask: int
    spec: dict[str, Any]


class Explanation(Description):
    dispatch: list[Decision]
    flops: int
    bytes: int
    scratch_bytes: int
    asm: dict[str, str] | None = None
    mask_sweep: list[SweptMask] | None = None


class LoggedKind(BaseModel):
    kind: str
    count: int
    total_ms: float


class LoggedProblem(LoggedKind):
    line: int = Field(description="The number of its first line.")
    text: str
    propagation: str
    shape: str
    impl: str
    is_reference: bool
    spec: dict[str, Any] | None
    assumed: list[str]
    why_no_spec: str | None


class SkippedLine(BaseModel):
    line: int
    why: str


class LogReport(BaseModel):
    executions: int
    total_ms: float
    reorder_share: float
    reference_share: float
    by_primitive: list[LoggedKind]
    problems: list[LoggedProblem]
    external: list[LoggedKind] = Field(
        description="Another library's kernels, by name. Their time is within the problems'."
    )
    skipped: list[SkippedLine] = Field(description="The first thousand.")
    skipped_count: int
