from typing import Literal, Self

from pydantic import model_validator

from primd.schemas.base import FieldError
from primd.schemas.descriptor import Md
from primd.schemas.dims import Extents
from primd.schemas.ops.base import UnarySpec


class PadSpec(UnarySpec):
    """src inside a border, as `numpy.pad`."""

    kind: Literal["pad"]
    alg: Literal["constant", "edge", "reflect", "wrap"] = "constant"
    padding_l: Extents
    padding_r: Extents | None = None
    value: Md | None = None

    @model_validator(mode="after")
    def _value_is_for_constant(self) -> Self:
        if self.value is not None and self.alg != "constant":
            raise FieldError(f"{self.alg} fills the border from src; remove value", "value")
        return self
