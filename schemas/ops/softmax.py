from typing import Annotated, Literal, get_args

from pydantic import StrictBool

from primd.schemas.base import Axis, one_of
from primd.schemas.ops.base import UnarySpec

_Alg = Literal["softmax", "logsoftmax"]


class SoftmaxSpec(UnarySpec):
    """Softmax along an axis, or its logarithm."""

    kind: Literal["softmax"]
    axis: Axis = -1
    alg: Annotated[
        _Alg, one_of(get_args(_Alg), softmax_accurate="softmax", softmax_log="logsoftmax")
    ] = "softmax"
    inf_as_zero: StrictBool = False
