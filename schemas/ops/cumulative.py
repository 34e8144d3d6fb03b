from typing import Literal

from pydantic import StrictBool

from primd.schemas.base import Axis
from primd.schemas.ops.base import UnarySpec


class CumulativeSpec(UnarySpec):
    """Running sums or products along an axis."""

    kind: Literal["cumulative"]
    alg: Literal["sum", "mul"] = "sum"
    axis: Axis = -1
    exclusive: StrictBool = False
    reverse: StrictBool = False
