from typing import Literal

from schemas.algorithms import EltwiseFunction
from schemas.ops.base import UnarySpec


class EltwiseSpec(EltwiseFunction, UnarySpec):
    """A function of each element."""

    kind: Literal["eltwise"]
