"""Memory descriptors as a request spells them."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from primd.schemas.base import MAX_RANK, FieldError, Model, Size, Sizes
from primd.schemas.dims import DeclaredExtent, Extents
from primd.schemas.dtype_names import DTYPE_NAMES, DTYPE_SPELLINGS
from primd.schemas.errors import brief


def _dtype_name(found: Any) -> str:
    if isinstance(found, str) and found.lower() in DTYPE_NAMES:
        return DTYPE_NAMES[found.lower()]
    raise ValueError(f"{brief(found)} is not a dtype; use one of: {', '.join(DTYPE_SPELLINGS)}")


DTypeName = Annotated[
    Literal["f32", "bf16", "f16", "s32", "s8", "u8", "f64", "s64", "bool"]
    | Literal["f8_e4m3", "f8_e5m2", "s4", "u4", "f4_e2m1", "e8m0"],
    BeforeValidator(_dtype_name),
]


class View(Model):
    """A box inside the parent that the rest of the descriptor describes."""

    dims: Extents
    offsets: Sizes | None = None


class Descriptor(Model):
    """A tensor's logical dims, element type and place in its buffer."""

    dims: Extents | None = None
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


_DeclaredExtents = Annotated[tuple[DeclaredExtent, ...], Field(max_length=MAX_RANK)]


class InputDescriptor(Descriptor):
    """The descriptor of a graph's input. A dim may be a name, and no dims at all is a scalar."""

    dims: _DeclaredExtents | None = None

    @property
    def names(self) -> list[str]:
        dims: tuple[object, ...] = self.dims or ()
        return [n for n in dims if isinstance(n, str)]

    @model_validator(mode="after")
    def _named_dims_and_scalars_are_plain(self) -> Self:
        is_blocked = self.tag is not None and not self.tag.isalpha()
        is_plain = not (self.strides or self.offset or self.view or is_blocked)
        if self.names and not is_plain:
            message = (
                "a tensor's shape gives named dims only under a plain tag; use one, or numbers"
            )
            raise FieldError(message, "dims")
        if self.dims == () and not (is_plain and self.tag is None):
            raise FieldError("a scalar has no layout; give just its dims and dtype", "dims")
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


def _shorthand_for(dtype: str, spellings: object = Descriptor | Sizes) -> BeforeValidator:
    return BeforeValidator(partial(_expand_shorthand, dtype), json_schema_input_type=spellings)


Md = Annotated[Descriptor, _shorthand_for("f32")]
IndexMd = Annotated[Descriptor, _shorthand_for("s32")]
InputMd = Annotated[InputDescriptor, _shorthand_for("f32", InputDescriptor | _DeclaredExtents)]
