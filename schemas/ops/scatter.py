from typing import Literal

from primd.schemas.base import Axis
from primd.schemas.descriptor import IndexMd, Md
from primd.schemas.ops.base import UnarySpec


class ScatterSpec(UnarySpec):
    """src with `updates` put at indices along an axis, as `numpy.put_along_axis`."""

    kind: Literal["scatter"]
    alg: Literal["assign", "add", "mul", "min", "max"] = "assign"
    indices: IndexMd | None = None
    updates: Md | None = None
    axis: Axis = 0
