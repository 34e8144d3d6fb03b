import math
from collections.abc import Mapping

import numpy as np

from engine.core.dtypes import Array, Dims
from engine.core.problem import Problem
from engine.core.signature import Signature, checked_axis
from engine.core.verbose import Summary, crossed, number
from engine.injectors.expression import RESULT, apply, function_of, scalar
from engine.kernels.folds import Fold
from engine.kernels.reduce import reduce
from engine.primitives.builder import Builder
from engine.primitives.kind import Kind
from engine.reference.estimate import TINY, TOLERANCE, ULP, Estimate, of_sum, overflowed, propagate
from schemas.errors import InvalidArgument
from schemas.ops.reduction import ReductionSpec


def infer(spec: ReductionSpec, args: Signature) -> ReductionSpec:
    src = args.source("src", spec.src)
    given = spec.dst and (spec.dst.view or spec.dst).dims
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
        build.write(scalar(fold.identity))
        return
    src, result = build.chain.source("src").over(build.unblocked), RESULT
    if spec.alg == "mean":
        result /= count
    elif spec.alg.startswith("norm"):
        src = (
            apply("square", src)
            if spec.p == 2
            else function_of(apply("abs", src), "pow", 1, spec.p)
        )
        result = apply("max" if spec.alg.endswith("max") else "add", result, spec.eps)
        if "power_p" not in spec.alg:
            result = (
                apply("sqrt", result) if spec.p == 2 else function_of(result, "pow", 1, 1 / spec.p)
            )
    finish = build.chain.finish(result).over(build.unblocked)
    with build.unblocked_output() as dst:
        build.add(
            *reduce(
                build.machine, src, build["src"].md.dims, _axes(build.problem), fold, dst, finish
            )
        )


def reference(problem: Problem[ReductionSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, axes, count = problem.spec, _axes(problem), _count(problem)
    src, blur = Estimate.of_input(problem, "src", x)
    if spec.alg in ("max", "min"):
        extreme = (np.max if spec.alg == "max" else np.min)(src, axes, keepdims=True)
        return {"dst": Estimate(extreme, np.nan_to_num(blur, posinf=0).max(axes, keepdims=True))}
    if spec.alg == "mul":
        y, sizes = (
            overflowed(src.prod(axes, keepdims=True)),
            np.nan_to_num(np.log2(np.abs(src)), neginf=0),
        )
        # In some order of multiplying, a partial product would leave the range of f32.
        risky = (
            np.maximum(*(np.maximum(s, 0).sum(axes, keepdims=True) for s in (sizes, -sizes))) > 126
        )
        return {"dst": Estimate(y, np.where(risky, np.inf, 4 * ULP * count * np.abs(y)))}
    p, eps = float(np.float32(spec.p)), float(np.float32(spec.eps))
    terms = np.abs(src) ** p if spec.alg.startswith("norm") else src
    total = of_sum(terms.sum(axes, keepdims=True), np.abs(terms).sum(axes, keepdims=True))
    if spec.alg in ("sum", "mean"):
        return {"dst": Estimate(*(part / (count if spec.alg == "mean" else 1) for part in total))}

    def norm(value: Array) -> Array:
        floored = np.maximum(value, eps) if spec.alg.endswith("max") else value + eps
        return np.asarray(floored if "power_p" in spec.alg else floored ** (1 / p))

    return {"dst": propagate(norm, lambda y: TOLERANCE * y + TINY, total)}


def summarize(problem: Problem[ReductionSpec]) -> Summary:
    spec = problem.spec
    return Summary(
        f"{crossed(problem['src'].dims)}:{crossed(problem['dst'].dims)}",
        auxiliary=f"alg:reduction_{spec.alg} p:{number(spec.p)} eps:{number(spec.eps)}",
        propagation="undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize, _count)
