from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from primd.schemas.base import MAX_RANK, FieldError
from primd.schemas.descriptor import Md
from primd.schemas.dims import Extent
from primd.schemas.ops.base import UnarySpec

_Widths = Annotated[tuple[Extent, ...], Field(min_length=1, max_length=MAX_RANK)]


class PadSpec(UnarySpec):
    """src inside a border, as `numpy.pad`."""

    kind: Literal["pad"]
    alg: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    padding_l: _Widths
    padding_r: _Widths | None = None
    value: Md | None = None

    @model_validator(mode="after")
    def _value_is_for_constant(self) -> Self:
        if self.value is not None and self.alg != "constant":
            raise FieldError(f"{self.alg} fills the border from src; remove value", "value")
        return self
