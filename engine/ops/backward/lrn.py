"""With b the base of the power, and c the factor on the sums over a window:

diff_src = diff_dst * b**-beta - 2 * c * beta * src * sum(diff_dst * src * b**(-beta - 1))
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.row_gradients import LrnGradient, over_row_gradients
from primd.engine.ir.expression import RESULT, Expr, apply, apply_eltwise, load
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.vector_axis import lies_along
from primd.engine.ops.lrn import factor_of, sum_over_windows, window_sums
from primd.engine.reference.estimate import TINY, TOLERANCE, Estimate
from primd.schemas.ops.lrn import LrnSpec

_MAX_REACH, _MAX_CHANNELS = 5, 1024


def _inverse_power(base: Expr, beta: float) -> Expr:
    if beta != 0.75:  # which nearly every network has
        return apply_eltwise(base, "pow", 1, -beta)
    root = apply("sqrt", base)
    return apply("reciprocal", root * apply("sqrt", root))


def in_cache(build: Builder[LrnSpec]) -> None:
    spec, md, reach = build.spec, build["src"].md, build.spec.local_size // 2
    is_usual = (spec.alg, spec.beta) == ("across_channels", 0.75) and reach <= _MAX_REACH
    if not is_usual or md.dims[1] > _MAX_CHANNELS or not (md.is_blocked or lies_along(md, 1)):
        raise Declined("it is not a short window across contiguous channels, with a beta of 0.75")
    sources = [load(build.unblocked(build[name], 1)) for name in ("src", "diff_dst")]
    recipe = partial(LrnGradient, reach=reach)
    scalars = {"factor": factor_of(build.problem), "k": spec.k}
    with build.unblocked_output("diff_src") as dst:
        scratch = 3 * (md.dims[1] + reach)
        build.add(
            over_row_gradients(build.machine, recipe, sources, 1, {"dst": dst}, scalars, scratch)
        )


def in_passes(build: Builder[LrnSpec]) -> None:
    spec, factor = build.spec, factor_of(build.problem)
    src, diff = (load(build.unblocked(build[name])) for name in ("src", "diff_dst"))
    md = src.tensors[0].md
    bases = build.temporary(build.dense(md.dims, Tag(md.order)))
    sum_over_windows(build, apply("square", src), bases, apply("linear", RESULT, factor, spec.k))
    direct = diff * _inverse_power(load(bases), spec.beta)
    finish = direct + src * RESULT * (-2 * factor * spec.beta)
    with build.unblocked_output("diff_src") as dst:
        sum_over_windows(build, src * direct / load(bases), dst, finish)


def reference(forward: Problem[LrnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src, beta = forward.spec, x["src"], float(np.float32(forward.spec.beta))
    base = float(np.float32(spec.k)) + window_sums(spec, src * src)
    direct = x["diff_dst"] * base**-beta
    terms = direct * src / base
    diff_src = direct - 2 * beta * src * window_sums(spec, terms)
    magnitude = np.abs(direct) + np.abs(2 * beta * src * window_sums(spec, np.abs(terms)))
    error = np.where(np.isfinite(diff_src), 2 * TOLERANCE * magnitude + TINY, 0)
    return {"diff_src": Estimate(diff_src, error)}
