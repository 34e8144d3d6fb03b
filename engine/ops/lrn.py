import math
from collections.abc import Mapping

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.ir.expression import RESULT, apply, apply_eltwise, load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_number
from primd.engine.layout.dtypes import Array
from primd.engine.layout.geometry import benchdnn_shape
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


def plan(build: Builder[LrnSpec]) -> None:
    """The squares go into a zero-padded buffer. A reduction sums over sliding views of that."""
    spec, dims = build.spec, build["src"].md.dims
    rank, (reach, factor) = len(dims), _window(build.problem)
    src = build.chain.source("src").map_tensors(build.unblocked)
    tag = Tag(src.tensors[0].md.order)
    padded = Memory.dense(tuple(n + 2 * r for n, r in zip(dims, reach, strict=True)), tag=tag)
    squares = build.packed(apply("square", src), padded.view(dims, tuple(reach)))
    windows = (*dims, *(2 * r + 1 for r in reach))
    sliding = squares.restrided(windows, padded.strides * 2, -squares.md.start)
    y = apply_eltwise(apply("linear", RESULT, factor, spec.k), "pow", 1, -spec.beta) * src
    finish = build.chain.finish(y).map_tensors(lambda t: build.unblocked(t).expanded(rank, rank))
    with build.unblocked_output() as dst:
        axes = range(rank, 2 * rank)
        sums = dst.expanded(rank, rank)
        build.add(*reduce(build.machine, load(sliding), windows, axes, Fold.sum, sums, finish))


def reference(problem: Problem[LrnSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src = problem.spec, x["src"]
    axes = [1] if spec.alg == "across_channels" else list(range(2, src.ndim))
    total = src * src
    for axis in axes:
        squares = np.moveaxis(total, axis, 0)
        sums = squares.copy()
        for distance in range(1, min(spec.local_size // 2 + 1, len(squares))):
            checkpoint()
            sums[distance:] += squares[:-distance]
            sums[:-distance] += squares[distance:]
        total = np.moveaxis(sums, 0, axis)
    factor = float(np.float32(spec.alpha)) / spec.local_size ** len(axes)
    y = src * (float(np.float32(spec.k)) + factor * total) ** -float(np.float32(spec.beta))
    return {"dst": Estimate(y, np.where(np.isfinite(y), TOLERANCE * np.abs(y) + TINY, 0))}


def summarize(problem: Problem[LrnSpec]) -> Summary:
    spec = problem.spec
    shape = (
        f"{benchdnn_shape(problem['src'].dims)}ls{spec.local_size}beta{format_number(spec.beta)}"
    )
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
