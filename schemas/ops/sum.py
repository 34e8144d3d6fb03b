from typing import Literal

from primd.schemas.base import F32
from primd.schemas.descriptor import Md
from primd.schemas.ops.base import Spec


class SumSpec(Spec):
    """A weighted sum of tensors of one shape."""

    kind: Literal["sum"]
    srcs: tuple[Md, ...] = ()
    dst: Md | None = None
    coefficients: tuple[F32, ...] | None = None
