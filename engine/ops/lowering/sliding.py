"""The window kernel on tensors of any layout."""

from collections.abc import Sequence
from typing import Any

from primd.engine.cpu.kernels.window import Mix, slide
from primd.engine.ir.expression import Expr
from primd.engine.layout.geometry import Slide
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.finishing import lies_along, written_along


def over_windows(
    build: Builder[Any],
    mix: Mix,
    slides: Sequence[Slide],
    src: Expr,
    weights: Expr | None,
    finish: Expr,
) -> None:
    """`weights` are [1, C, kernel...]. Other layouts than channels-last pass through that one."""
    source, dst = src.tensors[0], build["dst"]
    last = Tag.channels_last(dst.md.rank)
    if not src.is_load:
        source = build.packed(src, Memory.dense(source.md.dims, tag=last))
    elif not lies_along(source.md, 1):
        build.notes.append(f"src is reordered to {last} first")
        source = build.temporary(Memory.dense(source.md.dims, source.md.dtype, last))
        build.reorder(src.tensors[0], source)
    taps = (
        build.packed(weights, Memory.dense(weights.tensors[0].md.dims, tag=last))
        if weights
        else None
    )
    with written_along(build, 1, finish) as (result, applied):
        build.add(slide(build.machine, mix, slides, source, taps, result, applied))
