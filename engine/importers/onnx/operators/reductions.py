"""Reductions, running sums, and the search for the largest."""

import math
from collections.abc import Callable

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType

Fold = Callable[[Value, list[int]], Value]  # the axes stay, with a size of 1


def _reduction(name: str) -> Callable[[Fold], Fold]:
    def register(fold: Fold) -> Fold:
        @operator(name)
        def lowering(
            g: Graph,
            x: Value,
            given: Value | None = None,
            *,
            axes: list[int] | None = None,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Value:
            listed = (g.numbers(given) if given else axes) or []
            default = range(0 if noop_with_empty_axes else x.rank)
            folded = sorted(set(map(x.axis, listed or default)))
            if not folded:  # the rest of the formula still applies
                return fold(x.reshape((*x.dims, 1)), [x.rank]).reshape(x.dims)
            y = fold(x, folded)
            return y if keepdims else y.without(folded)

        return fold

    return register


def _or_filled(x: Value, alg: str, axes: list[int], empty: float) -> Value:
    """`empty` is the result where there is nothing to fold."""
    if all(x.dims[axis] != 0 for axis in axes):
        return x.reduce(alg, axes)
    if x.dtype.is_integer:
        low, high = x.dtype.limits
        empty = low if empty < 0 else high if empty > 0 else 0
    dims = (1 if axis in axes else n for axis, n in enumerate(x.dims))
    return x.graph.constant(empty, x.dtype).broadcast_to(dims)


def _in_floats(x: Value, function: Callable[[Value], Value]) -> Value:
    """Without rounding to 16 bits on the way. A result for integers is truncated."""
    if x.dtype.is_integer:
        return function(x.to(DType.f64)).apply("trunc", x.dtype)
    return function(x if x.dtype == DType.f64 else x.to(DType.f32)).to(x.dtype)


@_reduction("ReduceSum")
def _sum(x: Value, axes: list[int]) -> Value:
    return x.reduce("sum", axes)


@_reduction("ReduceProd")
def _product(x: Value, axes: list[int]) -> Value:
    return x.reduce("mul", axes, DType.s64 if x.dtype.is_integer else None).to(x.dtype)


@_reduction("ReduceMax")
def _maximum(x: Value, axes: list[int]) -> Value:
    return _or_filled(x, "max", axes, -math.inf)


@_reduction("ReduceMin")
def _minimum(x: Value, axes: list[int]) -> Value:
    return _or_filled(x, "min", axes, math.inf)


@_reduction("ReduceMean")
def _mean(x: Value, axes: list[int]) -> Value:
    if not x.dtype.is_integer:
        return _or_filled(x, "mean", axes, math.nan)
    total = x.reduce("sum", axes, DType.s64)
    return total.combine("quotient", math.prod(x.dims[axis] for axis in axes), dtype=x.dtype)


@_reduction("ReduceL1")
def _sum_of_magnitudes(x: Value, axes: list[int]) -> Value:
    return x.apply("abs").reduce("sum", axes)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Value, axes: list[int]) -> Value:
    return _in_floats(x, lambda y: (y * y).reduce("sum", axes))


@_reduction("ReduceL2")
def euclidean_norm(x: Value, axes: list[int]) -> Value:
    return _in_floats(x, lambda y: (y * y).reduce("sum", axes).apply("sqrt"))


@_reduction("ReduceLogSum")
def _log_sum(x: Value, axes: list[int]) -> Value:
    return _in_floats(x, lambda y: y.reduce("sum", axes).apply("log"))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    def stable(y: Value) -> Value:
        peak = _maximum(y, axes)
        peak = peak.where(peak.apply("abs").combine("lt", math.inf), 0)
        return (y - peak).apply("exp").reduce("sum", axes).apply("log") + peak

    return _in_floats(x, stable)


def _register_search(name: str) -> None:
    @operator(name)
    def search(
        g: Graph, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = x.axis(axis)
        last = x.dims[axis] - 1
        x = x.slice(axis, last, None, -1) if select_last_index else x
        index = x.reduce(name.lower(), [axis], DType.s64)
        index = index.like(last) - index if select_last_index else index
        return index if keepdims else index.without([axis])


def _register_scan(name: str, alg: str) -> None:
    @operator(name)
    def scan(g: Graph, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        flags = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
        return g.step("cumulative", {"src": x}, alg=alg, axis=int(g.number(axis)), **flags)


_register_search("ArgMax")
_register_search("ArgMin")
_register_scan("CumSum", "sum")
_register_scan("CumProd", "mul")


@operator("TopK")
def top_k(
    g: Graph,
    x: Value,
    count: Value | None = None,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,
) -> list[Value]:
    """The result is always in order, which `sorted` = 0 allows."""
    options = {"k": g.number(count) if count else k, "alg": "max" if largest else "min"}
    outputs, indices = ["dst", "dst_indices"], {"dtype": "s64"}
    return g.step_giving(outputs, "top_k", {"src": x}, axis=axis, dst_indices=indices, **options)
