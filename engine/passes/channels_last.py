"""Images stay channels-last between nodes, which is what convolution and pooling read in place."""

from primd.engine.ir.graph import Graph, Place, Value, redirect
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag

_PREFERRING = (
    *("convolution", "deconvolution", "pooling"),
    *("convolution_backward", "deconvolution_backward", "pooling_backward"),
)
_INDIFFERENT = (
    *("batch_normalization", "binary", "concat", "eltwise", "group_normalization"),
    *("lrn", "prelu", "reorder", "resampling", "shuffle", "sum"),
)


def reorder_inputs_once(graph: Graph) -> None:
    """An input with one reader is left to it, since that reorders and pads in the same pass."""
    for position, given in enumerate(graph.inputs):
        uses = list(given.value.uses)
        if len(uses) < 2 or given.md.rank < 3 or _is_channels_last(given.md):
            continue
        moved = Place(Value(), _channels_last(given.md))
        if _is_wanted_channels_last(given.value) and redirect((given, moved)):
            graph.add_copy(min(use.node.index for use in uses), (-1, -position), given, moved)
            graph.notes.append(
                f"an input is reordered to {moved.md.layout} once, for {len(uses)} readers"
            )


def keep_channels_last(graph: Graph) -> None:
    for node in graph.nodes():
        argument = "dst" if node.dst_can_move else "diff_src"
        if (dst := node.writes.get(argument)) is None or dst.md.rank < 3:
            continue
        gains = node.kind in _PREFERRING or (
            node.spec.kind in _INDIFFERENT
            and (
                any(_is_channels_last(use.md) for use in node.uses)
                or _is_wanted_channels_last(dst.value)
            )
        )
        if gains and redirect((dst, moved := Place(dst.value, _channels_last(dst.md)))):
            node.write(argument, moved)


def _is_wanted_channels_last(value: Value) -> bool:
    return any(
        use.node.kind in _PREFERRING and use in map(use.node.reads.get, ("src", "diff_dst"))
        for use in value.uses
    )


def _channels_last(md: Memory) -> Memory:
    return Memory.dense(md.dims, md.dtype, Tag.channels_last(md.rank))


def _is_channels_last(md: Memory) -> bool:
    return md.rank > 2 and not md.is_blocked and md.strides[1] == 1 and any(md.strides[2:])
