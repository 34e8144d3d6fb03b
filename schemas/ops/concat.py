from typing import Literal

from schemas.base import Axis
from schemas.descriptor import Md
from schemas.ops.base import Spec


class ConcatSpec(Spec):
    """Tensors joined along an axis."""

    kind: Literal["concat"]
    srcs: tuple[Md, ...] = ()
    dst: Md | None = None
    axis: Axis
