"""A reshape, transpose, slice or broadcast becomes the copy that it means.

Most of these copies never run: copies.py turns them into strides.
"""

from primd.engine.ir.graph import Graph, Place, Value
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.reorder import Relayout
from primd.engine.ops.views import selected
from primd.schemas.ops.views import ReshapeSpec, SliceSpec, TransposeSpec, ViewSpec


def views_as_copies(graph: Graph) -> None:
    for node in graph.nodes():
        if not isinstance(spec := node.spec, ViewSpec):
            node.is_view = isinstance(spec, Relayout)
            continue
        src, dst = node.reads["src"], node.writes["dst"]
        source = Place(src.value, src.md.with_rank(1))
        graph.remove(node)
        if source.md.is_blocked and _needs_strides(spec):
            plain = Place(Value(), Memory.dense(source.md.dims, source.md.dtype))
            graph.add_copy(node.index, (*node.order, 0), source, plain).is_view = True
            source = plain
        read, written = _as_copy(spec, source.md, dst.md.with_rank(1))
        source, dst = Place(source.value, read), Place(dst.value, written)
        graph.add_copy(node.index, (*node.order, 1), source, dst).is_view = True


def _needs_strides(spec: ViewSpec) -> bool:
    return spec.kind == "broadcast" or (isinstance(spec, SliceSpec) and spec.step != 1)


def _as_copy(spec: ViewSpec, src: Memory, dst: Memory) -> tuple[Memory, Memory]:
    """What a reorder reads and writes, with equal dims, to fill the row-major `dst`."""
    if isinstance(spec, ReshapeSpec):
        return src, Memory.dense(src.dims, src.dtype)
    if isinstance(spec, TransposeSpec):
        return src, Memory.dense(src.dims, src.dtype, Tag(spec.axes or (0,)))
    if isinstance(spec, SliceSpec):
        first, count = selected(spec, src.dims[spec.axis])
        if spec.step == 1:
            return src.slice(spec.axis, first, count), dst
        return src.stepped(spec.axis, max(first, 0), count, spec.step), dst
    return Memory.strided(dst.dims, src.dtype, src.with_rank(dst.rank).strides, src.start), dst
