from typing import Literal

from primd.schemas.base import Axis
from primd.schemas.descriptor import IndexMd
from primd.schemas.dims import Extent
from primd.schemas.ops.base import UnarySpec


class TopKSpec(UnarySpec):
    """The `k` largest or smallest elements along an axis, in order, and their indices."""

    kind: Literal["top_k"]
    alg: Literal["max", "min"] = "max"
    k: Extent
    axis: Axis = -1
    dst_indices: IndexMd | None = None
