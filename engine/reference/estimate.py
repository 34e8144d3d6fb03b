"""Exact values, with the error that the contract allows an implementation."""

import itertools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array, DType

ULP = 2.0**-23
TOLERANCE = 1e-5
TINY = 1e-37  # relative bounds hold down to here

FoldBy = Callable[[np.ufunc, Array], Array]  # applies a function over the terms of each result


class Precision(NamedTuple):
    """What the contract allows the floats of a problem, and how far its integers go."""

    dtype: type = np.float32
    ulp: float = ULP
    tolerance: float = TOLERANCE
    tiny: float = TINY
    overflow: float = 2.0**128 * (1 - 2.0**-25)
    integers_are_s64: bool = False

    @staticmethod
    def of(problem: Problem[Any]) -> "Precision":
        if problem.floats == DType.f64:
            return Precision(np.float64, 2.0**-52, 1e-13, 1e-307, np.inf, integers_are_s64=True)
        return Precision(integers_are_s64=problem.is_wide)


# Of the problem that is being evaluated.
precision = ContextVar("precision", default=Precision())  # noqa: B039


class Estimate(NamedTuple):
    """An element is right if it is within `error` of `value`."""

    value: Array
    error: Array

    @classmethod
    def exact(cls, value: Array) -> "Estimate":
        return cls(value, np.zeros_like(value))

    @staticmethod
    def of_input(problem: Problem[Any], name: str, x: Mapping[str, Array]) -> "Estimate":
        """An input to float arithmetic. Dequantizing it, or converting an integer, may round."""
        if problem.is_quantized(name):
            value = overflowed(x[name].astype(np.float64))
            return Estimate(value, 4 * precision.get().ulp * np.abs(value))
        return Estimate.exact(x[name].astype(precision.get().dtype).astype(np.float64))

    @staticmethod
    def of_operand(problem: Problem[Any], name: str, x: Mapping[str, Array]) -> "Estimate":
        """An input that is only moved, compared or added, so that an integer stays exact."""
        if is_integer(problem, name):
            return Integers.saturated(x[name])
        return Estimate.of_input(problem, name, x)

    def rearranged(self, move: Callable[[Array], Array]) -> "Estimate":
        """The same elements in other places."""
        return type(self)(move(self.value), move(self.error))

    def as_floats(self) -> "Estimate":
        return self


class Integers(Estimate):
    """Integers that the contract keeps exact, until they go into float arithmetic.

    In a wide problem they are long doubles, which hold every s64.
    """

    @staticmethod
    def saturated(values: Array) -> Estimate:
        """However large a product gets, it stays finite, so that 0 times it is 0."""
        if precision.get().integers_are_s64:
            return Integers.exact(np.clip(values.astype(np.longdouble), *DType.s64.limits))
        return Integers.exact(np.clip(values.astype(np.float64), -1e150, 1e150))

    @staticmethod
    def of_fold(function: np.ufunc, terms: Array, fold: "FoldBy") -> Estimate:
        """A sum or a product in s64. Nothing is known of one that may overflow on its way."""
        terms = terms.astype(np.longdouble)
        sizes = np.abs(terms) if function is np.add else np.maximum(np.abs(terms), 1)
        total = Integers.saturated(np.nan_to_num(fold(function, terms)))
        is_exact = precision.get().integers_are_s64 | (np.abs(total.value) <= 2**53)
        error = np.where(is_exact, 0, ULP * np.abs(total.value))
        return Integers(total.value, np.where(fold(function, sizes) >= 2**63, np.inf, error))

    def as_floats(self) -> Estimate:
        value, ulp = self.value.astype(np.float64), precision.get().ulp
        size = np.abs(value)
        error = np.where(self.error > 0, self.error.astype(np.float64), 0)
        return Estimate(overflowed(value), error + np.where(size * ulp > 1, 4 * ulp * size, 0))


def is_integer(problem: Problem[Any], name: str) -> bool:
    return problem[name].dtype.is_integer and name not in problem.spec.scales


def propagate(
    function: Callable[..., Array], allowed: Callable[[Array], Array], *inputs: Estimate
) -> Estimate:
    """`function` of the inputs, with a bound on its error.

    The bound is how far the inputs' errors can move the value, plus `allowed(|value|)` for the
    function's own rounding.
    """
    checkpoint()
    inputs = tuple(x.as_floats() for x in inputs)
    value = overflowed(function(*(x.value for x in inputs)))
    spread = np.zeros_like(value)
    choices = [_samples(x) if x.error.any() else [x.value] for x in inputs]
    for corner in itertools.islice(itertools.product(*choices), 1, None):
        checkpoint()
        spread = np.maximum(spread, distance(overflowed(function(*corner)), value))
    for x in inputs:
        spread = np.where(np.isinf(x.error), np.inf, spread)
    return Estimate(
        value, spread + np.where(np.isfinite(value), allowed(np.abs(value) + spread), 0)
    )


def _samples(x: Estimate) -> list[Array]:
    """Where a function of `x` can be extreme: the ends, and either side of a pole at zero."""
    error = np.where(np.isfinite(x.value), x.error, 0)
    low, high = x.value - error, x.value + error
    return [x.value, low, high, np.clip(-(TINY**2), low, high), np.clip(0, low, high)]


def distance(a: Array, b: Array) -> Array:
    """|a - b|, but 0 between equal infinities or two NaNs, and infinite from a NaN to a number."""
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def overflowed(x: Array) -> Array:
    """With an infinity wherever the floats would overflow."""
    return np.where(np.abs(x) >= precision.get().overflow, np.copysign(np.inf, x), x)


def of_sum(total: Array, magnitude: Array) -> Estimate:
    """A sum whose terms' absolute values add up to `magnitude`."""
    total, magnitude = total.astype(np.float64), magnitude.astype(np.float64)
    floats = precision.get()
    error = np.where(magnitude > 0, floats.tolerance * magnitude + floats.tiny, 0)
    error = np.where(magnitude >= floats.overflow, np.inf, error)  # a partial sum may overflow
    return Estimate(overflowed(total), np.where(np.isfinite(total), error, 0))


def of_products(factors: Array, fold: FoldBy) -> Estimate:
    floats, count = precision.get(), fold(np.add, np.ones_like(factors))
    y = overflowed(fold(np.multiply, factors))
    sizes = np.nan_to_num(np.log2(np.abs(factors)), neginf=0)
    # The binary exponents that partial products can reach, in some order of multiplying.
    highest, lowest = (fold(np.add, np.maximum(s, 0)) for s in (sizes, -sizes))
    limit = -np.finfo(floats.dtype).minexp
    underflow = np.where(lowest > limit, floats.tiny * np.exp2(highest), 0)
    error = 4 * floats.ulp * count * np.abs(y) + underflow
    return Estimate(y, np.where(highest > limit, np.inf, np.where(np.isnan(y), 0, error)))


def sum_of_products(
    problem: Problem[Any],
    product: Callable[[Array, Array], Array],
    src: Array,
    weights: Array,
    bias: Array | None,
) -> Estimate:
    total = product(src, weights)
    are_bytes = all(problem[name].dtype.is_byte for name in ("src", "weights"))
    names = [name for name in ("src", "weights", "bias") if name in problem.inputs]
    if are_bytes and all(is_integer(problem, name) for name in names):
        return Integers.exact(total if bias is None else total + bias)
    checkpoint()
    magnitude = product(np.abs(src), np.abs(weights))
    if bias is not None:
        total, magnitude = total + bias, magnitude + np.abs(bias)
    return of_sum(total, magnitude)
