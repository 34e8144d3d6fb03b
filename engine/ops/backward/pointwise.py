"""The gradients of eltwise and prelu."""

from collections.abc import Mapping

import numpy as np

from primd.engine.ir.expression import Expr, apply, apply_eltwise, load, scalar
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.reductions import fold_into
from primd.engine.reference import formulas, slopes
from primd.engine.reference.estimate import Estimate, of_sum
from primd.schemas.ops.eltwise import EltwiseSpec
from primd.schemas.ops.prelu import PreluSpec


def slope(x: Expr, alg: str, alpha: float = 0.0, beta: float = 0.0) -> Expr:
    if alg != "pow":
        return apply(f"{alg}_slope", x, alpha, beta)
    if not alpha * beta:
        return scalar(0)
    if (2 * beta).is_integer():  # so that f32 holds the new exponent
        return apply_eltwise(x, "pow", alpha, beta - 1) * beta
    return apply("power", x, scalar(beta) - 1) * alpha * beta


def plan_eltwise(build: Builder[EltwiseSpec]) -> None:
    spec = build.spec
    if spec.use_dst:
        factor = apply(f"{spec.alg}_slope_from_dst", load(build["dst"]), *spec.parameters)
    else:
        factor = slope(load(build["src"]), spec.alg, *spec.parameters)
    build.stream(build["diff_src"], apply("gated", load(build["diff_dst"]), factor))


def eltwise_reference(forward: Problem[EltwiseSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec = forward.spec
    given = x["dst" if spec.use_dst else "src"]
    diff = slopes.chained(x["diff_dst"], given, spec.alg, *spec.parameters, is_dst=spec.use_dst)
    return {"diff_src": diff}


def plan_prelu(build: Builder[PreluSpec]) -> None:
    src, weights, diff = (load(build[name]) for name in ("src", "weights", "diff_dst"))
    if "diff_src" in build.tensors:
        build.stream(build["diff_src"], apply("select", diff, diff * weights, apply("gt", src, 0)))
    if "diff_weights" in build.tensors:
        dims, terms = build["src"].md.dims, apply("gated", diff, apply("min", src, 0))
        axes = [axis for axis, n in enumerate(build["weights"].md.dims) if n != dims[axis]]
        with build.unblocked_output("diff_weights") as dst:
            fold_into(build, dst, terms.map_tensors(build.unblocked), dims, axes)


def prelu_reference(forward: Problem[PreluSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    src, weights, diff = x["src"], x["weights"], x["diff_dst"]
    axes = tuple(axis for axis, n in enumerate(weights.shape) if n != src.shape[axis])
    terms = np.where(src >= 0, 0, diff * src)
    by_src = formulas.binary("mul", *map(Estimate.exact, (diff, np.where(src > 0, 1, weights))))
    total, magnitude = (part.sum(axes, keepdims=True) for part in (terms, np.abs(terms)))
    return {"diff_src": by_src, "diff_weights": of_sum(total, magnitude)}
