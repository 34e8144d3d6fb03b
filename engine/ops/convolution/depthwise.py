"""One filter for each channel, on the window kernel."""

import math

from primd.engine.cpu.injectors.precision import F32_EXACT
from primd.engine.cpu.kernels.taps import WindowAlg
from primd.engine.layout.buffers import Tensor
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.epilogue import factors_of, finish_of
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.sliding import over_windows
from primd.schemas.ops.convolution import ConvolutionSpec


def plan(build: Builder[ConvolutionSpec]) -> None:
    groups, along, factors = build.spec.groups, windows(build.problem), factors_of(build)
    kernel = tuple(window.kernel for window in along)
    is_transposed = build.spec.kind == "deconvolution"
    if is_transposed and any(window.stride > 1 for window in along):
        raise Declined("it is transposed, with strides")
    if groups == 1 or not groups == build["src"].md.dims[1] == build["dst"].md.dims[1]:
        raise Declined("it is not one group for each channel")
    largest_sum = math.prod(kernel) * factors.largest_product
    if factors.is_integer and largest_sum > F32_EXACT:
        raise Declined("f32 would not hold these 8-bit sums exactly")
    factors.check_zero_points()

    def along_channels(tensor: Tensor) -> Tensor:
        """[G, 1, 1, k...] as [1, G, k...]."""
        tensor = by_group(build.problem, build.unblocked(tensor))
        dims, strides = tensor.md.dims, tensor.md.strides
        return tensor.restrided((1, dims[0], *dims[3:]), (0, strides[0], *strides[3:]))

    weights = factors.weights.map_tensors(along_channels)
    if is_transposed:  # a convolution with the taps in reverse
        along = [
            w._replace(before=w.reach - 1 - w.before, after=w.reach - 1 - w.after) for w in along
        ]
    finish = finish_of(build, factors)
    over_windows(build, WindowAlg.weighted, along, factors.src, weights, finish, is_transposed)
