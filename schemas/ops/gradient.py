from typing import Literal, Self

from pydantic import model_validator

from primd.schemas.base import FieldError
from primd.schemas.descriptor import Md
from primd.schemas.ops.base import Spec


class GradientSpec(Spec):
    """A step of a graph: the gradient of `output` for each of the earlier values `src.<i>`."""

    kind: Literal["gradient"]
    output: Md | None = None
    diff_output: Md | None = None
    srcs: tuple[Md, ...] = ()

    @model_validator(mode="after")
    def _has_no_attributes(self) -> Self:
        for name in ("post_ops", "scales", "zero_points"):
            if getattr(self, name):
                raise FieldError(f"a gradient has no {name}; add a step for them", name)
        return self
