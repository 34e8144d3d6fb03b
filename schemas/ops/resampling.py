from typing import Annotated, Literal, get_args

from primd.schemas.base import one_of
from primd.schemas.ops.base import UnarySpec

_Alg = Literal["nearest", "linear"]


class ResamplingSpec(UnarySpec):
    """Resizes the spatial dims to dst's."""

    kind: Literal["resampling"]
    alg: Annotated[_Alg, one_of(get_args(_Alg), "resampling_")]
