"""Where an argument's scales or zero points vary, and their dtype."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter

from primd.schemas.base import Mask, Model
from primd.schemas.descriptor import DTypeName

_MASK: TypeAdapter[int] = TypeAdapter(Mask)


class Quantization(Model):
    mask: Mask
    dtype: DTypeName | None = None


def _expand_mask(found: Any) -> Any:
    is_object = isinstance(found, dict | Quantization)
    return found if is_object else {"mask": _MASK.validate_python(found)}


def _shortest(entry: Quantization) -> Any:
    return {"mask": entry.mask, "dtype": entry.dtype} if entry.dtype else entry.mask


MaskOrQuantization = Annotated[
    Quantization,
    BeforeValidator(_expand_mask, json_schema_input_type=Mask | Quantization),
    PlainSerializer(_shortest),
]
