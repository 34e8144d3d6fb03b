from typing import Annotated, Literal, get_args

from pydantic import StrictBool

from primd.schemas.base import one_of
from primd.schemas.ops.base import Steps, WindowSpec

_Alg = Literal["max", "avg_include_padding", "avg_exclude_padding"]


class PoolingSpec(WindowSpec):
    """The maximum or the mean of each window."""

    kind: Literal["pooling"]
    alg: Annotated[_Alg, one_of(get_args(_Alg), "pooling_")]
    kernel: Steps
    ceil_mode: StrictBool = False
    allow_empty_windows: StrictBool = False
