"""Memory descriptors as a request spells them."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from primd.schemas.base import FieldError, Model, Size, Sizes
from primd.schemas.errors import brief

DTYPE_SPELLINGS = {
    "f32": ("float32", "fp32"),
    "bf16": ("bfloat16",),
    "f16": ("float16", "fp16"),
    "s32": ("int32",),
    "s8": ("int8",),
    "u8": ("uint8",),
}
_CANONICAL = {alias: name for name, more in DTYPE_SPELLINGS.items() for alias in (name, *more)}


def _dtype_name(found: Any) -> str:
    if isinstance(found, str) and found.lower() in _CANONICAL:
        return _CANONICAL[found.lower()]
    raise ValueError(f"{brief(found)} is not a dtype; use one of: {', '.join(DTYPE_SPELLINGS)}")


DTypeName = Annotated[
    Literal["f32", "bf16", "f16", "s32", "s8", "u8"], BeforeValidator(_dtype_name)
]


class View(Model):
    """A box inside the parent that the rest of the descriptor describes."""

    dims: Sizes
    offsets: Sizes | None = None


class Descriptor(Model):
    """A tensor's logical dims, element type and place in its buffer."""

    dims: Sizes | None = None
    dtype: DTypeName | None = None
    tag: Annotated[str, Field(max_length=96)] | None = None
    strides: Sizes | None = None
    offset: Size = 0
    view: View | None = None

    @property
    def seen_dims(self) -> tuple[int, ...] | None:
        """The dims that a primitive sees: the view's, if there is one."""
        return (self.view or self).dims

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if self.tag is not None and self.strides is not None:
            raise FieldError("tag and strides both give the layout; keep one of them", "strides")
        return self


def _expand_shorthand(dtype: str, found: Any) -> Any:
    if isinstance(found, list | tuple):
        return {"dims": found, "dtype": dtype}
    if isinstance(found, dict | Descriptor):
        return found
    raise ValueError(
        f"{brief(found)} is not a memory descriptor; give dims such as [2, 3], "
        'or an object such as {"dims": [2, 3], "dtype": "f32"}'
    )


def _shorthand_for(dtype: str) -> BeforeValidator:
    return BeforeValidator(
        partial(_expand_shorthand, dtype), json_schema_input_type=Descriptor | Sizes
    )


Md = Annotated[Descriptor, _shorthand_for("f32")]
IndexMd = Annotated[Descriptor, _shorthand_for("s32")]
