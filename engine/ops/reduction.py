import math
from collections.abc import Callable, Mapping

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.ir.expression import (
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
from primd.engine.layout.dtypes import Array, Dims
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering.statistics import fold_into_dst, fold_into_scratch
from primd.engine.reference.estimate import (
    TINY,
    TOLERANCE,
    ULP,
    Estimate,
    Integers,
    is_integer,
    of_sum,
    overflowed,
)
from primd.schemas.base import F32_MAX
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.reduction import ReductionSpec

_EXACT: dict[str, Callable[..., Array]] = {"sum": np.sum, "min": np.min, "max": np.max}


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
    args.result(
        "dst", spec.dst, tuple(1 if a in axes else n for a, n in enumerate(src.dims)), src.dtype
    )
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
    src, result = build.chain.source("src").map_tensors(build.unblocked), RESULT / count
    if spec.alg != "mean":
        src, result = _norm(build, apply("abs", src))
    finish = build.chain.finish(result).map_tensors(build.unblocked)
    with build.unblocked_output() as dst:
        build.add(
            *reduce(
                build.machine, src, build["src"].md.dims, _axes(build.problem), fold, dst, finish
            )
        )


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
    if spec.alg in _EXACT and is_integer(problem, "src"):
        exact = _EXACT[spec.alg](x["src"].astype(np.int64), axes, keepdims=True)
        return {"dst": Integers.exact(exact.astype(np.float64))}
    src, input_error = Estimate.of_input(problem, "src", x)
    if spec.alg in ("max", "min"):
        extreme = (np.max if spec.alg == "max" else np.min)(src, axes, keepdims=True)
        return {
            "dst": Estimate(extreme, np.nan_to_num(input_error, posinf=0).max(axes, keepdims=True))
        }
    if spec.alg == "mul":
        y, sizes = (
            overflowed(src.prod(axes, keepdims=True)),
            np.nan_to_num(np.log2(np.abs(src)), neginf=0),
        )
        # The binary exponents that partial products can reach, in some order of multiplying.
        highest, lowest = (np.maximum(s, 0).sum(axes, keepdims=True) for s in (sizes, -sizes))
        underflow = np.where(lowest > 126, TINY * np.exp2(highest), 0)
        error = np.where(highest > 126, np.inf, 4 * ULP * count * np.abs(y) + underflow)
        return {"dst": Estimate(y, error)}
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


def summarize(problem: Problem[ReductionSpec]) -> Summary:
    spec = problem.spec
    p, eps = format_number(spec.p), format_number(spec.eps)
    return Summary(
        f"{format_dims(problem['src'].dims)}:{format_dims(problem['dst'].dims)}",
        auxiliary=f"alg:reduction_{spec.alg} p:{p} eps:{eps}",
        propagation="undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize, _count)
