"""Means and variances, from moments that take one pass over memory."""

import math
from collections.abc import Collection
from typing import Any

from primd.engine.cpu.kernels.folds import PIVOT_SAMPLE, Fold
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.layout.axes import reduced
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims, ceil_div
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.reductions import fold_into, fold_into_scratch


def rough_mean(build: Builder[Any], x: Expr, dims: Dims, axes: Collection[int]) -> Tensor:
    """The mean of the first 1 / `PIVOT_SAMPLE` of the elements, or 0 if that is not finite."""
    sample, shrink_by = list(dims), PIVOT_SAMPLE
    for axis in sorted(axes, key=lambda a: -x.tensors[0].md.strides[a]):
        sample[axis] = ceil_div(dims[axis], shrink_by)
        shrink_by = max(shrink_by * sample[axis] // dims[axis], 1)

    def part(tensor: Tensor) -> Tensor:
        return tensor.restrided(tuple(map(min, tensor.md.dims, sample)), tensor.md.strides)

    mean = RESULT / math.prod(sample[axis] for axis in axes)
    return fold_into_scratch(
        build, x.map_tensors(part), tuple(sample), axes, Fold.sum, apply("finite_or_zero", mean)
    )


def moments(
    build: Builder[Any], x: Expr, dims: Dims, axes: Collection[int], y: Expr | None = None
) -> Tensor:
    """Along a new first axis, the means of `x` and `x * x`, and then any of `y` and `x * y`."""

    def stacked(term: Expr) -> Expr:
        return term.map_tensors(lambda tensor: tensor.expanded(0))

    fold = Fold.comoments if y else Fold.moments
    means = build.temporary(build.dense((fold.accumulators, *reduced(dims, axes))))
    terms = (stacked(x), stacked(y)) if y else stacked(x)
    mean = RESULT / math.prod(dims[axis] for axis in axes)
    fold_into(build, means, terms, (1, *dims), [axis + 1 for axis in axes], fold, mean)
    return means


def unstacked(means: Tensor) -> list[Expr]:
    """Takes apart what `moments` returns."""
    (count, *dims), (step, *strides) = means.md.dims, means.md.strides
    return [load(means.restrided(tuple(dims), tuple(strides), i * step)) for i in range(count)]


def inverse_deviation(variance: Expr, epsilon: float) -> Expr:
    return scalar(1) / apply("sqrt", variance + epsilon)


def variance_of(mean: Expr, mean_square: Expr) -> Expr:
    """From two moments about any pivot. Rounding could make it negative."""
    return apply("relu", mean_square - mean * mean)
