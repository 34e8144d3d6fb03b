"""Arithmetic with constant scalars moves ahead of a view, so that it can become a post-op.

Exporters write attention's keys as `(x @ w).reshape(...).transpose(...) * scale`. Restated in the
dims of `x @ w`, the multiplication is a post-op of the matmul, and its result is read as a view.
"""

from primd.engine.ir.graph import Graph, Place, redirect
from primd.engine.layout.addressing import is_dense, same_elements
from primd.engine.layout.memory import Memory


def move_scalars_before_views(graph: Graph) -> None:
    for node in graph.nodes():
        if node.kind not in ("eltwise", "binary") or node.is_quantized() or not node.dst_can_move:
            continue
        scalars = [x for x in node.uses if x.value.is_constant and x.md.count == 1]
        tensors = [x for x in node.uses if x not in scalars]
        if len(tensors) != 1 or (producer := tensors[0].value.producer) is None:
            continue
        (src,), written, dst = tensors, producer.writes["dst"].md, node.writes["dst"]
        if len(src.value.uses) > 1 or src.value.is_output or same_elements(src.md, written):
            continue
        is_whole_view = is_dense(written) and is_dense(src.md) and src.md.count == written.count
        is_like_dst = (src.md.dims, src.md.dtype) == (dst.md.dims, dst.md.dtype)
        if not (is_whole_view and is_like_dst and written.dtype == src.md.dtype):
            continue
        if all(x.can_move and not x.md.is_blocked for x in node.uses) and redirect(
            (dst, Place(dst.value, src.md))
        ):
            src.md = written
            node.write("dst", Place(dst.value, written))
            ones = (1,) * written.rank
            for x in scalars:
                x.md = Memory.strided(ones, x.md.dtype, (0,) * written.rank, x.md.start)
