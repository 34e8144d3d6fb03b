"""Steps of a graph that rearrange elements, as in NumPy. Each result is row-major."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from primd.schemas.base import MAX_RANK, Axis, FieldError, integer_range
from primd.schemas.descriptor import Md
from primd.schemas.dims import OR_NAMED, Extent
from primd.schemas.ops.base import Spec, SpecWithoutAttributes

_Index = Annotated[int, *integer_range(-(2**63), 2**63), *OR_NAMED]
_ExtentOrRest = Annotated[int, *integer_range(-1, 2**48), *OR_NAMED]
_UP_TO_MAX_RANK = Field(max_length=MAX_RANK)


class ViewSpec(SpecWithoutAttributes):
    src: Md | None = None


class ReshapeSpec(ViewSpec):
    """The same elements, in row-major order, under other dims. One dim may be -1."""

    kind: Literal["reshape"]
    dims: Annotated[tuple[_ExtentOrRest, ...], _UP_TO_MAX_RANK]


class TransposeSpec(ViewSpec):
    """Dim i of the result is dim `axes[i]` of src. Without `axes`, the dims are reversed."""

    kind: Literal["transpose"]
    axes: Annotated[tuple[Axis, ...], _UP_TO_MAX_RANK] | None = None


class SliceSpec(ViewSpec):
    """`start:stop:step` along one axis."""

    kind: Literal["slice"]
    axis: Axis = 0
    start: _Index | None = None
    stop: _Index | None = None
    step: Annotated[int, *integer_range(-(2**48), 2**48)] = 1

    @model_validator(mode="after")
    def _moves(self) -> Self:
        if self.step == 0:
            raise FieldError("step is 0; use 1 to take every element", "step")
        return self


class BroadcastSpec(ViewSpec):
    """src repeated up to `dims`, with which it aligns on the right."""

    kind: Literal["broadcast"]
    dims: Annotated[tuple[Extent, ...], _UP_TO_MAX_RANK]


VIEW_SPECS: dict[str, type[Spec]] = {
    "broadcast": BroadcastSpec,
    "reshape": ReshapeSpec,
    "slice": SliceSpec,
    "transpose": TransposeSpec,
}
