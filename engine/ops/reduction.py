import math
from collections.abc import Mapping

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.injectors.precision import F32_EXACT, integer_bound
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.ir.expression import (
    INTEGER_RESULT,
    RESULT,
    Expr,
    apply,
    apply_eltwise,
    integer,
    load,
    scalar,
)
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims, format_number
from primd.engine.layout.axes import only_along, reduced
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering.lookups import positions
from primd.engine.ops.lowering.reductions import fold_into_dst, fold_into_scratch
from primd.engine.reference.estimate import (
    TINY,
    TOLERANCE,
    Estimate,
    Integers,
    is_integer,
    of_products,
    of_sum,
    overflowed,
)
from primd.schemas.base import F32_MAX
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.reduction import ReductionSpec


def infer(spec: ReductionSpec, args: Signature) -> ReductionSpec:
    src = args.source("src", spec.src)
    given = spec.dst and spec.dst.seen_dims
    if spec.axes is not None:
        axes = {checked_axis(axis, src.rank, "axes") for axis in spec.axes}
        if len(axes) < len(spec.axes):
            raise InvalidArgument(
                f"axes {list(spec.axes)} repeat one; name each once", field="axes"
            )
    elif given:
        axes = {axis for axis, n in enumerate(given[: src.rank]) if n == 1}
    else:
        raise InvalidArgument(
            "a reduction needs axes, or dst's dims; give one of them", field="axes"
        )
    if spec.alg not in ("sum", "mul") and any(src.dims[axis] == 0 for axis in axes):
        message = f"{spec.alg} over an empty axis has no value; only sum and mul do"
        raise InvalidArgument(message, field="src.dims")
    is_norm = spec.alg.startswith("norm")
    if is_norm and spec.p < 1:
        raise InvalidArgument(f"p is {spec.p}, which gives no norm; use 1 or more", field="p")
    dims = reduced(src.dims, axes)
    args.result("dst", spec.dst, dims, DType.s32 if spec.alg.startswith("arg") else src.dtype)
    return spec.model_copy(update={"axes": None} | ({} if is_norm else {"p": 2.0, "eps": 0.0}))


def _axes(problem: Problem[ReductionSpec]) -> Dims:
    pairs = zip(problem["src"].dims, problem["dst"].dims, strict=True)
    return tuple(axis for axis, (before, after) in enumerate(pairs) if before != after)


def _count(problem: Problem[ReductionSpec]) -> int:
    return math.prod(problem["src"].dims[axis] for axis in _axes(problem))


def plan(build: Builder[ReductionSpec]) -> None:
    spec, count = build.spec, _count(build.problem)
    fold = Fold(spec.alg) if spec.alg in ("max", "min", "mul") else Fold.sum
    if count == 0:
        build.write(integer(int(fold.identity)))
        return
    if spec.alg == fold:
        fold_into_dst(build, fold, _axes(build.problem))
        return
    src = build.chain.source("src").map_tensors(build.unblocked)
    total = build.problem.floats
    if spec.alg == "mean":
        result = RESULT / (integer(count) if build.problem.is_wide else count)
    elif spec.alg.startswith("arg"):
        fold, src, result = Fold.min, _places_of_extremes(build, src), INTEGER_RESULT
        total = DType.s32 if count < 2**31 else DType.s64
    else:
        src, result = _norm(build, apply("abs", src))
    src, finish = build.chain.at_precision(src), build.chain.finish(result)
    dims, axes = build["src"].md.dims, _axes(build.problem)
    with build.unblocked_output() as dst:
        finish = finish.map_tensors(build.unblocked)
        build.add(*reduce(build.machine, src, dims, axes, fold, dst, finish, total))


def _places_of_extremes(build: Builder[ReductionSpec], x: Expr) -> Expr:
    """An element's index if it is the extreme or a NaN, and otherwise one past the last."""
    dims, axes, bound = build["src"].md.dims, _axes(build.problem), integer_bound(x)
    dtype = build.problem.floats if bound is None or bound <= F32_EXACT else DType.s64
    peak = build.temporary(Memory.dense(build["dst"].md.dims, dtype))
    fold, exact = Fold(build.spec.alg.removeprefix("arg")), build.chain.at_precision
    result = exact(INTEGER_RESULT if dtype.is_integer else RESULT)
    build.add(*reduce(build.machine, exact(x), dims, axes, fold, peak, result, dtype))
    is_extreme = apply("max", apply("eq", x, load(peak)), apply("ne", x, x))
    index = positions(build, only_along(dims, axes))
    return apply("select", index, integer(_count(build.problem)), is_extreme)


