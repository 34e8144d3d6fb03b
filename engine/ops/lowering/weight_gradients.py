"""Sums over pixels of src * diff, for the weights of a convolution or of a recurrent layer."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from primd.engine.cpu.abi import WORD
from primd.engine.cpu.kernels import weights_gradient as kernel
from primd.engine.ir.expression import load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, DType, ceil_div, round_up
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Operand, Space
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder, table
from primd.engine.ops.lowering.borders import bordered, with_taps
from primd.engine.ops.lowering.reductions import fold_into

_BYTES = DType.f32.size
_BITS = 63  # for taps, in a word of the kernel's
_LEAST_RUN = 32  # of channels; with fewer, a bordered copy pays by joining a row's taps


def sum_over_pixels(
    build: Builder[Any], src: Tensor, diff: Tensor, windows: Sequence[Window1d], dst: Tensor
) -> None:
    """`src` and `diff` are images. `dst` is [G, diff's C/G, src's C/G, taps...], without blocks."""
    (groups, outputs, inputs, *taps), extents = dst.md.dims, diff.md.dims[2:]
    diff, is_depthwise = _by_pixel(build, diff), groups > 1 and outputs == inputs == 1
    is_f64 = build.problem.floats == DType.f64
    area = math.prod((n - 1) * w.stride + w.reach for w, n in zip(windows, extents, strict=True))
    is_mostly_padding = area > 4 * math.prod(src.md.dims[2:])
    if (
        (is_depthwise or inputs >= _LEAST_RUN or is_mostly_padding)
        and sum(taps) <= _BITS
        and not is_f64
    ):
        src = _by_pixel(build, src)
    else:
        src = bordered(build, load(src), windows, extents)
        sizes = zip(windows, src.md.dims[2:], strict=True)
        windows = [window._replace(extent=n, before=0) for window, n in sizes]
    taken = with_taps(src, windows, extents)
    if is_f64:
        _in_f64(build, taken, diff, dst)
        return
    pixels, strides = diff.md.count // diff.md.dims[1], taken.md.strides
    steps = list(zip(windows, src.md.strides[2:], strict=True))
    tap_offsets = _sums_of_each(
        [(np.arange(w.kernel) * w.dilation - w.before) * s for w, s in steps]
    )
    outside, bits_by_dim, levels = _padding(build, windows, taken)
    tap_bits = _sums_of_each(bits_by_dim)
    build.machine.budget.spend(tap_offsets.size * inputs * WORD, "its table of taps")
    part = kernel.part_length(pixels, dst.md.count, is_depthwise=is_depthwise)
    recipe: kernel.WeightsGradient | kernel.DepthwiseGradient
    if is_depthwise:
        recipe = kernel.depthwise_for(build.isa, tap_offsets.size, groups)
        # The groups take the place of the columns.
        groups, outputs, dst = 1, groups, dst.permuted(1, 0, *range(2, dst.md.rank))
        sums = _sums(build, dst, ceil_div(pixels, part), 1)
    else:
        are_adjacent = strides[-1] == inputs and not bits_by_dim[-1].any()
        run = inputs * taps[-1] if are_adjacent else inputs
        recipe = kernel.tile_for(build.isa, run, outputs)
        sums = _sums(build, dst, ceil_div(pixels, part), recipe.nr)
    pitch = next((step for step in (sums.md.strides[3], *sums.md.strides[:3:-1]) if step), 0)
    if isinstance(recipe, kernel.DepthwiseGradient):
        name, dst_step = "taps", recipe.taps
        words = np.stack([tap_offsets * _BYTES, tap_bits], axis=1).reshape(-1, 2 * recipe.taps)
    else:
        # The last strip of a run steps back over the one before.
        tops = np.minimum(np.arange(0, run, recipe.mr), run - recipe.mr)
        in_src = np.add.outer(tap_offsets[:: run // inputs], tops).ravel()
        in_dst = np.add.outer(np.arange(0, tap_offsets.size * inputs, run), tops).ravel() * pitch
        bits = tap_bits[:: run // inputs].repeat(len(tops))
        name, words, dst_step = "strips", np.stack([in_src * _BYTES, in_dst * _BYTES, bits], 1), 0

    def operand(tensor: Tensor, *steps: int) -> Operand:
        return Operand(tensor.buffer, tensor.md.dtype, tensor.md.start, steps)

    operands = {
        "src": operand(taken, 0, inputs, 0, int(is_depthwise)),
        "diff": operand(diff, _pixel_stride(diff.md) or 0, outputs, 0, 1),
        "dst": operand(sums, *sums.md.strides[:2], dst_step * pitch, 1),
        name: operand(table(words), 0, 0, words.shape[1], 0),
        "outside": operand(table(outside), 0, 0, 0, 0),
    }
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


def _sums_of_each(by_dim: Sequence[Array]) -> Array:
    """One from each dim, in row-major order."""
    return np.ravel(reduce(np.add.outer, by_dim))


def _padding(
    build: Builder[Any], windows: Sequence[Window1d], taken: Tensor
) -> tuple[Array, list[Array], list[kernel.Level]]:
    """The kernel's operand "outside", the bit of each tap of each dim, and the pixels' levels."""
    md, words, bits_by_dim, first_bit = taken.md, [np.zeros(1, np.int64)], [], 0
    levels = [kernel.Level(md.dims[0], md.strides[0] * _BYTES)]
    for dim, window in enumerate(windows, 2):
        level = kernel.Level(count := md.dims[dim], md.strides[dim] * _BYTES)
        first = np.arange(window.kernel) * window.dilation - window.before
        leaves = (first < 0) | (first + (count - 1) * window.stride >= window.extent)
        bits = np.zeros(window.kernel, np.int64)
        if leaves.any():
            build.machine.budget.spend(count * WORD, "its table of padding")
            bits[leaves] = 1 << (first_bit + np.flatnonzero(leaves))
            level = level._replace(first_word=sum(map(len, words)), word_step=1)
            places = np.arange(count) * window.stride
            words.append(np.zeros(count, np.int64))
            for bit, tap in zip(bits[leaves], first[leaves], strict=True):
                words[-1][(places + tap < 0) | (places + tap >= window.extent)] |= bit
        levels.append(level)
        bits_by_dim.append(bits)
        first_bit += window.kernel
    return np.concatenate(words), bits_by_dim, levels[::-1]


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
