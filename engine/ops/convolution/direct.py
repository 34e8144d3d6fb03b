"""Direct convolution on the gemm kernel: a row of A is a pixel, and each tap is a segment.

There is no im2col buffer. Channels-last src without padding is read in place, which covers 1x1
kernels. Anything else is copied once into that layout, inside a border of zeros; where the border
would be large, the output is cut into bands that never reach it instead.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.blocking import multiply
from primd.engine.cpu.kernels.summation import Summation
from primd.engine.cpu.microkernels.products import A_STEP_BYTES
from primd.engine.ir.expression import integer
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, ceil_div
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution import bands
from primd.engine.ops.convolution.bands import Band, reached
from primd.engine.ops.convolution.epilogue import factors_of, finish_of
from primd.engine.ops.convolution.pixels import by_pixel, source_pixels, strided_slice
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.lowering.factors import Factors
from primd.schemas.errors import Unsupported
from primd.schemas.ops.convolution import ConvolutionSpec

_FEW_LAUNCHES, _MAX_LAUNCHES = 128, 4096
_PLANNING_BYTES_PER_TAP = 96  # a segment, and the arrays that it is made from


def plan(build: Builder[ConvolutionSpec]) -> None:
    factors, src, groups = factors_of(build), build["src"].md, build.spec.groups
    finish, outputs = finish_of(build, factors), build["dst"].md.dims[2:]
    bands_by_dim = _bands_by_dim(build) if src.count else [[]]
    covered = math.prod(sum(band.outputs for band in along) for along in bands_by_dim)
    with build.unblocked_output() as dst:
        if covered < math.prod(outputs):
            build.stream(dst, finish.with_result(integer(0)))  # for the outputs that no tap reaches
        if not all(bands_by_dim):
            return
        factors.check_zero_points()
        pixels, bands_by_dim = source_pixels(build, factors, bands_by_dim)
        rank = len(outputs)
        channels_last = (0, 1, *range(3, 3 + rank), 2)  # [G, OC/G, taps..., IC/G]
        b, panel_steps = factors.pack_weights(
            lambda weights: by_group(build.problem, weights).permuted(*channels_last), n_axis=1
        )
        for box in itertools.product(*bands_by_dim):
            in_box = partial(_outputs_in, box, groups)
            expr = finish.map_tensors(in_box)
            a = strided_slice(pixels, [(band.origin, band.stride, band.outputs) for band in box])
            first_channel = a.slice(rank + 2, 0, 1)
            tensors = {"a": first_channel, "b": b.expanded(1, rank + 1), "dst": in_box(dst)}
            space = Space.of(tensors["dst"].md.dims, tensors | expr.named_tensors())
            summation = _summation(build, factors, pixels, box, panel_steps)
            build.add(multiply(build.machine, space, expr, factors.microkernel, summation))


def _outputs_in(box: Sequence[Band], groups: int, tensor: Tensor) -> Tensor:
    """The part of dst, or of a post-op's operand, that one launch covers."""
    ranges = [(band.first, band.step, band.outputs) for band in box]
    return strided_slice(by_pixel(tensor, groups), ranges)


def _bands_by_dim(build: Builder[ConvolutionSpec]) -> list[list[Band]]:
    """One band from each spatial dim is a box of outputs, and each box is a launch."""
    src, dst = build["src"].md, build["dst"].md
    geometry, extents = windows(build.problem), src.dims[2:]
    is_transposed = build.spec.kind == "deconvolution"
    if is_transposed and math.prod(min(w.kernel, w.stride) for w in geometry) > _MAX_LAUNCHES:
        message = f"kernel and strides give over {_MAX_LAUNCHES} phases; use smaller strides"
        raise Unsupported(message, field="strides")
    bands_of = bands.transposed if is_transposed else bands.forward
    with_padding = [bands_of(window, n) for window, n in zip(geometry, dst.dims[2:], strict=True)]
    if not all(with_padding) or max(window.kernel for window in geometry) > _FEW_LAUNCHES:
        return with_padding
    padded_extents = map(len, map(reached, with_padding, extents))
    if math.prod((*src.dims[:2], *padded_extents)) <= src.count + dst.count:
        return with_padding
    without_padding = [
        [piece for band in along for piece in bands.within(band, extent)]
        for along, extent in zip(with_padding, extents, strict=True)
    ]
    if math.prod(map(len, without_padding)) > _FEW_LAUNCHES:
        return with_padding
    build.notes.append("the padding is wide, so taps that fall in it are skipped")
    return without_padding


def _summation(
    build: Builder[ConvolutionSpec],
    factors: Factors,
    pixels: Tensor,
    box: Sequence[Band],
    panel_steps: int,
) -> Summation:
    """K for one launch: a run of channels for each tap of its bands."""
    md = pixels.md
    run_steps = ceil_div(md.dims[-1], factors.product.k_per_step)
    kernel = [window.kernel for window in windows(build.problem)]
    a_starts: Array = np.zeros(1, np.int64)
    b_starts: Array = np.zeros(1, np.int64)
    merging = True
    for dim, band in reversed(list(enumerate(box))):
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
