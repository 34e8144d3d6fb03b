from typing import Literal, Self

from pydantic import StrictBool, model_validator

from primd.schemas.algorithms import EltwiseFunction
from primd.schemas.base import FieldError
from primd.schemas.ops.base import UnarySpec

DST_ALGS = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")


class EltwiseSpec(EltwiseFunction, UnarySpec):
    """A function of each element. With `use_dst`, its backward pass takes dst and not src."""

    kind: Literal["eltwise"]
    use_dst: StrictBool = False

    @model_validator(mode="after")
    def _dst_tells_the_slope(self) -> Self:
        if not self.use_dst:
            return self
        if not self.gradients:
            raise FieldError('use_dst is for a backward pass; add "gradients"', "use_dst")
        if self.alg not in DST_ALGS:
            message = f"dst does not tell the slope of {self.alg}, only of: {', '.join(DST_ALGS)}"
            raise FieldError(message, "use_dst")
        if self.alg in ("elu", "relu") and self.parameters[0] < 0:
            message = f"with a negative alpha, dst does not tell the slope of {self.alg}; use src"
            raise FieldError(message, "alpha")
        if self.post_ops or self.scales or self.zero_points:
            message = "after post-ops or quantization, dst does not tell the slope; use src"
            raise FieldError(message, "use_dst")
        return self
