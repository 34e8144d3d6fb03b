"""A node computes only the rows that are read, such as one token of a classifier's last layer.

It then reads fewer rows itself, so the nodes before it may shrink in turn. Each row keeps its bits.
"""

from typing import NamedTuple

from primd.engine.cpu.kernels.attention.blocks import EmptyRows
from primd.engine.cpu.kernels.rows import MAX_ROW
from primd.engine.ir.graph import Graph, Node, Place, Use
from primd.engine.layout.addressing import is_dense, translated
from primd.engine.layout.axes import with_size
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.attention import RewrittenAttention
from primd.schemas.ops.attention import AttentionSpec

# For each kind, the arguments that have a row for each of dst's, or one for all. So do post-ops'.
_BY_ROW = {
    "attention": ("query", "mask"),
    "binary": ("src0", "src1", "src2"),
    "eltwise": ("src",),
    "inner_product": ("src",),
    "layer_normalization": ("src",),
    "matmul": ("src", "bias"),
    "prelu": ("src", "weights"),
    "reorder": ("src",),
}
_QUERIES = 2  # the axis of attention's


class _Rows(NamedTuple):
    """Evenly spaced indices along one axis."""

    first: int
    length: int
    step: int


def drop_unread_rows(graph: Graph) -> None:
    for node in graph.nodes(backwards=True):
        if node.kind not in _BY_ROW or not _can_shrink(node):
            continue
        for axis in _axes_of_rows(node):
            total, rows = node.writes["dst"].md.dims[axis], _rows_read(node.writes["dst"], axis)
            if rows and rows.length < total and _keeps_causality(node, rows, total):
                _shrink(node, axis, rows)
                graph.notes.append(
                    f"{node.label} computes only the part of dim {axis} that is read"
                )


def _can_shrink(node: Node) -> bool:
    others = (place.value for name, place in node.writes.items() if name != "dst")
    if not node.dst_can_move or any(x.uses or x.is_output for x in others):
        return False
    value, md, is_piece = node.writes["dst"]
    if is_piece or value.is_output or any(use.md.count == md.count for use in value.uses):
        return False
    entries = (*node.spec.scales.items(), *node.spec.zero_points.items())
    if any(x.mask and name in ("dst", *_BY_ROW[node.kind]) for name, x in entries):
        return False
    if DType.f64 in (md.dtype, *(x.md.dtype for x in node.uses)):  # whose sums are cut by shape
        return False
    uses = [*value.uses, *_uses_by_row(node)]
    is_plain = all(x.can_move and not x.md.is_blocked and x.md.dtype.bits > 4 for x in uses)
    return is_plain and is_dense(md) and md.count > 0


def _uses_by_row(node: Node) -> list[Use]:
    operands = node.uses[len(node.reads) :]
    return [use for name, use in node.reads.items() if name in _BY_ROW[node.kind]] + operands


def _axes_of_rows(node: Node) -> list[int]:
    """The axes of dst along which nothing is mixed."""
    axes = list(range(node.writes["dst"].md.rank))
    match node.kind:
        case "attention":
            return [_QUERIES]
        case "inner_product":
            return [0]
        case "layer_normalization":  # only the kernel for rows sums alike, however many there are
            src = node.reads["src"].md
            is_in_rows = src.is_contiguous_along(axes[-1]) and src.dims[-1] <= MAX_ROW
            return axes[:-1] if is_in_rows and "variance" not in node.reads else []
        case "matmul":
            batches = node.reads["weights"].md.dims[:-2]
            return [axis for axis, n in enumerate(batches) if n == 1] + [axes[-2]]
    return axes


def _rows_read(dst: Place, axis: int) -> _Rows | None:
    """None unless every use reads the same ones."""
    found = []
    for use in dst.value.uses:
        if (indices := _indices(use, dst.md, axis)) is None:
            return None
        runs = [x for x in zip(indices.dims, indices.strides, strict=True) if x[1] != 0]
        if len(runs) > 1:
            return None
        found.append(_Rows(indices.start, *(runs[0] if runs else (1, 1))))
    return found[0] if found and all(x == found[0] for x in found) else None


def _indices(use: Use, written: Memory, axis: int) -> Memory | None:
    """A descriptor in which each element's offset is its index along `axis` of `written`."""
    return _restrided(use, written, with_size((0,) * written.rank, axis, 1))


def _restrided(use: Use, written: Memory, strides: Dims) -> Memory | None:
    return translated(use.md, written, Memory.strided(written.dims, written.dtype, strides))


def _keeps_causality(node: Node, rows: _Rows, total: int) -> bool:
    """A causal mask counts from the first query or from the last, so that one must stay."""
    if not isinstance(node.spec, AttentionSpec) or node.spec.causal == "none":
        return True
    start = 0 if node.spec.causal == "top_left" else total - rows.length
    return rows.step == 1 and rows.first == start


def _shrink(node: Node, axis: int, rows: _Rows) -> None:
    value, old, _ = node.writes["dst"]
    new = Memory.dense(with_size(old.dims, axis, rows.length), old.dtype, Tag(old.order))
    pitch = new.strides[axis]
    for use in value.uses:
        indices = _indices(use, old, axis)
        within_row = _restrided(use, old, with_size(new.strides, axis, 0))
        assert indices and within_row
        pairs = zip(indices.strides, within_row.strides, strict=True)
        strides = tuple(pitch if index != 0 else stride for index, stride in pairs)
        use.md = Memory.strided(use.md.dims, old.dtype, strides, within_row.start)
    for name, place in node.writes.items():  # the others are a normalization's statistics
        md = new if name == "dst" else Memory.dense(new.dims[:-1], place.md.dtype)
        node.write(name, Place(place.value, md))
    for use in _uses_by_row(node):
        if (md := use.md).dims[axis] != 1:
            strides = with_size(md.strides, axis, md.strides[axis] * rows.step)
            start = md.start + rows.first * md.strides[axis]
            use.md = Memory.strided(with_size(md.dims, axis, rows.length), md.dtype, strides, start)
    if isinstance(node.spec, AttentionSpec):
        options = {"score_post_ops": 0, "empty_rows": EmptyRows.zero, **vars(node.spec)}
        options["written_queries"] = old.dims[axis]
        node.spec = RewrittenAttention.model_construct(**options)