def _norm(build: Builder[ReductionSpec], x: Expr) -> tuple[Expr, Expr]:
    """The terms to sum, and the expression that makes the norm of their sum."""
    spec = build.spec
    with_eps = "max" if spec.alg.endswith("max") else "add"
    if "power_p" in spec.alg or spec.p == 1:
        return apply_eltwise(x, "pow", 1, spec.p), apply(with_eps, RESULT, spec.eps)
    # Terms are divided by the largest, or their powers would overflow long before the norm does.
    least = spec.eps ** (1 / spec.p)
    bounded = apply("clip", RESULT, max(least, 2.0**-126), F32_MAX)
    unit = load(
        fold_into_scratch(build, x, build["src"].md.dims, _axes(build.problem), Fold.peak, bounded)
    )
    total = apply(with_eps, RESULT, apply_eltwise(scalar(least) / unit, "pow", 1, spec.p))
    root = apply("sqrt", total) if spec.p == 2 else apply_eltwise(total, "pow", 1, 1 / spec.p)
    return apply_eltwise(x / unit, "pow", 1, spec.p), root * unit


def reference(problem: Problem[ReductionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, axes, count = problem.spec, _axes(problem), _count(problem)

    def fold(function: np.ufunc, terms: Array) -> Array:
        return np.asarray(function.reduce(terms, axes, keepdims=True))

    if spec.alg.startswith("arg"):
        return {"dst": _first_extremes(problem, Estimate.of_operand(problem, "src", x))}
    if is_integer(problem, "src"):
        if spec.alg in ("max", "min"):
            extreme = np.maximum if spec.alg == "max" else np.minimum
            return {"dst": Integers.saturated(fold(extreme, x["src"]))}
        if spec.alg == "sum" or (spec.alg == "mul" and problem.is_wide):
            function = np.add if spec.alg == "sum" else np.multiply
            return {"dst": Integers.of_fold(function, x["src"], fold)}
    src, input_error = Estimate.of_input(problem, "src", x)
    if spec.alg in ("max", "min"):
        error = fold(np.maximum, np.nan_to_num(input_error, posinf=0))
        return {"dst": Estimate(fold(np.maximum if spec.alg == "max" else np.minimum, src), error)}
    if spec.alg == "mul":
        return {"dst": of_products(src, fold)}
    if spec.alg in ("sum", "mean"):
        total = of_sum(src.sum(axes, keepdims=True), np.abs(src).sum(axes, keepdims=True))
        return {"dst": Estimate(*(part / (count if spec.alg == "mean" else 1) for part in total))}
    # By logarithms, since even float64 is too short for a high power.
    p, eps = float(np.float32(spec.p)), np.log(float(np.float32(spec.eps)))
    terms = p * np.log(np.abs(src))
    checkpoint()
    peak = np.nan_to_num(terms.max(axes, keepdims=True), posinf=0, neginf=0)
    logarithm = peak + np.log(np.exp(terms - peak).sum(axes, keepdims=True))
    with_eps = (
        np.maximum(logarithm, eps) if spec.alg.endswith("max") else np.logaddexp(logarithm, eps)
    )
    y = overflowed(np.exp(with_eps if "power_p" in spec.alg else with_eps / p))
    return {"dst": Estimate(y, np.where(np.isfinite(y), 2 * TOLERANCE * y + TINY, 0))}


def _first_extremes(problem: Problem[ReductionSpec], src: Estimate) -> Estimate:
    axes, shape = _axes(problem), (*problem["dst"].dims, _count(problem))
    last = range(-len(axes), 0)
    values, errors = (np.moveaxis(part, axes, last).reshape(shape) for part in src)
    first = Integers.saturated(
        (np.argmax if problem.spec.alg == "argmax" else np.argmin)(values, -1)
    )
    # Where dequantizing rounds, close values may change places.
    return Integers(first.value, np.where(errors.any(-1), np.inf, first.error))


def summarize(problem: Problem[ReductionSpec]) -> Summary:
    spec = problem.spec
    p, eps = format_number(spec.p), format_number(spec.eps)
    return Summary(
        f"{format_dims(problem['src'].dims)}:{format_dims(problem['dst'].dims)}",
        auxiliary=f"alg:reduction_{spec.alg} p:{p} eps:{eps}",
        propagation="undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize, _count)
