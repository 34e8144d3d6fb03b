"""Direct convolution on the gemm kernel: a row of A is a pixel, and each tap is a segment.

There is no im2col buffer. Channels-last src without padding is read in place, which covers 1x1
kernels. Anything else is copied once into that layout, inside a border of zeros; where the border
would be large, the output is cut into bands that never reach it instead.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from primd.engine.cpu.kernels.blocking import multiply
from primd.engine.cpu.kernels.summation import Summation
from primd.engine.cpu.microkernels.products import A_STEP_BYTES
from primd.engine.ir.expression import Expr, integer
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, DType, ceil_div, round_up
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution import bands
from primd.engine.ops.convolution.bands import Band
from primd.engine.ops.convolution.epilogue import factors_of, finish_of
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.lowering.factors import Factors
from primd.schemas.errors import Unsupported
from primd.schemas.ops.convolution import ConvolutionSpec

_FEW_LAUNCHES, _MAX_LAUNCHES = 128, 4096
_PLANNING_BYTES_PER_TAP = 96  # a segment, and the arrays that it is made from


def plan(build: Builder[ConvolutionSpec]) -> None:
    factors, src, groups = factors_of(build), build["src"].md, build.spec.groups
    finish, outputs = finish_of(build, factors), build["dst"].md.dims[2:]
    along = _bands(build) if src.count else [[]]
    with build.unblocked_output() as dst:
        if math.prod(sum(band.outputs for band in some) for some in along) < math.prod(outputs):
            build.stream(dst, finish.with_result(integer(0)))  # for the outputs that no tap reaches
        if not all(along):
            return
        factors.check_zero_points()
        pixels, along = _pixels(build, factors, along)
        rank = len(outputs)
        b, panel_steps = factors.panels(
            lambda t: by_group(build.problem, t).permuted(0, 1, *range(3, 3 + rank), 2), 1
        )
        for choice in itertools.product(*along):

            def part(tensor: Tensor, choice: Sequence[Band] = choice) -> Tensor:
                return _walk(
                    _by_pixel(tensor, groups), [(x.first, x.step, x.outputs) for x in choice]
                )

            expr = finish.map_tensors(part)
            a = _walk(pixels, [(band.origin, band.stride, band.outputs) for band in choice])
            tensors = {"a": a.slice(rank + 2, 0, 1), "b": b.expanded(1, rank + 1), "dst": part(dst)}
            space = Space.of(tensors["dst"].md.dims, tensors | expr.named_tensors())
            summation = _summation(build, factors, pixels, choice, panel_steps)
            build.add(multiply(build.machine, space, expr, factors.microkernel, summation))


def _bands(build: Builder[ConvolutionSpec]) -> list[list[Band]]:
    """For each spatial dim. Every way to take one band from each dim is a launch."""
    src, dst = build["src"].md, build["dst"].md
    cut = bands.forward if build.spec.kind == "convolution" else bands.transposed
    geometry = windows(build.problem)
    if (
        math.prod(min(w.kernel, w.stride) for w in geometry) > _MAX_LAUNCHES
        and cut is bands.transposed
    ):
        message = f"kernel and strides give over {_MAX_LAUNCHES} phases; use smaller strides"
        raise Unsupported(message, field="strides")
    along = [cut(window, n) for window, n in zip(geometry, dst.dims[2:], strict=True)]
    if not all(along) or max(window.kernel for window in geometry) > _FEW_LAUNCHES:
        return along
    padded = math.prod(src.dims[:2]) * math.prod(
        len(_reached(x, n)) for x, n in zip(along, src.dims[2:], strict=True)
    )
    if padded <= src.count + dst.count:
        return along
    inside = [
        [piece for band in some for piece in bands.within(band, extent)]
        for some, extent in zip(along, src.dims[2:], strict=True)
    ]
    if math.prod(map(len, inside)) > _FEW_LAUNCHES:
        return along
    build.notes.append("the padding is wide, so taps that fall in it are skipped")
    return inside


def _reached(some: list[Band], extent: int) -> range:
    """The input's indices and the padding around them that `some` read."""
    return range(
        min(0, *(band.span[0] for band in some)), max(extent, *(band.span[1] + 1 for band in some))
    )


def _by_pixel(tensor: Tensor, groups: int) -> Tensor:
    """[N, C, spatial...] as [G, N, spatial..., C/G]."""
    return tensor.split_axis(1, groups).permuted(1, 0, *range(3, tensor.md.rank + 1), 2)


def _walk(tensor: Tensor, ranges: Sequence[tuple[int, int, int]]) -> Tensor:
    """(first, step, count) along each spatial dim, which start at dim 2 in either arrangement."""
    dims, strides, shift = list(tensor.md.dims), list(tensor.md.strides), 0
    for dim, (first, step, count) in enumerate(ranges, 2):
        if dims[dim] != 1:
            shift += first * strides[dim]
            dims[dim], strides[dim] = count, strides[dim] * step
    return tensor.restrided(tuple(dims), tuple(strides), shift)


