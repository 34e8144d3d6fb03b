import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.rows import MAX_ROW, Softmax, over_rows
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.dtypes import Array, DType
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined, Kind
from primd.engine.ops.lowering.reductions import fold_into_scratch
from primd.engine.ops.lowering.vector_axis import lies_along, written_along
from primd.engine.reference.estimate import Estimate, precision
from primd.schemas.ops.softmax import SoftmaxSpec


def infer(spec: SoftmaxSpec, args: Signature) -> SoftmaxSpec:
    src = args.source("src", spec.src)
    axis = checked_axis(spec.axis, src.rank)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec.model_copy(update={"axis": -1 if axis == src.rank - 1 else axis})


def axis_of_rows(build: Builder[SoftmaxSpec]) -> int:
    """Declines unless a kernel can finish each row while it is in the cache."""
    spec, md = build.spec, build["src"].md
    axis = spec.axis % md.rank
    is_short = md.dims[axis] < 4 and md.count > 256
    if md.dims[axis] > MAX_ROW or is_short or not (md.is_blocked or lies_along(md, axis)):
        raise Declined(f"rows are not contiguous runs of 4 to {MAX_ROW}")
    if build.problem.floats == DType.f64:
        raise Declined("it computes in f64")
    return axis


def shifted_by_peak(build: Builder[SoftmaxSpec]) -> Expr:
    """src less the maximum of its row."""
    dims, src = build["src"].md.dims, build.chain.source("src").map_tensors(build.unblocked)
    peak = apply("select", RESULT, 0, apply("ne", RESULT, -math.inf))
    peak = peak if build.spec.inf_as_zero else RESULT
    axes = [build.spec.axis % len(dims)]
    return src - load(fold_into_scratch(build, src, dims, axes, Fold.peak, peak))


def plan_in_cache(build: Builder[SoftmaxSpec]) -> None:
    spec, axis = build.spec, axis_of_rows(build)
    src = build.chain.source("src").map_tensors(partial(build.unblocked, innermost=axis))
    recipe = partial(Softmax, logarithm=spec.alg == "logsoftmax", inf_as_zero=spec.inf_as_zero)
    with written_along(build, axis, build.chain.finish(RESULT)) as (dst, finish):
        build.add(over_rows(build.machine, recipe, src, axis, finish, {"dst": dst}))


def plan_passes(build: Builder[SoftmaxSpec]) -> None:
    spec, dims = build.spec, build["src"].md.dims
    shifted, axes = shifted_by_peak(build), [spec.axis % len(dims)]
    e = apply("exp", shifted)
    if spec.alg == "logsoftmax":  # as in the row kernel, the peaks are counted apart
        peaks = load(
            fold_into_scratch(build, apply("eq", shifted, 0), dims, axes, Fold.sum, RESULT - 1)
        )
        rest, norm = apply("select", e, scalar(0), shifted), apply("log1p", RESULT + peaks)
        total = load(fold_into_scratch(build, rest, dims, axes, Fold.sum, norm))
        y = shifted - total
    else:
        total = load(fold_into_scratch(build, e, dims, axes, Fold.sum, apply("reciprocal", RESULT)))
        y = e * total
    if spec.inf_as_zero:
        y = apply("select", y, scalar(0), apply("ne", apply("abs", total), math.inf))
    build.write(y)


def reference(problem: Problem[SoftmaxSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src, floats = problem.spec, Estimate.of_input(problem, "src", x), precision.get()
    peak = src.value.max(spec.axis, keepdims=True, initial=-np.inf)
    logarithm = src.value - peak - np.log(np.exp(src.value - peak).sum(spec.axis, keepdims=True))
    input_error = 2 * np.nan_to_num(src.error, posinf=0).max(spec.axis, keepdims=True, initial=0)
    if spec.alg == "logsoftmax":
        y, error = logarithm, floats.tolerance * (1 + np.abs(logarithm)) + input_error
    else:
        y = np.exp(logarithm)
        error = y * (floats.tolerance + np.expm1(input_error)) + floats.tiny
    masked = spec.inf_as_zero & (peak == -np.inf)
    return {"dst": Estimate(np.where(masked, 0, y), np.where(np.isfinite(y), error, 0))}


def summarize(problem: Problem[SoftmaxSpec]) -> Summary:
    spec, md = problem.spec, problem["src"]
    alg = "softmax_log" if spec.alg == "logsoftmax" else "softmax_accurate"
    extra = ""
    if spec.inf_as_zero and spec.alg == "softmax":
        alg += "_inf_as_zero"
    elif spec.inf_as_zero:  # oneDNN has no such logsoftmax
        extra = " inf_as_zero:1"
    return Summary(format_dims(md.dims), auxiliary=f"alg:{alg} axis:{spec.axis % md.rank}{extra}")


KIND = Kind(
    infer, {"jit": plan_in_cache, "jit_passes": plan_passes}, reference, summarize, lambda _: 5
)
