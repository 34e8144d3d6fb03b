"""Winograd's convolution: transform src, make one matrix product for each point, transform back."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from primd.engine.cpu.jit.isa import level2_bytes
from primd.engine.cpu.kernels.winograd import input_launch, kernel_transform, output_launch
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.cpu.runtime.launch import even_step
from primd.engine.ir.expression import RESULT, Expr, load
from primd.engine.ir.problem import Problem
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import CACHE_LINE, DType, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder, table
from primd.engine.ops.convolution.epilogue import factors_of, finish_of
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.operands import Panels, Rows, gemm_launch
from primd.engine.ops.lowering.sliding import channels_last
from primd.engine.ops.lowering.vector_axis import written_along
from primd.schemas.ops.convolution import ConvolutionSpec

# With less than these, the transforms or the larger weights can cost more than the products save.
_LEAST_CHANNELS, _LEAST_TILES, _LEAST_SAVING, _LEAST_TERMS_PER_TAP = 64, 9, 2.5, 3_000_000
_MAX_CHUNKS = 256
Build = Builder[ConvolutionSpec]


class _Chunk(NamedTuple):
    """The (first, count) of images, and of rows of dst, that take all three steps together."""

    images: tuple[int, int]
    rows: tuple[int, int]

    def part_of(self, tensor: Tensor) -> Tensor:
        return tensor.slice_unless_broadcast(0, *self.images).slice_unless_broadcast(2, *self.rows)


def plan(build: Build) -> None:
    if build.spec.alg == "direct":
        raise Declined
    if reason := obstacle(build.problem):
        raise Declined(reason)
    m, factors = _tile_size(build), factors_of(build)
    build.notes.append(f"Winograd F({m}x{m}, 3x3)")
    b = _transformed_weights(build, m, factors.weights)
    src = channels_last(build, factors.src, contiguous=True)
    # A tile mixes all of its inputs, so those that negative padding cuts off must not be read.
    down, across = (
        w._replace(extent=max(w.extent + min(w.after, 0), 0)) for w in windows(build.problem)
    )
    with written_along(build, 1, finish_of(build, factors)) as (dst, finish):
        for chunk in _chunks(build, m, b):
            along = (down._replace(before=down.before - chunk.rows[0]), across)
            images, part = src.slice(0, *chunk.images), chunk.part_of
            _convolve(build, m, along, images, b, part(dst), finish.map_tensors(part))


def _convolve(
    build: Build,
    m: int,
    along: Sequence[Window1d],
    src: Tensor,
    b: Panels,
    dst: Tensor,
    finish: Expr,
) -> None:
    images, _, height, width = dst.md.dims
    tiles = (images, ceil_div(height, m), ceil_div(width, m))
    inputs, products = (_by_point(build, m, tiles, x.md.dims[1]) for x in (src, dst))
    a, c = (x.permuted(0, 1, 3, 4, 2) for x in (inputs, products))
    build.add(
        input_launch(build.machine, m, along, src, inputs),
        gemm_launch(build, Rows(a), b, c, RESULT, 0),
        output_launch(build.machine, m, products, dst, finish),
    )


def obstacle(problem: Problem[ConvolutionSpec]) -> str:
    """Why Winograd cannot compute this problem, if it cannot."""
    shapes = [(w.kernel, w.stride, w.dilation) for w in windows(problem)]
    if problem.spec.kind != "convolution" or shapes != [(3, 1, 1)] * 2 or problem.spec.groups > 1:
        return "it is not a 3x3 convolution with one group, and with strides and dilations of 1"
    if problem["src"].dtype.is_byte and problem["weights"].dtype.is_byte:
        return "8-bit products stay exact"
    return "" if problem["src"].count else "there is nothing to multiply"


def _tile_size(build: Build) -> int:
    """The m of F(m x m, 3 x 3). It is judged on one image, so no bits depend on the batch."""
    (_, outputs, height, width), inputs = build["dst"].md.dims, build["src"].md.dims[1]
    tiles = ceil_div(height, 4) * ceil_div(width, 4)
    direct_products, winograd_products = 3 * 3 * height * width, 6 * 6 * tiles
    if build.spec.alg == "auto":
        if not build["weights"].buffer.is_constant:
            raise Declined("the weights are not bound, so each call would transform them")
        if (
            min(inputs, outputs) < _LEAST_CHANNELS
            or tiles < _LEAST_TILES
            or direct_products < _LEAST_SAVING * winograd_products
            or height * width * inputs * outputs < _LEAST_TERMS_PER_TAP
        ):
            raise Declined("an image is too small, or has too few channels, to be sure of a gain")
    return 4 if tiles >= _LEAST_TILES else 2


def _transformed_weights(build: Build, m: int, weights: Expr) -> Panels:
    """As [points, 1 for each dim of tiles..., OC, IC]."""
    weights = weights.map_tensors(lambda x: by_group(build.problem, build.unblocked(x)))
    _, outputs, inputs, *_ = dims = weights.tensors[0].md.dims
    by_tap = build.packed(weights, Memory.dense(dims, tag=Tag((0, 3, 4, 2, 1))))
    coefficients, strides = kernel_transform(m), by_tap.md.strides
    terms = [
        load(
            by_tap.restrided(
                (outputs, inputs), strides[1:3], i * strides[3] + j * strides[4]
            ).expanded(0, 4)
        )
        * load(table(coefficients[:, i, j]).expanded(1, 5))
        for i, j in itertools.product(range(3), repeat=2)
    ]
    microkernel = microkernel_for(build.isa, columns=outputs, steps=inputs)
    dims = (len(coefficients), 1, 1, 1, outputs, inputs)
    return Panels.of(build, reduce(operator.add, terms), dims, 4, microkernel)


def _chunks(build: Build, m: int, b: Panels) -> list[_Chunk]:
    batch, _, height, width = build["dst"].md.dims
    points, *_, outputs, inputs = b.packed.md.dims
    row_bytes = DType.f32.size * points * ceil_div(width, m) * (inputs + outputs)
    down = ceil_div(height, m)
    # A chunk stays in the threads' caches. But each reads all the weights, so it is no smaller.
    nbytes = max(level2_bytes() * build.machine.threads, b.packed.md.nbytes)
    tile_rows = max(nbytes // row_bytes, ceil_div(batch * down, _MAX_CHUNKS))
    steps = (even_step(batch, tile_rows // down), even_step(height, m * tile_rows, m))
    ranges = (
        [(first, min(step, extent - first)) for first in range(0, extent, step)]
        for extent, step in zip((batch, height), steps, strict=True)
    )
    return list(itertools.starmap(_Chunk, itertools.product(*ranges)))


def _by_point(build: Build, m: int, tiles: tuple[int, int, int], channels: int) -> Tensor:
    """Scratch of [points, N, C, tiles down, across].

    Threads share out whichever is outermost. If that is the tiles, each keeps its own through all
    three steps. If it is the points, each reads only its share of the weights.
    """
    (images, down, across), points = tiles, (m + 2) ** 2
    inputs, outputs = build["src"].md.dims[1], build["dst"].md.dims[1]
    if 2 * math.prod(tiles) * (inputs + outputs) > inputs * outputs:
        point, tile = channels, _odd_lines(points * channels)
    else:
        point, tile = _odd_lines(math.prod(tiles) * channels), channels
    strides = (point, down * across * tile, 1, across * tile, tile)
    dims = (points, images, channels, down, across)
    return build.temporary(Memory.strided(dims, DType.f32, strides))


def _odd_lines(elements: int) -> int:
    """A pitch of an odd count of cache lines keeps rows out of each other's cache sets."""
    line = CACHE_LINE // DType.f32.size
    return (ceil_div(elements, line) | 1) * line
