"""Steps that only move data, replaced by reading or writing it where it already belongs."""

from dataclasses import replace

from primd.engine.graph.addressing import same_elements
from primd.engine.graph.dataflow import Dataflow, Node, Use
from primd.engine.ops.split import pieces
from primd.schemas.ops.split import SplitSpec


def _only_copies(node: Node) -> bool:
    dtypes = {use.md.dtype for use in (*node.reads.values(), *node.writes.values())}
    whole = not any(use.md.has_gaps and not use.is_piece for use in node.writes.values())
    return len(dtypes) == 1 and whole and not node.post_ops and not node.is_quantized()


def replace_copies(flow: Dataflow) -> None:
    """Readers of a split's pieces, or of a transposing reorder, read its source through strides."""
    for node in list(flow.nodes):
        if node.kind not in ("split", "reorder") or not _only_copies(node):
            continue
        src = node.reads["src"]
        sources = [src]
        if node.kind == "split":
            spec = SplitSpec.model_validate(node.options)
            cuts = pieces(spec, src.md.dims[spec.axis])
            sources = [replace(src, md=src.md.slice(spec.axis, x.start, len(x))) for x in cuts]
        pairs = list(zip(node.writes.values(), sources, strict=True))
        if src.md.is_blocked or any(flow.redirected(*pair) is None for pair in pairs):
            flow.note(
                f"{node.label} copies: its result is an output, or strides cannot describe a use"
            )
            continue
        for pair in pairs:
            flow.redirect(*pair)
        flow.nodes.remove(node)
        flow.note(f"{node.label} is a view")


def concatenate_in_place(flow: Dataflow) -> None:
    """Outer concats come first, so that an inner one's producers write into the outermost."""
    for node in flow.nodes[::-1]:
        if node.kind != "concat" or not _only_copies(node) or node.writes["dst"].md.is_blocked:
            continue
        dst, axis, start, copies = node.writes["dst"], node.options["axis"], 0, []
        sources = [name for name in node.reads if name.startswith("src.")]
        for argument in sources:
            src = node.reads[argument]
            piece = Use(dst.value, dst.md.slice(axis, start, src.md.dims[axis]), is_piece=True)
            start += src.md.dims[axis]
            if not _written_in_place(flow, src, piece):
                copies.append(Node(node.index, {"kind": "reorder"}, {"src": src}, {"dst": piece}))
        if len(copies) < len(sources):
            at = flow.nodes.index(node)
            flow.nodes[at : at + 1] = copies
            flow.note(f"{node.label}: all but {len(copies)} of its sources are written in place")


def _written_in_place(flow: Dataflow, src: Use, piece: Use) -> bool:
    producer = flow.producer(src.value)
    if producer is None or not producer.can_move("dst"):
        return False
    written = producer.writes["dst"]
    # Were it read twice by this concat, an earlier source would be left reading the old buffer.
    uses = [node for node, _ in flow.readers(src.value) if node.kind == "concat"]
    if len(uses) > 1 or not same_elements(src.md, written.md) or not flow.redirect(written, piece):
        return False
    producer.writes["dst"] = piece
    return True
