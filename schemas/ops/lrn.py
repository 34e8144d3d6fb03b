from typing import Annotated, Literal, get_args

from primd.schemas.base import F32, Positive, one_of
from primd.schemas.ops.base import UnarySpec

_Alg = Literal["across_channels", "within_channel"]


class LrnSpec(UnarySpec):
    """Local response normalization."""

    kind: Literal["lrn"]
    alg: Annotated[_Alg, one_of(get_args(_Alg), "lrn_")]
    local_size: Positive
    alpha: F32
    beta: F32
    k: F32
