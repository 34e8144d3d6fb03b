from typing import Literal

from primd.schemas.base import Axis
from primd.schemas.descriptor import IndexMd
from primd.schemas.ops.base import Spec


class IotaSpec(Spec):
    """Each element's own index along an axis."""

    kind: Literal["iota"]
    dst: IndexMd
    axis: Axis = -1
