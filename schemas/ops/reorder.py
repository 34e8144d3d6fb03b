from typing import Literal

from primd.schemas.ops.base import UnarySpec


class ReorderSpec(UnarySpec):
    """The same values in another layout or dtype."""

    kind: Literal["reorder"]


COPY = ReorderSpec(kind="reorder")
