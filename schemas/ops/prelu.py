from typing import Literal

from primd.schemas.descriptor import Md
from primd.schemas.ops.base import UnarySpec


class PreluSpec(UnarySpec):
    """A leaky relu whose slopes are a tensor."""

    kind: Literal["prelu"]
    weights: Md | None = None
