import math
from collections.abc import Mapping

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.ir.expression import RESULT, Expr, apply, apply_eltwise, load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_image, format_number
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import TINY, TOLERANCE, Estimate
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.lrn import LrnSpec


def infer(spec: LrnSpec, args: Signature) -> LrnSpec:
    src = args.source("src", spec.src)
    if src.rank < 2:
        message = f"lrn takes src as [N, C, ...], found {list(src.dims)}; add a batch of 1"
        raise InvalidArgument(message, field="src.dims")
    if spec.local_size % 2 == 0:
        message = f"local_size is {spec.local_size}, which has no middle; use an odd one"
        raise InvalidArgument(message, field="local_size")
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec


def _window(problem: Problem[LrnSpec]) -> tuple[list[int], float]:
    """How far the window reaches each way along every dim, and the factor on its sum."""
    spec, dims = problem.spec, problem["src"].dims
    axes = [1] if spec.alg == "across_channels" else range(2, len(dims))
    reach = [
        min(spec.local_size // 2, max(n - 1, 0)) * (axis in axes) for axis, n in enumerate(dims)
    ]
    return reach, float(np.float32(spec.alpha)) / spec.local_size ** len(axes)


def sum_over_windows(build: Builder[LrnSpec], terms: Expr, dst: Tensor, finish: Expr) -> None:
    """dst = `finish` of each window's sum, by a reduction over views of a zero-padded copy."""
    dims, (reach, _) = dst.md.dims, _window(build.problem)
    rank, tag = len(dims), Tag(terms.tensors[0].md.order)
    padded = Memory.dense(tuple(n + 2 * r for n, r in zip(dims, reach, strict=True)), tag=tag)
    copy = build.packed(terms, padded.view(dims, tuple(reach)))
    windows = (*dims, *(2 * r + 1 for r in reach))
    sliding = load(copy.restrided(windows, padded.strides * 2, -copy.md.start))
    finish = finish.map_tensors(lambda t: build.unblocked(t).expanded(rank, rank))
    axes, sums = range(rank, 2 * rank), dst.expanded(rank, rank)
    build.add(*reduce(build.machine, sliding, windows, axes, Fold.sum, sums, finish))


def factor_of(problem: Problem[LrnSpec]) -> float:
    return _window(problem)[1]


def plan(build: Builder[LrnSpec]) -> None:
    spec, src = build.spec, build.chain.source("src").map_tensors(build.unblocked)
    base = apply("linear", RESULT, factor_of(build.problem), spec.k)
    finish = build.chain.finish(apply_eltwise(base, "pow", 1, -spec.beta) * src)
    with build.unblocked_output() as dst:
        sum_over_windows(build, apply("square", src), dst, finish)


def window_sums(spec: LrnSpec, total: Array) -> Array:
    """For the reference: the sum of each window, times alpha over the size of a window."""
    axes = [1] if spec.alg == "across_channels" else list(range(2, total.ndim))
    for axis in axes:
        terms = np.moveaxis(total, axis, 0)
        sums = terms.copy()
        for distance in range(1, min(spec.local_size // 2 + 1, len(terms))):
            checkpoint()
            sums[distance:] += terms[:-distance]
            sums[:-distance] += terms[distance:]
        total = np.moveaxis(sums, 0, axis)
    return np.asarray(total * float(np.float32(spec.alpha)) / spec.local_size ** len(axes))


def reference(problem: Problem[LrnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src = problem.spec, x["src"]
    base = float(np.float32(spec.k)) + window_sums(spec, src * src)
    y = src * base ** -float(np.float32(spec.beta))
    return {"dst": Estimate(y, np.where(np.isfinite(y), TOLERANCE * np.abs(y) + TINY, 0))}


def summarize(problem: Problem[LrnSpec]) -> Summary:
    spec = problem.spec
    shape = f"{format_image(problem['src'].dims)}ls{spec.local_size}beta{format_number(spec.beta)}"
    return Summary(
        shape,
        auxiliary=f"alg:lrn_{spec.alg} alpha:{format_number(spec.alpha)} k:{format_number(spec.k)}",
    )


KIND = Kind(
    infer,
    {"jit": plan},
    reference,
    summarize,
    lambda p: math.prod(2 * r + 1 for r in _window(p)[0]),
)
