from typing import Literal

from primd.schemas.descriptor import Md
from primd.schemas.ops.base import UnarySpec


class InnerProductSpec(UnarySpec):
    """A fully connected layer."""

    kind: Literal["inner_product"]
    weights: Md | None = None
    bias: Md | None = None
