from typing import Literal

from primd.schemas.base import Axis
from primd.schemas.descriptor import IndexMd
from primd.schemas.ops.base import UnarySpec


class GatherSpec(UnarySpec):
    """Slices of src along an axis, as `numpy.take`."""

    kind: Literal["gather"]
    indices: IndexMd | None = None
    axis: Axis = 0
