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

# For each kind, the arguments whose rows line up with dst's. Every post-op's operands do too.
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
_QUERY_AXIS = 2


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
            dst = node.writes["dst"]
            total, rows = dst.md.dims[axis], _rows_read(dst, axis)
            if not (rows and rows.length < total and _keeps_causality(node, rows, total)):
                continue
            dims = with_size(dst.md.dims, axis, rows.length)
            shrunk = Memory.dense(dims, dst.md.dtype, Tag(dst.md.order))
            moves = {use: _moved(use, dst.md, shrunk, axis) for use in dst.value.uses}
            if all(_keeps_its_bits(use, md) for use, md in moves.items()):
                for use, md in moves.items():
                    use.md = md
                _shrink(node, shrunk, axis, rows)
                graph.notes.append(
                    f"{node.label} computes just the part of dim {axis} that is read"
                )


def _can_shrink(node: Node) -> bool:
    if not node.dst_can_move:
        return False
    value, md, is_piece = node.writes["dst"]
    is_read_whole = any(use.md.count == md.count for use in value.uses)  # as most are
    if is_piece or value.is_output or is_read_whole or not _others_are_unread_statistics(node):
        return False
    entries = (*node.spec.scales.items(), *node.spec.zero_points.items())
    if any(x.mask and name in ("dst", *_BY_ROW[node.kind]) for name, x in entries):
        return False
    if DType.f64 in (md.dtype, *(x.md.dtype for x in node.uses)):
        return False  # the order of an f64 product's sums may depend on its number of rows
    uses = [*value.uses, *_uses_by_row(node)]
    is_plain = all(x.can_move and not x.md.is_blocked and x.md.dtype.bits > 4 for x in uses)
    return is_plain and is_dense(md) and md.count > 0


def _others_are_unread_statistics(node: Node) -> bool:
    """Of its outputs besides dst. A computed scale is not, as all rows go into it."""
    return all(
        name in ("mean", "variance") and not (value.uses or value.is_output)
        for name, (value, _, _) in node.writes.items()
        if name != "dst"
    )


def _uses_by_row(node: Node) -> list[Use]:
    operands = node.uses[len(node.reads) :]
    return [use for name, use in node.reads.items() if name in _BY_ROW[node.kind]] + operands


def _axes_of_rows(node: Node) -> list[int]:
    """The axes of dst along which nothing is mixed."""
    axes = list(range(node.writes["dst"].md.rank))
    match node.kind:
        case "attention":
            return [_QUERY_AXIS]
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


def _moved(use: Use, written: Memory, shrunk: Memory, axis: int) -> Memory:
    """Where the use finds its elements in `shrunk`."""
    indices = _indices(use, written, axis)
    within_row = _restrided(use, written, with_size(shrunk.strides, axis, 0))
    assert indices and within_row
    pairs = zip(indices.strides, within_row.strides, strict=True)
    strides = tuple(shrunk.strides[axis] if index != 0 else stride for index, stride in pairs)
    return Memory.strided(use.md.dims, written.dtype, strides, within_row.start)


def _keeps_its_bits(use: Use, moved: Memory) -> bool:
    """The order of a reader's sums may follow its strides, other than that of dim 0.

    That would show, as a node may shrink at a batch of 1 and stay whole at others.
    """
    reader = use.node
    ignores_layout = reader.kind in _BY_ROW and reader.kind != "layer_normalization"
    return (ignores_layout and use in _uses_by_row(reader)) or (
        moved.strides[1:] == use.md.strides[1:]
    )


def _shrink(node: Node, shrunk: Memory, axis: int, rows: _Rows) -> None:
    if isinstance(node.spec, AttentionSpec):
        options = {"score_post_ops": 0, "empty_rows": EmptyRows.zero, **vars(node.spec)}
        options["original_queries"] = node.writes["dst"].md.dims[axis]
        node.spec = RewrittenAttention.model_construct(**options)
    for name, place in node.writes.items():  # a statistic has one element for each row
        md = shrunk if name == "dst" else Memory.dense(shrunk.dims[:-1], place.md.dtype)
        node.write(name, Place(place.value, md))
    for use in _uses_by_row(node):
        if use.md.dims[axis] != 1:
            use.md = use.md.stepped(axis, rows.first, rows.length, rows.step)
