"""A node that only moves data goes, if its neighbours can read or write through strides."""

from primd.engine.ir.graph import Graph, Node, Place, redirect
from primd.engine.layout.addressing import is_dense, translated
from primd.engine.ops.split import pieces
from primd.schemas.ops.split import SplitSpec


def only_copies(node: Node) -> bool:
    if node.post_ops or node.is_quantized():
        return False
    dtypes = {x.md.dtype for x in node.uses} | {x.md.dtype for x in node.writes.values()}
    fills_gaps = any(x.md.has_gaps and not x.is_piece for x in node.writes.values())
    return len(dtypes) == 1 and not fills_gaps


def read_through_copies(graph: Graph) -> None:
    """The users of a split's pieces, a reorder or a view read its source instead."""
    for node in graph.nodes():
        if node.kind not in ("split", "reorder") or not only_copies(node):
            continue
        src, spec = node.reads["src"], node.spec
        mds = [src.md]
        if isinstance(spec, SplitSpec):
            cuts = pieces(spec, src.md.dims[spec.axis])
            mds = [src.md.slice(spec.axis, cut.start, len(cut)) for cut in cuts]
        moves = zip(node.writes.values(), (Place(src.value, md) for md in mds), strict=True)
        if not src.md.is_blocked and redirect(*moves):
            graph.remove(node)
            graph.notes.append(f"{node.label} {'needs no copy' if node.is_view else 'is a view'}")
        elif not node.is_view:
            graph.notes.append(_why_copied(node))


def write_through_views(graph: Graph) -> None:
    """In `(a @ b).transpose(0, 2, 1, 3).reshape(...)`, the matmul writes in the final order."""
    for node in graph.nodes():
        if not node.is_view:
            continue
        if only_copies(node) and (producer := _written_through(node)):
            graph.remove(node)
            writer = producer.label_beside(node)
            graph.notes.append(f"{node.label} needs no copy: {writer} writes it in place")
        else:
            graph.notes.append(_why_copied(node))


def _written_through(copy: Node) -> Node | None:
    """Has the producer of the copy's source write into its dst, if it can, and returns that."""
    src, dst = copy.reads["src"], copy.writes["dst"]
    producer = src.value.producer
    if producer is None or not producer.dst_can_move:
        return None
    written = producer.writes["dst"]
    if not (is_dense(written.md) and is_dense(src.md) and src.md.count == written.md.count):
        return None
    md = translated(written.md, src.md, dst.md)
    if md is None or not redirect((written, place := Place(dst.value, md))):
        return None
    producer.write("dst", place)
    return producer


def _why_copied(node: Node) -> str:
    return f"{node.label} copies: its result is an output, or strides cannot describe a use"
