"""A plain sum post-op becomes an add, whose operand need not be laid out as dst is."""

from primd.engine.ir.graph import Graph, Use
from primd.engine.ir.problem import ADDEND
from primd.schemas.post_ops import BinaryPostOp, SumPostOp

_PLAIN_SUM, _ADD = SumPostOp(kind="sum"), BinaryPostOp(kind="binary", alg="add")


def sums_as_adds(graph: Graph) -> None:
    for node in graph.nodes():
        if ADDEND not in node.reads or node.writes["dst"].md.has_gaps:
            continue
        sums = [op for op in node.post_ops if isinstance(op.function, SumPostOp)]
        if sums and all(op.function == _PLAIN_SUM for op in sums):
            addend = node.reads.pop(ADDEND)
            addend.drop()
            for op in sums:
                op.function, op.operands = _ADD, {"src1": Use(node, addend.value, addend.md)}
