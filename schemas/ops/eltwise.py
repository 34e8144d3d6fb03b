from typing import Literal

from primd.schemas.algorithms import EltwiseFunction
from primd.schemas.ops.base import UnarySpec


class EltwiseSpec(EltwiseFunction, UnarySpec):
    """A function of each element."""

    kind: Literal["eltwise"]
