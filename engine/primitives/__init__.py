"""One module for each kind: its shape rules, its strategies and its float64 reference."""

from typing import Any

from engine.primitives import binary, eltwise, matmul, prelu, reorder
from engine.primitives.kind import Kind

KINDS: dict[str, Kind[Any]] = {
    "binary": binary.KIND,
    "eltwise": eltwise.KIND,
    "matmul": matmul.KIND,
    "prelu": prelu.KIND,
    "reorder": reorder.KIND,
}
