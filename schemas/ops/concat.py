from typing import Literal

from primd.schemas.base import Axis
from primd.schemas.descriptor import Md
from primd.schemas.ops.base import Spec


class ConcatSpec(Spec):
    """Tensors joined along an axis."""

    kind: Literal["concat"]
    srcs: tuple[Md, ...] = ()
    dst: Md | None = None
    axis: Axis
