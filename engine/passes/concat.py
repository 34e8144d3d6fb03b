"""The producers of a concat's sources write straight into its dst."""

from primd.engine.ir.graph import Graph, Place, Use, redirect
from primd.engine.layout.addressing import same_elements
from primd.engine.passes.copies import only_copies
from primd.schemas.ops.concat import ConcatSpec


def concatenate_in_place(graph: Graph) -> None:
    """Outer concats come first, so that an inner one's producers write into the outermost."""
    for node in graph.nodes(backwards=True):
        if not isinstance(node.spec, ConcatSpec) or not only_copies(node):
            continue
        dst, axis = node.writes["dst"], node.spec.axis
        if dst.md.is_blocked:
            continue
        sources = [use for name, use in node.reads.items() if name.startswith("src.")]
        start, copies = 0, []
        for src in sources:
            piece = Place(dst.value, dst.md.slice(axis, start, src.md.dims[axis]), is_piece=True)
            start += src.md.dims[axis]
            if not _written_in_place(src, piece):
                copies.append((Place(src.value, src.md), piece))
        if len(copies) < len(sources):
            graph.remove(node)
            for position, copy in enumerate(copies):
                graph.add_copy(node.index, (*node.order, position), *copy)
            graph.notes.append(
                f"{node.label}: all but {len(copies)} of its sources are written in place"
            )


def _written_in_place(src: Use, piece: Place) -> bool:
    producer = src.value.producer
    if producer is None or not producer.dst_can_move:
        return False
    written = producer.writes["dst"]
    # Were it read twice by this concat, an earlier source would be left reading the old buffer.
    if any(use is not src and use.node.kind == "concat" for use in src.value.uses):
        return False
    if not same_elements(src.md, written.md) or not redirect((written, piece)):
        return False
    producer.write("dst", piece)
    return True
