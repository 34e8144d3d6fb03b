"""Direct convolution on the gemm kernel: a row of A is a pixel, and each tap is a segment.

There is no im2col buffer. Channels-last src is read in place, and any other is copied once into
that layout.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cache, partial

from primd.engine.cpu.microkernels.registry import (
    FEW_COLUMNS,
    microkernel_for,
    microkernel_for_groups,
)
from primd.engine.ir.expression import integer
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import ceil_div
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution import bands
from primd.engine.ops.convolution.bands import Band
from primd.engine.ops.convolution.epilogue import factors_of, finish_of
from primd.engine.ops.convolution.pixels import Pixels, by_pixel, strided_slice
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.lowering.compensation import Multiplier
from primd.engine.ops.lowering.factors import Factors, Offset, Transform
from primd.engine.ops.lowering.operands import Panels
from primd.schemas.errors import Unsupported
from primd.schemas.ops.convolution import ConvolutionSpec

_MAX_LAUNCHES = 4096
_MAX_COMPENSATED_BOXES = 256  # each may take 20 more launches, so past this bytes are widened
Build = Builder[ConvolutionSpec]


def plan(build: Build) -> None:
    src, groups, outputs = build["src"].md, build.spec.groups, build["dst"].md.dims[2:]
    bands_by_dim = _bands_by_dim(build) if src.count else [[]]
    covered = math.prod(sum(band.outputs for band in along) for along in bands_by_dim)
    if covered and _has_more_phases_than_channels(build):
        build.notes.append("the columns of each product are phases of the stride")
        bands_by_dim[-1] = bands.side_by_side(bands_by_dim[-1])
    boxes = math.prod(map(len, bands_by_dim))
    factors = factors_of(build, may_compensate=boxes <= _MAX_COMPENSATED_BOXES)
    finish = finish_of(build, factors)
    with build.unblocked_output() as dst:
        if covered < math.prod(outputs):
            build.stream(dst, finish.with_result(integer(0)))  # for the outputs that no tap reaches
        if not all(bands_by_dim):
            return
        factors.check_zero_points()
        packed = _packed_weights(build, factors, bands_by_dim[-1])
        pixels = Pixels(build, factors, bands_by_dim, packed[bands_by_dim[-1][0]][0])
        offset = factors.a_offset.map_tensors(lambda tensor: by_pixel(tensor, groups))
        for box in itertools.product(*bands_by_dim):
            in_box = partial(_outputs_in, box, groups)
            multiplier = Multiplier(build, pixels.rows(box), offset, factors.largest_gemm_term)
            multiplier.multiply(*packed[box[-1]], in_box(dst), finish.map_tensors(in_box))


def _packed_weights(
    build: Build, factors: Factors, last_bands: list[Band]
) -> dict[Band, tuple[Panels, Offset]]:
    """B and its offset, for each band of the last spatial dim. Bands of one phase share a B."""

    def pack(arrange: Transform) -> tuple[Panels, Offset]:
        b, n_axis = factors.b.map_tensors(arrange), build["src"].md.rank
        dims = b.tensors[0].md.dims
        steps = ceil_div(dims[-1], factors.product.k_per_step)
        sizes = (build.isa, factors.product, dims[n_axis], steps)
        if build.spec.groups > 1:
            microkernel = microkernel_for_groups(*sizes)
        else:
            microkernel = microkernel_for(*sizes, taps=math.prod(dims[n_axis + 1 : -1]))
        return Panels.of(build, b, dims, n_axis, microkernel), factors.b_offset.map_tensors(arrange)

    shared = cache(lambda: pack(partial(_by_column, build)))
    return {
        band: shared() if band.phases == 1 else pack(partial(_by_phase, build, band))
        for band in last_bands
    }


def _has_more_phases_than_channels(build: Build) -> bool:
    """Whether the phases of the last spatial dim would fill vectors that the channels do not."""
    last, channels = windows(build.problem)[-1], build["dst"].md.dims[1]
    is_plain = build.spec.kind == "deconvolution" and build.spec.groups == 1 == last.dilation
    return is_plain and channels <= FEW_COLUMNS and min(last.stride, last.kernel) >= 8


def _by_column(build: Build, weights: Tensor) -> Tensor:
    """As [1 for the batch and each spatial dim..., G, OC/G, taps..., IC/G]."""
    weights = by_group(build.problem, build.unblocked(weights))
    rank = weights.md.rank
    return weights.permuted(0, 1, *range(3, rank), 2).expanded(0, rank - 2)


def _by_phase(build: Build, band: Band, weights: Tensor) -> Tensor:
    """As `_by_column`, with [OC, phases] for [G, OC/G], and only the taps of each phase."""
    weights = _by_column(build, weights)
    n_axis, dims, strides = build["src"].md.rank, weights.md.dims, weights.md.strides
    # A zero point has one value for all the taps.
    phases, taps = (band.phases, len(band.taps)) if dims[-2] > 1 else (1, 1)
    ones, outer_taps = slice(n_axis - 1), slice(n_axis + 1, -2)
    to_phase, to_tap = strides[-2], strides[-2] * band.taps.step
    return weights.restrided(
        (*dims[ones], dims[n_axis], phases, *dims[outer_taps], taps, dims[-1]),
        (*strides[ones], strides[n_axis], to_phase, *strides[outer_taps], to_tap, strides[-1]),
        band.taps.start * to_phase,
    )


def _outputs_in(box: Sequence[Band], groups: int, tensor: Tensor) -> Tensor:
    """The part of dst, or of a post-op's operand, that one launch covers."""
    ranges = [(band.first, band.step, band.outputs) for band in box]
    part = by_pixel(strided_slice(tensor, ranges), groups)
    if box[-1].phases == 1:
        return part
    dims, strides = part.md.dims, part.md.strides
    phases = box[-1].phases if tensor.md.dims[-1] > 1 else 1
    return part.restrided(
        (*dims[:-2], dims[-1], phases), (*strides[:-2], strides[-1], tensor.md.strides[-1])
    )


def _bands_by_dim(build: Build) -> list[list[Band]]:
    """One band from each spatial dim is a box of outputs, and each box is a launch."""
    geometry, outputs = windows(build.problem), build["dst"].md.dims[2:]
    is_transposed = build.spec.kind == "deconvolution"
    if is_transposed and math.prod(min(w.kernel, w.stride) for w in geometry) > _MAX_LAUNCHES:
        message = f"kernel and strides give over {_MAX_LAUNCHES} phases; use smaller strides"
        raise Unsupported(message, field="strides")
    bands_of = bands.transposed if is_transposed else bands.forward
    return list(map(bands_of, geometry, outputs))
