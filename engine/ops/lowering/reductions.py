"""The reduce kernel, in the precision that a problem needs."""

import math
from collections.abc import Collection
from typing import Any

from primd.engine.cpu.injectors.precision import F32_EXACT, integer_bound
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr
from primd.engine.layout.axes import reduced
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.ops.builder import Builder
from primd.schemas.errors import Unsupported


def fold_into(
    build: Builder[Any],
    dst: Tensor,
    x: Expr | tuple[Expr, Expr],
    dims: Dims,
    axes: Collection[int],
    fold: Fold = Fold.sum,
    finish: Expr = RESULT,
) -> None:
    """dst = `finish` of the fold of `x` over `axes`, in the problem's floats."""
    precise = build.in_floats
    x = (precise(x[0]), precise(x[1])) if isinstance(x, tuple) else precise(x)
    floats = build.problem.floats
    build.add(*reduce(build.machine, x, dims, axes, fold, dst, precise(finish), floats))


def fold_into_scratch(
    build: Builder[Any],
    x: Expr,
    dims: Dims,
    axes: Collection[int],
    fold: Fold,
    finish: Expr = RESULT,
) -> Tensor:
    """`finish` of the fold of `x` over `axes`, in a tensor that has size 1 on those."""
    total = build.temporary(build.dense(reduced(dims, axes)))
    fold_into(build, total, x, dims, axes, fold, finish)
    return total


def fold_into_dst(build: Builder[Any], fold: Fold, axes: Collection[int]) -> None:
    """dst = a fold of src over `axes`. Integers stay exact, but a product only in s64."""
    src, dims = build.chain.source("src").map_tensors(build.unblocked), build["src"].md.dims
    problem = build.problem
    bound = None if fold == Fold.mul and not problem.is_wide else integer_bound(src)
    if bound is None:
        total = DType.f64 if fold == Fold.mul else problem.floats  # partial products range widely
    elif problem.is_wide:
        total = DType.s64
    else:
        bound *= math.prod(dims[axis] for axis in axes) if fold == Fold.sum else 1
        if bound > 2**63:
            message = "the sum of this many integers could pass 64 bits; reduce them in parts"
            raise Unsupported(message, field="src.dims")
        total = DType.f32 if bound <= F32_EXACT else DType.s32 if bound <= 2**31 else DType.s64
    src = build.chain.at_precision(src)
    result = RESULT if bound is None else INTEGER_RESULT
    finish = build.chain.finish(result).map_tensors(build.unblocked)
    with build.unblocked_output() as dst:
        build.add(*reduce(build.machine, src, dims, axes, fold, dst, finish, total))
