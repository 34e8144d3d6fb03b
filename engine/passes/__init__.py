"""Rewrites of a graph, one to a file. Each takes time in proportion to the nodes and their uses."""

from typing import Any

from primd.engine.ir.graph import Graph
from primd.engine.ops.builder import Builder
from primd.engine.passes.attention import fuse_attention
from primd.engine.passes.batch_normalization import fold_batch_normalization
from primd.engine.passes.channels_last import keep_channels_last, reorder_inputs_once
from primd.engine.passes.concat import concatenate_in_place
from primd.engine.passes.constants import fold_constants
from primd.engine.passes.copies import read_through_copies, write_through_views
from primd.engine.passes.fusion import fuse_post_ops
from primd.engine.passes.scalars import move_scalars_before_views
from primd.engine.passes.state import update_state_in_place
from primd.engine.passes.sums import sums_as_adds
from primd.engine.passes.unread_rows import drop_unread_rows
from primd.engine.passes.unused import drop_unused
from primd.engine.passes.views import views_as_copies


def rewrite(graph: Graph, build: Builder[Any], *, fuse: bool) -> None:
    views_as_copies(graph)
    if fuse:
        _optimize(graph, build)
    update_state_in_place(graph)


def _optimize(graph: Graph, build: Builder[Any]) -> None:
    drop_unused(graph)
    sums_as_adds(graph)
    read_through_copies(graph)
    fold_constants(graph, build)
    fold_batch_normalization(graph, build)
    move_scalars_before_views(graph)
    fuse_post_ops(graph)
    fuse_attention(graph)
    write_through_views(graph)
    reorder_inputs_once(graph)
    keep_channels_last(graph)
    concatenate_in_place(graph)
    drop_unread_rows(graph)
