from typing import Literal

from primd.schemas.base import Axis
from primd.schemas.descriptor import IndexMd
from primd.schemas.ops.base import UnarySpec


class GatherSpec(UnarySpec):
    """Slices of src along an axis, as `numpy.take`."""

    kind: Literal["gather"]
    indices: IndexMd | None = None
    axis: Axis = 0


class GatherElementsSpec(UnarySpec):
    """An element of src for each index along an axis, as `numpy.take_along_axis`."""

    kind: Literal["gather_elements"]
    indices: IndexMd | None = None
    axis: Axis = 0
