from typing import Literal

from schemas.base import F32
from schemas.descriptor import Md
from schemas.ops.base import Spec


class SumSpec(Spec):
    """A weighted sum of tensors of one shape."""

    kind: Literal["sum"]
    srcs: tuple[Md, ...] = ()
    dst: Md | None = None
    coefficients: tuple[F32, ...] | None = None
