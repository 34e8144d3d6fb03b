"""Sums over pixels of src * diff, for the weights of a convolution or of a recurrent layer."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from primd.engine.cpu.abi import WORD
from primd.engine.cpu.kernels import weights_gradient as kernel
from primd.engine.ir.expression import load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, Dims, DType, ceil_div, round_up
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Operand, Space
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder, table
from primd.engine.ops.lowering.borders import bordered, with_taps
from primd.engine.ops.lowering.statistics import fold_into

_BYTES = DType.f32.size


def sum_over_pixels(
    build: Builder[Any], src: Tensor, diff: Tensor, windows: Sequence[Window1d], dst: Tensor
) -> None:
    """`src` and `diff` are images. `dst` is [G, diff's C/G, src's C/G, taps...], without blocks."""
    (groups, outputs, inputs, *taps), extents = dst.md.dims, diff.md.dims[2:]
    taken = with_taps(bordered(build, load(src), windows, extents), windows, extents)
    diff = _by_pixel(build, diff)
    if build.problem.floats == DType.f64:
        _in_f64(build, taken, diff, dst)
        return
    pixels, spatial, strides = diff.md.count // diff.md.dims[1], len(taps), taken.md.strides
    tap_offsets = _offsets(taps, strides[2 + spatial :])
    build.machine.budget.spend(tap_offsets.size * inputs * WORD, "its table of taps")
    is_depthwise = groups > 1 and outputs == inputs == 1
    part = kernel.part_length(pixels, dst.md.count, is_depthwise=is_depthwise)
    recipe: kernel.WeightsGradient | kernel.DepthwiseGradient
    if is_depthwise:
        recipe = kernel.depthwise_for(build.isa, tap_offsets.size, groups)
        # The groups take the place of the columns.
        groups, outputs, dst = 1, groups, dst.permuted(1, 0, *range(2, dst.md.rank))
        sums = _sums(build, dst, ceil_div(pixels, part), 1)
    else:
        are_adjacent = taps[-1] == 1 or strides[-1] == inputs
        run = inputs * taps[-1] if are_adjacent else inputs
        recipe = kernel.tile_for(build.isa, run, outputs)
        sums = _sums(build, dst, ceil_div(pixels, part), recipe.nr)
    pitch = next((step for step in (sums.md.strides[3], *sums.md.strides[:3:-1]) if step), 0)
    if isinstance(recipe, kernel.DepthwiseGradient):
        name, words, dst_step = "taps", (tap_offsets * _BYTES).reshape(-1, recipe.taps), recipe.taps
    else:
        # The last strip of a run steps back over the one before.
        tops = np.minimum(np.arange(0, run, recipe.mr), run - recipe.mr)
        in_src = np.add.outer(tap_offsets[:: run // inputs], tops).ravel()
        in_dst = np.add.outer(np.arange(0, tap_offsets.size * inputs, run), tops).ravel() * pitch
        name, words, dst_step = "strips", np.stack([in_src, in_dst], axis=1) * _BYTES, 0

    def operand(tensor: Tensor, *steps: int) -> Operand:
        return Operand(tensor.buffer, tensor.md.dtype, tensor.md.start, steps)

    operands = {
        "src": operand(taken, 0, inputs, 0, int(is_depthwise)),
        "diff": operand(diff, _pixel_stride(diff.md) or 0, outputs, 0, 1),
        "dst": operand(sums, *sums.md.strides[:2], dst_step * pitch, 1),
        name: operand(table(words), 0, 0, words.shape[1], 0),
    }
    dims = (0, *range(2, 2 + spatial))[::-1]
    levels = [kernel.Level(taken.md.dims[dim], strides[dim] * _BYTES) for dim in dims]
    space = Space((pixels, groups, len(words), outputs), operands)
    build.add(kernel.weights_gradient(build.machine, recipe, space, levels, part, pitch * _BYTES))
    if sums.md.dims[0] > 1:
        total = build.temporary(Memory.dense((1, *dst.md.dims), tag=Tag(sums.md.order)))
        fold_into(build, total, load(sums), sums.md.dims, [0])
        sums = total
    if sums.buffer is not dst.buffer:
        build.stream(dst.expanded(0), load(sums))


def transposed_product(build: Builder[Any], a: Tensor, b: Tensor, dst: Tensor) -> None:
    """dst = a.T @ b, for matrices."""
    weights = dst.permuted(1, 0).expanded(0).expanded(3)
    sum_over_pixels(build, a.expanded(2), b.expanded(2), [Window1d(1, 1)], weights)


def _offsets(dims: Sequence[int], strides: Dims) -> Array:
    """Of each element, in row-major order."""
    each = [np.arange(n, dtype=np.int64) * step for n, step in zip(dims, strides, strict=True)]
    return np.ravel(reduce(np.add.outer, each))


def _sums(build: Builder[Any], dst: Tensor, parts: int, multiple: int) -> Tensor:
    """[parts, *dst's dims], stored as [parts, G, taps..., inputs, outputs]; perhaps dst itself."""
    groups, outputs, *rest = dst.md.dims
    dims, tag = (parts, *dst.md.dims), Tag((0, 1, *range(4, dst.md.rank + 1), 3, 2))
    padded = Memory.dense((parts, groups, round_up(outputs, multiple), *rest), tag=tag)
    is_alike = (padded.strides[1:], padded.dtype) == (dst.md.strides, dst.md.dtype)
    if is_alike and padded.dims == (1, *dst.md.dims):
        return dst.expanded(0)
    return build.temporary(padded.view(dims, (0,) * len(dims)))


def _pixel_stride(md: Memory) -> int | None:
    """If one stride leads from each pixel to the next, and channels are contiguous."""
    pixels = [dim for dim in range(md.rank) if dim != 1 and md.dims[dim] > 1]
    steps = [md.strides[dim] for dim in pixels]
    spans = [md.strides[dim] * md.dims[dim] for dim in pixels]
    is_even = steps[:-1] == spans[1:] and (md.strides[1] == 1 or md.dims[1] == 1)
    return (steps or [0])[-1] if is_even else None


def _by_pixel(build: Builder[Any], image: Tensor) -> Tensor:
    md = image.md
    if md.dtype == build.problem.floats and not md.is_blocked and _pixel_stride(md) is not None:
        return image
    build.stream(
        copy := build.temporary(build.dense(md.dims, Tag.channels_last(md.rank))), load(image)
    )
    return copy


def _in_f64(build: Builder[Any], taken: Tensor, diff: Tensor, dst: Tensor) -> None:
    """A reduction over the space [N, G, outputs, inputs, pixels..., taps...]."""
    groups, outputs, spatial = *dst.md.dims[:2], dst.md.rank - 3
    taken = taken.split_axis(1, groups).expanded(2)
    diff = diff.split_axis(1, groups).expanded(3).expanded(4 + spatial, spatial)
    dims = (*taken.md.dims[:2], outputs, *taken.md.dims[3:])
    sums = dst.expanded(3, spatial).expanded(0)
    fold_into(build, sums, load(taken) * load(diff), dims, [0, *range(4, 4 + spatial)])
