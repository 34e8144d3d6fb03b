"""Convolution and deconvolution."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary, format_windows, weighted_arguments
from primd.engine.layout.dtypes import Array, DType
from primd.engine.ops.convolution import depthwise, direct, in_f64, winograd
from primd.engine.ops.convolution.shape_rules import grouped, infer, sliding_windows, windows
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import TOLERANCE, Estimate, sum_of_products
from primd.engine.reference.taps import taps
from primd.schemas.ops.convolution import ConvolutionSpec


def reference(problem: Problem[ConvolutionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    dims, along, groups = problem["dst"].dims, sliding_windows(problem), problem.spec.groups
    transposed = problem.spec.kind == "deconvolution"
    shape = (groups, dims[1] // groups, problem["src"].dims[1] // groups)

    def convolve(src: Array, weights: Array) -> Array:
        weights, total = weights.reshape(*shape, *(w.kernel for w in along)), np.zeros(dims)
        for tap, outputs, inputs in taps(along, (src if transposed else total).shape[2:]):
            written, read = (inputs, outputs) if transposed else (outputs, inputs)
            part = src[read]
            columns = part.reshape(dims[0], groups, shape[2], math.prod(part.shape[2:]))
            at_tap = weights[(slice(None),) * 3 + tap]
            total[written] += (at_tap @ columns).reshape(total[written].shape)
        return total

    bias = x["bias"].reshape(-1, *[1] * len(along)) if "bias" in x else None
    dst = sum_of_products(problem, convolve, x["src"], x["weights"], bias)
    if problem.spec.alg == "direct" or problem.floats == DType.f64 or winograd.obstacle(problem):
        return {"dst": dst}
    return {"dst": _with_winograds_bound(dst)}


def _with_winograds_bound(dst: Estimate) -> Estimate:
    """Each element is within 1e-4 of its image's largest sum(|terms|).

    One that may share a tile with an infinity or a NaN may be anything.
    """
    largest = dst.error.max(axis=(1, 2, 3), keepdims=True, initial=0) / TOLERANCE
    is_spoiled = ~np.isfinite(dst.value)
    for axis in (2, 3):
        margins = [(3, 3) if dim == axis else (0, 0) for dim in range(4)]  # a tile is 4 wide
        neighbors = sliding_window_view(np.pad(is_spoiled, margins), 7, axis)
        is_spoiled = np.asarray(neighbors.any(axis=-1))
    return Estimate(dst.value, np.where(is_spoiled, np.inf, 1e-4 * largest))


def summarize(problem: Problem[ConvolutionSpec]) -> Summary:
    src, dst, groups = problem["src"].dims, problem["dst"].dims, problem.spec.groups
    prefix = f"g{groups}" if groups > 1 else ""
    head = f"{prefix}mb{src[0]}_ic{src[1]}oc{dst[1]}"
    return Summary(
        f"{head}_{format_windows(windows(problem), dst[2:])}",
        weighted_arguments(problem),
        f"alg:{problem.spec.kind}_{problem.spec.alg}",
        shown=grouped(problem),
    )


def _intensity(problem: Problem[ConvolutionSpec]) -> float:
    each = 2 * problem["weights"].count / max(problem["dst"].dims[1], 1)
    phases = math.prod(window.stride for window in windows(problem))  # which share out the taps
    return each / phases if problem.spec.kind == "deconvolution" else each


_IMPLEMENTATIONS = {
    "jit_f64": in_f64.plan,
    "jit_wino": winograd.plan,
    "jit_dw": depthwise.plan,
    "jit": direct.plan,
}
KIND = Kind(infer, _IMPLEMENTATIONS, reference, summarize, _intensity)
