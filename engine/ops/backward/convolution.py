"""The gradient of the weights. That of src is a deconvolution, or a convolution."""

import math
from collections.abc import Mapping

import numpy as np

from primd.engine.ir.backward import forward_of
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.layout.geometry import Window1d
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.lowering.weight_gradients import sum_over_pixels
from primd.engine.reference.estimate import Estimate, of_sum
from primd.engine.reference.taps import taps
from primd.schemas.ops.convolution import ConvolutionSpec


def _sliding(forward: Problem[ConvolutionSpec]) -> list[Window1d]:
    """A deconvolution's windows slide over its dst."""
    extents = forward["src" if forward.spec.kind == "convolution" else "dst"].dims[2:]
    return [w._replace(extent=n) for w, n in zip(windows(forward), extents, strict=True)]


def plan(build: Builder[ConvolutionSpec]) -> None:
    forward, src, diff = forward_of(build.problem), build["src"], build["diff_dst"]
    with build.unblocked_output("diff_weights") as output:
        dst = by_group(forward, output)
        if build.spec.kind == "deconvolution":
            src, diff, dst = diff, src, dst.permuted(0, 2, 1, *range(3, dst.md.rank))
        sum_over_pixels(build, src, diff, _sliding(forward), dst)


def reference(forward: Problem[ConvolutionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    along, groups, is_transposed = (
        _sliding(forward),
        forward.spec.groups,
        forward.spec.kind != "convolution",
    )

    def by_channel(image: Array) -> Array:
        """[G, C/G, pixels]."""
        pixels = len(image) * math.prod(image.shape[2:])
        return image.swapaxes(0, 1).reshape(groups, image.shape[1] // groups, pixels)

    def correlate(src: Array, diff: Array) -> Array:
        channels = (groups, diff.shape[1] // groups, src.shape[1] // groups)
        total = np.zeros((*channels, *(window.kernel for window in along)))
        for tap, outputs, inputs in taps(along, (src if is_transposed else diff).shape[2:]):
            of_src, of_diff = (outputs, inputs) if is_transposed else (inputs, outputs)
            total[(slice(None),) * 3 + tap] = by_channel(diff[of_diff]) @ by_channel(src[of_src]).mT
        return total.reshape(forward["weights"].dims)

    src, diff = x["src"], x["diff_dst"]
    return {"diff_weights": of_sum(correlate(src, diff), correlate(np.abs(src), np.abs(diff)))}
