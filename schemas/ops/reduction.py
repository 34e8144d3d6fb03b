from typing import Annotated, Literal, get_args

from pydantic import Field

from primd.schemas.base import F32, Axis, one_of
from primd.schemas.ops.base import UnarySpec

_Alg = Literal[
    "sum", "mean", "max", "min", "mul", "argmax", "argmin",
    "norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum",
]  # fmt: skip


class ReductionSpec(UnarySpec):
    """Folds `axes`, or the dims that dst has as 1."""

    kind: Literal["reduction"]
    alg: Annotated[_Alg, one_of(get_args(_Alg), "reduction_")]
    axes: tuple[Axis, ...] | None = None
    p: F32 = 2.0
    eps: Annotated[F32, Field(ge=0)] = 0.0

    @property
    def takes_wide_dtypes(self) -> bool:
        return not self.alg.startswith("norm")
