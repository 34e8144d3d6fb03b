from typing import Literal

from primd.schemas.descriptor import Md
from primd.schemas.ops.base import UnarySpec


class MatmulSpec(UnarySpec):
    """src @ weights + bias, with batch dims that broadcast."""

    kind: Literal["matmul"]
    weights: Md | None = None
    bias: Md | None = None
