"""A step that changes a part of a state does so where the state lies, and copies none of the rest.

That is a scatter into the state, or a step whose dst is a view, with the state as its `dst.in`.
There may be several in a row. Any other step writes a new buffer, which then replaces the state.
"""

from primd.engine.ir.graph import Graph, Node, Place, State, Use, Value
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.addressing import is_dense, same_elements
from primd.engine.layout.memory import Memory
from primd.engine.ops.scatter import ScatterInPlace, updates_dst_directly
from primd.schemas.ops.scatter import ScatterSpec
from primd.schemas.post_ops import SumPostOp


def update_state_in_place(graph: Graph) -> None:
    for state in graph.state:
        if (last := state.following.producer) is None or not state.md.count:
            continue
        updates = _updates(state)
        saved = [_overwritten_reads(node, base) for node, base in updates]
        reads = [use for uses in saved for use in uses]
        bases = [base for _, base in updates]  # one that is also summed no longer fills any gaps
        can_move = all(use.can_move or use in bases for use in reads)
        if not updates or not can_move or sum(x.md.count for x in reads) >= state.md.count:
            graph.notes.append(f"{last.label} writes all of a state anew")
            continue
        for (node, base), uses in zip(updates, saved, strict=True):
            _save(graph, node, uses)
            dst = node.writes["dst"]
            dst.value.buffer = state.value.buffer
            if base is node.reads.get(ADDEND):
                node.write("dst", dst._replace(is_piece=True))
            else:
                node.spec = ScatterInPlace.model_construct(**vars(node.spec))
            graph.notes.append(f"{node.label} updates a state in place")


def _updates(state: State) -> list[tuple[Node, Use]]:
    """The nodes from the state to its next value, each with its read of the value before."""
    updates, value = [], state.following
    while value is not state.value:
        node = value.producer if value.is_output == (value is state.following) else None
        base = _base(node) if node else None
        if node is None or base is None or node.writes["dst"].md.nbytes != state.md.nbytes:
            return []
        updates.append((node, base))
        value = base.value
    return updates[::-1]


def _base(node: Node) -> Use | None:
    """What dst is a copy of, apart from the elements that the node changes."""
    dst = node.writes["dst"].md
    if ADDEND in node.reads:
        return node.reads[ADDEND] if dst.has_gaps else None
    if not isinstance(node.spec, ScatterSpec) or node.post_ops:
        return None
    src = node.reads["src"]
    is_copy = is_dense(dst) and same_elements(src.md, dst)
    return src if is_copy and updates_dst_directly(node.as_primitive()[0]) else None


def _sums(node: Node) -> bool:
    return any(isinstance(op.function, SumPostOp) for op in node.post_ops)


def _overwritten_reads(node: Node, base: Use) -> list[Use]:
    """Those of the value before that the node's writing would spoil: its own, and later ones."""
    uses = (use for use in base.value.uses if use is not base or _sums(node))
    return [use for use in uses if use.node.order >= node.order]


def _save(graph: Graph, node: Node, uses: list[Use]) -> None:
    """Has them read a copy of their elements that is made just before the node."""
    for position, use in enumerate(uses):
        copy = Place(Value(), Memory.dense(use.md.dims, use.md.dtype))
        graph.add_copy(node.index, (*node.order, 0, position), Place(use.value, use.md), copy)
        use.move(copy.value, copy.md)
    node.order = (*node.order, 1)
