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
from primd.engine.layout.dtypes import F32_BYTES, Array, Dims, DType, ceil_div, round_up
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Operand, Space
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder, table
from primd.engine.ops.lowering.borders import bordered, with_taps
from primd.engine.ops.lowering.reductions import fold_into

_TAP_BITS = 63  # the kernel marks the taps in padding, of all the dims, in one word
_MIN_RUN = 32  # of channels; with fewer, a bordered copy pays by joining a row's taps


def sum_over_pixels(
    build: Builder[Any], src: Tensor, diff: Tensor, windows: Sequence[Window1d], dst: Tensor
) -> None:
    """`src` and `diff` are images. `dst` is [G, diff's C/G, src's C/G, taps...], without blocks."""
    extents, is_f64 = diff.md.dims[2:], build.problem.floats == DType.f64
    diff = _by_pixel(build, diff)
    if _skips_padding(src.md, windows, extents, dst.md) and not is_f64:
        src = _by_pixel(build, src)
    else:
        src = bordered(build, load(src), windows, extents)
        sizes = zip(windows, src.md.dims[2:], strict=True)
        windows = [window._replace(extent=n, before=0) for window, n in sizes]
    if is_f64:
        _in_f64(build, with_taps(src, windows, extents), diff, dst)
    else:
        _in_f32(build, src, diff, windows, dst)


def _is_depthwise(dst: Memory) -> bool:
    groups, outputs, inputs, *_ = dst.dims
    return groups > 1 and outputs == inputs == 1


def _skips_padding(src: Memory, windows: Sequence[Window1d], extents: Dims, dst: Memory) -> bool:
    """Whether the kernel skips the taps in padding. Otherwise src is copied inside a border."""
    _, _, inputs, *taps = dst.dims
    area = math.prod(window.span_of(n) for window, n in zip(windows, extents, strict=True))
    is_mostly_padding = area > 4 * math.prod(src.dims[2:])
    pays = _is_depthwise(dst) or inputs >= _MIN_RUN or is_mostly_padding
    return pays and sum(taps) <= _TAP_BITS


