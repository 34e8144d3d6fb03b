from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.row_gradients import SoftmaxGradient, over_row_gradients
from primd.engine.ir.expression import apply, load
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.statistics import moments, unstacked
from primd.engine.ops.softmax import axis_of_rows, shifted_by_peak
from primd.engine.reference.estimate import Estimate, precision
from primd.schemas.ops.softmax import SoftmaxSpec


def in_cache(build: Builder[SoftmaxSpec]) -> None:
    spec, axis = build.spec, axis_of_rows(build)
    sources = [load(build.unblocked(build[name], axis)) for name in ("src", "diff_dst")]
    is_logarithm = spec.alg == "logsoftmax"
    recipe = partial(SoftmaxGradient, logarithm=is_logarithm, inf_as_zero=spec.inf_as_zero)
    with build.unblocked_output("diff_src") as dst:
        build.add(over_row_gradients(build.machine, recipe, sources, axis, {"dst": dst}))


def in_passes(build: Builder[SoftmaxSpec]) -> None:
    dims, diff = build["src"].md.dims, load(build.unblocked(build["diff_dst"]))
    e, axis = apply("exp", shifted_by_peak(build)), build.spec.axis % len(dims)
    total, _, diffs, weighted = unstacked(moments(build, e, dims, [axis], diff))  # as means
    if build.spec.alg == "logsoftmax":
        diff_src = diff - e * diffs / total
    else:
        diff_src = e / (total * dims[axis]) * (diff - weighted / total)
    diff_src = apply("select", diff_src, 0, total) if build.spec.inf_as_zero else diff_src
    build.stream(build["diff_src"], diff_src)


def reference(forward: Problem[SoftmaxSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src, diff, floats = forward.spec, x["src"], x["diff_dst"], precision.get()

    def total(terms: Array) -> Array:
        return np.asarray(terms.sum(spec.axis, keepdims=True))

    peak = src.max(spec.axis, keepdims=True)
    y = np.exp(src - peak) / total(np.exp(src - peak))
    if spec.alg == "logsoftmax":
        diff_src, magnitude = diff - y * total(diff), np.abs(diff) + y * total(np.abs(diff))
    else:
        diff_src = y * (diff - total(y * diff))
        magnitude = y * (np.abs(diff) + total(y * np.abs(diff)))
    diff_src = np.where(spec.inf_as_zero & (peak == -np.inf), 0, diff_src)
    error = 2 * floats.tolerance * magnitude + floats.tiny * (1 + total(np.abs(diff)))
    return {"diff_src": Estimate(diff_src, np.where(np.isfinite(error), error, 0))}
