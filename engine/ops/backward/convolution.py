"""The gradient of the weights. That of src is a deconvolution, or a convolution."""

import math
from collections.abc import Mapping

import numpy as np

from primd.engine.ir.backward import forward_of
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.shape_rules import by_group, sliding_windows
from primd.engine.ops.lowering.weight_gradients import sum_over_pixels
from primd.engine.reference.estimate import Estimate, of_sum
from primd.engine.reference.taps import taps
from primd.schemas.ops.convolution import ConvolutionSpec


def plan(build: Builder[ConvolutionSpec]) -> None:
    forward, src, diff = forward_of(build.problem), build["src"], build["diff_dst"]
    with build.unblocked_output("diff_weights") as output:
        dst = by_group(forward, output)
        if build.spec.kind == "deconvolution":
            src, diff, dst = diff, src, dst.permuted(0, 2, 1, *range(3, dst.md.rank))
        sum_over_pixels(build, src, diff, sliding_windows(forward), dst)


def reference(forward: Problem[ConvolutionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    along, groups = sliding_windows(forward), forward.spec.groups
    is_transposed = forward.spec.kind == "deconvolution"

    def by_channel(image: Array) -> Array:
        """[G, C/G, pixels]."""
        pixels = len(image) * math.prod(image.shape[2:])
        return image.swapaxes(0, 1).reshape(groups, image.shape[1] // groups, pixels)

    def correlate(src: Array, diff: Array) -> Array:
        channels = (groups, diff.shape[1] // groups, src.shape[1] // groups)
        total = np.zeros((*channels, *(window.kernel for window in along)))
        for tap, outputs, inputs in taps(along, (src if is_transposed else diff).shape[2:]):
            in_src, in_diff = (outputs, inputs) if is_transposed else (inputs, outputs)
            total[(slice(None),) * 3 + tap] = by_channel(diff[in_diff]) @ by_channel(src[in_src]).mT
        return total.reshape(forward["weights"].dims)

    src, diff = x["src"], x["diff_dst"]
    return {"diff_weights": of_sum(correlate(src, diff), correlate(np.abs(src), np.abs(diff)))}
