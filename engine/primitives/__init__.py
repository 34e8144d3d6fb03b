"""One module for each kind: its shape rules, its strategies and its float64 reference."""

from typing import Any

from engine.primitives import binary, concat, eltwise, gather, matmul, prelu, reorder, split, sum
from engine.primitives.kind import Kind

KINDS: dict[str, Kind[Any]] = {
    "binary": binary.KIND,
    "concat": concat.KIND,
    "eltwise": eltwise.KIND,
    "gather": gather.KIND,
    "matmul": matmul.KIND,
    "prelu": prelu.KIND,
    "reorder": reorder.KIND,
    "split": split.KIND,
    "sum": sum.KIND,
}