def _in_f32(
    build: Builder[Any], src: Tensor, diff: Tensor, windows: Sequence[Window1d], dst: Tensor
) -> None:
    (groups, outputs, inputs, *taps), is_depthwise = dst.md.dims, _is_depthwise(dst.md)
    by_tap, pixels = with_taps(src, windows, diff.md.dims[2:]), diff.md.count // diff.md.dims[1]
    steps = zip(windows, src.md.strides[2:], strict=True)
    tap_offsets = _outer_sums([_tap_positions(window) * stride for window, stride in steps])
    outside, bits_by_dim, pixel_dims = _padding(build, windows, by_tap)
    tap_bits = _outer_sums(bits_by_dim)
    build.machine.budget.spend(tap_offsets.size * inputs * WORD, "its table of taps")
    part = kernel.part_length(pixels, dst.md.count, is_depthwise=is_depthwise)

    recipe: kernel.WeightsGradient | kernel.DepthwiseGradient
    if is_depthwise:
        recipe = kernel.depthwise_for(build.isa, tap_offsets.size, groups)
        # The groups take the place of the columns.
        groups, outputs, dst = 1, groups, dst.permuted(1, 0, *range(2, dst.md.rank))
        sums = _partial_sums(build, dst, ceil_div(pixels, part), 1)
        name, dst_step = "taps", recipe.taps * _row_pitch(sums.md)
        words = np.stack([tap_offsets * F32_BYTES, tap_bits], axis=1).reshape(-1, 2 * recipe.taps)
    else:
        are_adjacent = by_tap.md.strides[-1] == inputs and not bits_by_dim[-1].any()
        run = inputs * taps[-1] if are_adjacent else inputs
        recipe = kernel.tile_for(build.isa, run, outputs)
        sums = _partial_sums(build, dst, ceil_div(pixels, part), recipe.nr)
        name, dst_step = "strips", 0
        each_run = slice(None, None, run // inputs)
        words = _strips(tap_offsets[each_run], tap_bits[each_run], run, recipe.mr, sums.md)

    def operand(tensor: Tensor, *strides: int) -> Operand:
        return Operand(tensor.buffer, tensor.md.dtype, tensor.md.start, strides)

    operands = {
        "src": operand(by_tap, 0, inputs, 0, int(is_depthwise)),
        "diff": operand(diff, _pixel_stride(diff.md) or 0, outputs, 0, 1),
        "dst": operand(sums, *sums.md.strides[:2], dst_step, 1),
        name: operand(table(words), 0, 0, words.shape[1], 0),
        "outside": operand(table(outside), 0, 0, 0, 0),
    }
    space, pitch = Space((pixels, groups, len(words), outputs), operands), _row_pitch(sums.md)
    build.add(
        kernel.weights_gradient(build.machine, recipe, space, pixel_dims, part, pitch * F32_BYTES)
    )
    _add_parts(build, sums, dst)


def _strips(offsets: Array, bits: Array, run: int, mr: int, sums: Memory) -> Array:
    """The kernel's operand "strips", from each run's offset in a window and the bits of its tap."""
    tops = np.minimum(np.arange(0, run, mr), run - mr)  # the last steps back over the one before
    in_src = np.add.outer(offsets, tops).ravel()
    in_dst = np.add.outer(np.arange(len(offsets)) * run, tops).ravel() * _row_pitch(sums)
    return np.stack([in_src * F32_BYTES, in_dst * F32_BYTES, bits.repeat(len(tops))], axis=1)


def _row_pitch(sums: Memory) -> int:
    """From one row of `_partial_sums` to the next: the next input, or else the next tap."""
    return next((stride for stride in (sums.strides[3], *sums.strides[:3:-1]) if stride), 0)


def _add_parts(build: Builder[Any], sums: Tensor, dst: Tensor) -> None:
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


def _outer_sums(by_dim: Sequence[Array]) -> Array:
    """Every sum of one entry from each dim, in row-major order."""
    return np.ravel(reduce(np.add.outer, by_dim))


def _tap_positions(window: Window1d) -> Array:
    """The index in src of each tap of the first output."""
    return np.arange(window.kernel) * window.dilation - window.before


def _padding(
    build: Builder[Any], windows: Sequence[Window1d], by_tap: Tensor
) -> tuple[Array, list[Array], list[kernel.PixelDim]]:
    """The kernel's operand "outside", the bit of each tap of each dim, and the pixels' dims."""
    md, words, bits_by_dim, first_bit = by_tap.md, [np.zeros(1, np.int64)], [], 0
    pixel_dims = [kernel.PixelDim(md.dims[0], md.strides[0] * F32_BYTES)]
    for dim, window in enumerate(windows, 2):
        pixel_dim = kernel.PixelDim(count := md.dims[dim], md.strides[dim] * F32_BYTES)
        first = _tap_positions(window)
        leaves = (first < 0) | (first + (count - 1) * window.stride >= window.extent)
        bits = np.zeros(window.kernel, np.int64)
        if leaves.any():
            build.machine.budget.spend(count * WORD, "its table of padding")
            bits[leaves] = 1 << (first_bit + np.flatnonzero(leaves))
            pixel_dim = pixel_dim._replace(first_word=sum(map(len, words)), word_step=1)
            places = np.arange(count) * window.stride
            words.append(np.zeros(count, np.int64))
            for bit, tap in zip(bits[leaves], first[leaves], strict=True):
                words[-1][(places + tap < 0) | (places + tap >= window.extent)] |= bit
        pixel_dims.append(pixel_dim)
        bits_by_dim.append(bits)
        first_bit += window.kernel
    return np.concatenate(words), bits_by_dim, pixel_dims[::-1]


def _partial_sums(build: Builder[Any], dst: Tensor, parts: int, multiple: int) -> Tensor:
    """[parts, *dst's dims], stored as [parts, G, taps..., inputs, outputs]; perhaps dst itself."""
    groups, outputs, *rest = dst.md.dims
    dims, tag = (parts, *dst.md.dims), Tag((0, 1, *range(4, dst.md.rank + 1), 3, 2))
    padded = Memory.dense((parts, groups, round_up(outputs, multiple), *rest), tag=tag)
    is_alike = (padded.strides[1:], padded.dtype) == (dst.md.strides, dst.md.dtype)
    if is_alike and padded.dims == (1, *dst.md.dims):
        return dst.expanded(0)
    return build.temporary(padded.view(dims, (0,) * len(dims)))


def _pixel_stride(md: Memory) -> int | None:
    """From each pixel to the next; None unless that is one stride and channels are contiguous."""
    pixels = [dim for dim in range(md.rank) if dim != 1 and md.dims[dim] > 1]
    steps = [md.strides[dim] for dim in pixels]
    spans = [md.strides[dim] * md.dims[dim] for dim in pixels]
    is_even = steps[:-1] == spans[1:] and md.is_contiguous_along(1)
    return (steps or [0])[-1] if is_even else None


def _by_pixel(build: Builder[Any], image: Tensor) -> Tensor:
    md = image.md
    if md.dtype == build.problem.floats and not md.is_blocked and _pixel_stride(md) is not None:
        return image
    copy = build.temporary(build.dense(md.dims, Tag.channels_last(md.rank)))
    build.stream(copy, load(image))
    return copy


def _in_f64(build: Builder[Any], by_tap: Tensor, diff: Tensor, dst: Tensor) -> None:
    """A reduction over the space [N, G, outputs, inputs, pixels..., taps...]."""
    groups, outputs, spatial = *dst.md.dims[:2], dst.md.rank - 3
    by_tap = by_tap.split_axis(1, groups).expanded(2)
    diff = diff.split_axis(1, groups).expanded(3).expanded(4 + spatial, spatial)
    dims = (*by_tap.md.dims[:2], outputs, *by_tap.md.dims[3:])
    sums = dst.expanded(3, spatial).expanded(0)
    fold_into(build, sums, load(by_tap) * load(diff), dims, [0, *range(4, 4 + spatial)])
