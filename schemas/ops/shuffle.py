from typing import Literal

from primd.schemas.base import Axis, Positive
from primd.schemas.ops.base import UnarySpec


class ShuffleSpec(UnarySpec):
    """Deals an axis out of groups of `group_size`, as ShuffleNet does."""

    kind: Literal["shuffle"]
    axis: Axis = 1
    group_size: Positive
