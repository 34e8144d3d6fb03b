"""The window kernel on tensors of any layout."""

from collections.abc import Sequence
from typing import Any

from primd.engine.cpu.kernels.taps import WindowAlg
from primd.engine.cpu.kernels.window import window_launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.vector_axis import lies_along, written_along


def over_windows(
    build: Builder[Any],
    alg: WindowAlg,
    windows: Sequence[Window1d],
    src: Expr,
    weights: Expr | None,
    finish: Expr,
    reverses_taps: bool = False,
) -> None:
    """`weights` are [1, C, kernel...]. A src that is not channels-last is copied to that."""
    zero_point = _zero_point_by_channel(src) if alg == WindowAlg.weighted else None
    source, taps = channels_last(build, src.arguments[0] if zero_point else src), None
    if weights:
        dims = weights.tensors[0].md.dims
        taps = build.packed(weights, Memory.dense(dims, tag=Tag.channels_last(len(dims))))
        for dim in range(2, len(dims)) if reverses_taps else ():
            taps = taps.reversed(dim)
    with written_along(build, 1, finish) as (result, applied):
        build.add(
            window_launch(build.machine, alg, windows, source, zero_point, taps, result, applied)
        )


def channels_last(build: Builder[Any], src: Expr, contiguous: bool = False) -> Tensor:
    """`src` itself if vectors can run along its channels, and otherwise a copy.

    Channels may be strided where a copy would not be faster, unless they must be `contiguous`.
    """
    md = src.tensors[0].md
    tag = Tag.channels_last(md.rank)
    if not src.is_load:
        return build.packed(src, Memory.dense(md.dims, tag=tag))
    if lies_along(md, 1) and not (contiguous and md.strides[1] != 1):
        return src.tensors[0]
    build.notes.append(f"src is reordered to {tag} first")
    copy = build.temporary(Memory.dense(md.dims, md.dtype, tag))
    build.reorder(src.tensors[0], copy)
    return copy


def _zero_point_by_channel(src: Expr) -> Tensor | None:
    """The zero point, if `src` is only bytes minus that. The kernel subtracts it as it reads."""
    if src.operation != "sub" or not all(x.is_load for x in src.arguments):
        return None
    values, zero_point = src.tensors
    is_by_channel = zero_point.md.count == zero_point.md.dims[1]
    return zero_point if values.md.dtype.is_byte and is_by_channel else None
