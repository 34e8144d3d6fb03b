"""The window kernel on tensors of any layout."""

from collections.abc import Sequence
from typing import Any

from engine.core.geometry import Slide
from engine.core.memory import Memory
from engine.core.tags import Tag
from engine.injectors.expression import LOAD, RESULT, Expr, load
from engine.kernels.window import Mix, slide
from engine.primitives.builder import Builder


def _follows_channels(md: Memory) -> bool:
    return not md.is_blocked and (md.dims[1] < 4 or md.strides[1] == 1)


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
    if src.tokens != (LOAD,):
        source = build.packed(src, Memory.dense(source.md.dims, tag=last))
    elif not _follows_channels(source.md):
        build.notes.append(f"src is reordered to {last} first")
        source = build.temporary(Memory.dense(source.md.dims, source.md.dtype, last))
        build.reorder(src.tensors[0], source)
    taps = (
        build.packed(weights, Memory.dense(weights.tensors[0].md.dims, tag=last))
        if weights
        else None
    )
    whole = (tensor.md for tensor in (dst, *finish.tensors) if tensor.md.dims == dst.md.dims)
    if all(map(_follows_channels, whole)):
        build.add(
            slide(build.machine, mix, slides, source, taps, dst, finish.over(build.unblocked))
        )
        return
    build.notes.append(f"the result is made as {last}, and takes its post-ops on the way into dst")
    result = build.temporary(Memory.dense(dst.md.dims, tag=last))
    build.add(slide(build.machine, mix, slides, source, taps, result, RESULT))
    build.stream(dst, finish.given(load(result)))