def _pixels(
    build: Builder[ConvolutionSpec], factors: Factors, along: list[list[Band]]
) -> tuple[Tensor, list[list[Band]]]:
    """src as the microkernel reads it, by pixel, and the bands with their origins in that."""
    src, groups, product = factors.src, build.spec.groups, factors.product
    md = build["src"].md
    channels = md.dims[1] // groups
    padded_channels = round_up(channels, product.k_per_step)
    reached = [_reached(some, extent) for some, extent in zip(along, md.dims[2:], strict=True)]
    unpadded = tuple(map(len, reached)) == md.dims[2:]
    pointwise = all(len(some) == len(some[0].taps) == 1 for some in along) and unpadded
    as_it_lies = src.is_load and md.dtype == product.a and not md.is_blocked
    if (
        as_it_lies
        and unpadded
        and padded_channels == channels
        and (channels == 1 or md.strides[1] == 1)
    ):
        build.notes.append(f"{'1x1: ' * pointwise}src is read in place")
        return _by_pixel(build["src"], groups), along
    if pointwise and not md.is_blocked and any(some[0].stride > 1 for some in along):
        build.notes.append("1x1: only the pixels that the strides reach are copied")
        src = src.map_tensors(
            lambda t: _walk(t, [(x.origin, x.stride, x.outputs) for (x,) in along])
        )
        along = [[band._replace(origin=0, stride=1)] for (band,) in along]
        reached = [range(band.outputs) for (band,) in along]
    pixels = _bordered(build, src, product.a, reached, padded_channels)
    moved = zip(along, reached, strict=True)
    return pixels, [[x._replace(origin=x.origin - r.start) for x in some] for some, r in moved]


def _bordered(
    build: Builder[ConvolutionSpec],
    src: Expr,
    dtype: DType,
    reached: list[range],
    padded_channels: int,
) -> Tensor:
    """A copy of `src` by pixel, amid zeros as far out as `reached` goes along each dim."""
    groups, tensor = build.spec.groups, src.tensors[0]
    batch, channels, *extents = tensor.md.dims
    offsets = [-indices.start for indices in reached]
    only_padded = (
        not tensor.md.is_blocked and tensor.md.strides[1] <= 1 and tensor.md.dtype == dtype
    )
    if dtype == DType.f32 and not only_padded and (src.is_load or tensor == build["src"]):
        bordered = Memory.dense(
            (batch, channels, *map(len, reached)), dtype, Tag.channels_last(tensor.md.rank)
        )
        inner = build.temporary(bordered.view(tensor.md.dims, (0, 0, *offsets)))
        build.notes.append(f"src is reordered to f32 {bordered.layout} first")
        build.zero_around(inner)
        build.reorder(tensor, inner, {"src": "src"})
        return _by_pixel(Tensor(inner.buffer, bordered), groups)
    rank = len(extents)
    bordered = Memory.dense(
        (groups, batch, *map(len, reached), padded_channels),
        dtype,
        Tag((*range(1, rank + 2), 0, rank + 2)),
    )
    view = bordered.view((groups, batch, *extents, channels // groups), (0, 0, *offsets, 0))
    return Tensor(
        build.packed(src.map_tensors(lambda t: _by_pixel(build.unblocked(t), groups)), view).buffer,
        bordered,
    )


def _summation(
    build: Builder[ConvolutionSpec],
    factors: Factors,
    pixels: Tensor,
    choice: Sequence[Band],
    panel_steps: int,
) -> Summation:
    """One run along K for each tap in `choice`, which has a band for each spatial dim."""
    md = pixels.md
    run_steps = ceil_div(md.dims[-1], factors.product.k_per_step)
    kernel = [window.kernel for window in windows(build.problem)]
    a_starts: Array = np.zeros(1, np.int64)
    b_starts: Array = np.zeros(1, np.int64)
    merging = True
    for dim, band in reversed(list(enumerate(choice))):
        b_steps_per_index = panel_steps // math.prod(kernel[: dim + 1])
        b_starts += band.taps.start * b_steps_per_index
        # From one of the band's taps to the next.
        a_bytes = band.spacing * md.strides[2 + dim] * md.dtype.size
        b_steps = band.taps.step * b_steps_per_index
        # Taps that lie side by side in both are one run: a 3-channel stem has 7 of 21, not 49 of 3.
        are_adjacent = a_bytes == A_STEP_BYTES * run_steps and b_steps == run_steps
        merging &= len(band.taps) == 1 or are_adjacent
        if merging:
            run_steps *= len(band.taps)
        else:
            count = len(a_starts) * len(band.taps)
            build.machine.budget.check_room(count * _PLANNING_BYTES_PER_TAP, "its taps")
            taps = np.arange(len(band.taps))
            a_starts = np.add.outer(taps * a_bytes, a_starts).ravel()
            b_starts = np.add.outer(taps * b_steps, b_starts).ravel()
    return Summation(a_starts, b_starts, run_steps, panel_steps, factors.largest_product)
