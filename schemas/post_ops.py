"""Post-ops: work fused into a primitive, after its own and before its store."""

from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, SerializeAsAny, ValidationInfo, model_validator

from primd.schemas.algorithms import BinaryAlg, EltwiseFunction, check_condition
from primd.schemas.base import F32, FieldError, Mask, Model, integer_range, suggestion
from primd.schemas.descriptor import DTypeName, Md
from primd.schemas.errors import brief

MAX_POST_OPS = 32


class EltwisePostOp(EltwiseFunction):
    kind: Literal["eltwise"]


class BinaryPostOp(Model):
    kind: Literal["binary"]
    alg: BinaryAlg
    src1: Md | None = None
    src2: Md | None = None
    mask: Mask | None = None
    dtype: DTypeName | None = None

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        if self.src1 is not None and (self.mask is not None or self.dtype is not None):
            raise FieldError("src1 and mask or dtype both describe the operand; keep one", "src1")
        check_condition(self.alg, self.src2)
        return self


class PreluPostOp(Model):
    kind: Literal["prelu"]
    weights: Md | None = None
    mask: Mask | None = None
    dtype: DTypeName | None = None

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        if self.weights is not None and (self.mask is not None or self.dtype is not None):
            message = "weights and mask or dtype both describe the slopes; keep one"
            raise FieldError(message, "weights")
        return self


class SumPostOp(Model):
    kind: Literal["sum"]
    scale: F32 = 1.0
    zero_point: Annotated[int, *integer_range(-(2**31), 2**31 - 1)] = 0
    dtype: DTypeName | None = None  # dst's bytes are read as this dtype


AnyPostOp = EltwisePostOp | BinaryPostOp | PreluPostOp | SumPostOp
_BY_KIND: dict[str, type[AnyPostOp]] = {
    "eltwise": EltwisePostOp,
    "binary": BinaryPostOp,
    "prelu": PreluPostOp,
    "sum": SumPostOp,
}


def _by_kind(found: Any, info: ValidationInfo) -> AnyPostOp:
    # Not a discriminated union, which would put the kind into every error's field.
    if not isinstance(found, dict):
        example = '{"kind": "eltwise", "alg": "relu"}'
        raise ValueError(f"{brief(found)} is not a post-op; give an object such as {example}")
    kind = found.get("kind")
    if not isinstance(kind, str) or kind not in _BY_KIND:
        hint = suggestion(kind, _BY_KIND)
        raise FieldError(f"{brief(kind)} is not a kind of post-op; {hint}", "kind")
    return _BY_KIND[kind].model_validate(found, context=info.context)


PostOp = SerializeAsAny[
    Annotated[AnyPostOp, PlainValidator(_by_kind, json_schema_input_type=AnyPostOp)]
]
