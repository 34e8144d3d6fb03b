"""Convolution and deconvolution."""

import math
from collections.abc import Mapping

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary, weighted_arguments
from primd.engine.layout.dtypes import Array
from primd.engine.layout.geometry import benchdnn_window
from primd.engine.ops.convolution import depthwise, direct
from primd.engine.ops.convolution.shape_rules import grouped, infer, windows
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate, sum_of_products
from primd.engine.reference.taps import taps
from primd.schemas.ops.convolution import ConvolutionSpec


def reference(problem: Problem[ConvolutionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    dims, along, groups = problem["dst"].dims, windows(problem), problem.spec.groups
    transposed = problem.spec.kind == "deconvolution"
    if transposed:  # the same windows, with src and dst in each other's place
        along = [window._replace(extent=n) for window, n in zip(along, dims[2:], strict=True)]
    shape = (groups, dims[1] // groups, problem["src"].dims[1] // groups)

    def convolve(src: Array, weights: Array) -> Array:
        weights, total = weights.reshape(*shape, *(w.kernel for w in along)), np.zeros(dims)
        for tap, sparse, dense in taps(along, (src if transposed else total).shape[2:]):
            written, read = (dense, sparse) if transposed else (sparse, dense)
            part = src[read]
            columns = part.reshape(dims[0], groups, shape[2], math.prod(part.shape[2:]))
            total[written] += (weights[(slice(None),) * 3 + tap] @ columns).reshape(
                total[written].shape
            )
        return total

    bias = x["bias"].reshape(-1, *[1] * len(along)) if "bias" in x else None
    return {"dst": sum_of_products(problem, convolve, x["src"], x["weights"], bias)}


def summarize(problem: Problem[ConvolutionSpec]) -> Summary:
    src, dst, groups = problem["src"].dims, problem["dst"].dims, problem.spec.groups
    head = f"{f'g{groups}' * (groups > 1)}mb{src[0]}_ic{src[1]}oc{dst[1]}"
    return Summary(
        f"{head}_{benchdnn_window(windows(problem), dst[2:])}",
        weighted_arguments(problem),
        f"alg:{problem.spec.kind}_direct",
        shown=grouped(problem),
    )


def _intensity(problem: Problem[ConvolutionSpec]) -> float:
    each = 2 * problem["weights"].count / max(problem["dst"].dims[1], 1)
    spread = math.prod(window.stride for window in windows(problem))
    return each / spread if problem.spec.kind == "deconvolution" else each


KIND = Kind(infer, {"jit_dw": depthwise.plan, "jit": direct.plan}, reference, summarize, _intensity)
