from typing import Literal

from schemas.base import Axis
from schemas.descriptor import IndexMd
from schemas.ops.base import UnarySpec


class GatherSpec(UnarySpec):
    """Slices of src along an axis, as `numpy.take`."""

    kind: Literal["gather"]
    indices: IndexMd | None = None
    axis: Axis = 0
