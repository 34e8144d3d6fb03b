"""Where an argument's scales or zero points vary, and their dtype."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, PlainSerializer, TypeAdapter

from primd.schemas.base import MAX_RANK, Mask, Model, Positive, one_of
from primd.schemas.descriptor import DTypeName

_MASK: TypeAdapter[int] = TypeAdapter(Mask)
_Mode = Literal["given", "mx", "dynamic_fp"]


class Quantization(Model):
    mask: Mask
    groups: Annotated[tuple[Positive, ...], Field(max_length=MAX_RANK)] = Field(
        default=(), description="How many indices of each of the last dims share one value."
    )
    dtype: DTypeName | None = None
    mode: Annotated[_Mode, one_of(get_args(_Mode))] = Field(
        default="given",
        description="For dst's scales: mx and dynamic_fp compute them, as an output.",
    )


def _expand_mask(found: Any) -> Any:
    is_object = isinstance(found, dict | Quantization)
    return found if is_object else {"mask": _MASK.validate_python(found)}


def _shortest(entry: Quantization) -> Any:
    fields = Quantization.model_fields
    given = {name: x for name, x in entry if x != fields[name].default}
    return given if len(given) > 1 else entry.mask


MaskOrQuantization = Annotated[
    Quantization,
    BeforeValidator(_expand_mask, json_schema_input_type=Mask | Quantization),
    PlainSerializer(_shortest),
]
