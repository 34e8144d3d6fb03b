"""Images stay channels-last between steps, which is what convolution and pooling read in place."""

from dataclasses import replace

from primd.engine.graph.dataflow import Dataflow, Node, Use
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag

_PREFER = ("convolution", "deconvolution", "pooling")
_FOLLOW = (
    *("batch_normalization", "binary", "concat", "eltwise", "group_normalization"),
    *("lrn", "prelu", "reorder", "resampling", "shuffle", "sum"),
)


def _channels_last(md: Memory) -> Memory:
    return Memory.dense(md.dims, md.dtype, Tag.channels_last(md.rank))


def _is_channels_last(md: Memory) -> bool:
    return md.rank > 2 and not md.is_blocked and md.strides[1] == 1 and any(md.strides[2:])


def reorder_inputs_once(flow: Dataflow) -> None:
    """An input with one reader is left to it, since that reorders and pads in the same pass."""
    for name, md in flow.build.problem.free_inputs.items():
        readers = flow.readers(name)
        wanted = any(node.kind in _PREFER and argument == "src" for node, argument in readers)
        if wanted and len(readers) > 1 and md.rank > 2 and not _is_channels_last(md):
            given, moved = Use(name, md), Use(flow.new_name(), _channels_last(md))
            if flow.redirect(given, moved):
                flow.nodes.insert(
                    0,
                    Node(readers[0][0].index, {"kind": "reorder"}, {"src": given}, {"dst": moved}),
                )
                flow.note(
                    f"an input is reordered to {moved.md.layout} once, for {len(readers)} readers"
                )


def keep_channels_last(flow: Dataflow) -> None:
    for node in flow.nodes:
        dst = node.writes.get("dst")
        if dst is None or dst.md.rank < 3 or not node.can_move("dst"):
            continue
        follows = node.kind in _FOLLOW and any(
            _is_channels_last(use.md) for use in node.reads.values()
        )
        feeds = any(
            reader.kind in _PREFER and argument == "src"
            for reader, argument in flow.readers(dst.value)
        )
        moved = replace(dst, md=_channels_last(dst.md))
        if (node.kind in _PREFER or follows or (feeds and node.kind in _FOLLOW)) and flow.redirect(
            dst, moved
        ):
            node.writes["dst"] = moved
