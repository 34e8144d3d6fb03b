"""Exact values, with the error that the contract allows an implementation."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array

ULP = 2.0**-23
TOLERANCE = 1e-5
TINY = 1e-37  # relative bounds hold down to here
_F32_OVERFLOW = 2.0**128 * (1 - 2.0**-25)


class Estimate(NamedTuple):
    """An element is right if it is within `error` of `value`."""

    value: Array
    error: Array

    @classmethod
    def exact(cls, value: Array) -> "Estimate":
        return cls(value, np.zeros_like(value))

    @staticmethod
    def of_input(problem: Problem[Any], name: str, x: Mapping[str, Array]) -> "Estimate":
        """An input to f32 arithmetic. Dequantizing it, or converting an s32, may round."""
        value = x[name]
        if problem.is_quantized(name):
            return Estimate(value, 4 * ULP * np.abs(value))
        return Estimate.exact(value.astype(np.float32).astype(np.float64))

    @staticmethod
    def of_operand(problem: Problem[Any], name: str, x: Mapping[str, Array]) -> "Estimate":
        """An input that is only moved, compared or added, so that an integer stays exact."""
        if is_integer(problem, name):
            return Integers.exact(x[name])
        return Estimate.of_input(problem, name, x)

    def rearranged(self, move: Callable[[Array], Array]) -> "Estimate":
        """The same elements in other places."""
        return type(self)(move(self.value), move(self.error))

    def in_f32(self) -> "Estimate":
        return self


class Integers(Estimate):
    """Integers that the contract keeps exact, until they go into f32 arithmetic."""

    def in_f32(self) -> Estimate:
        size = np.abs(self.value)
        return Estimate(overflowed(self.value), np.where(size * ULP > 1, 4 * ULP * size, 0))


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
    inputs = tuple(x.in_f32() for x in inputs)
    value = overflowed(function(*(x.value for x in inputs)))
    spread = np.zeros_like(value)
    choices = [_samples(x) if x.error.any() else [x.value] for x in inputs]
    for corner in itertools.islice(itertools.product(*choices), 1, None):
        checkpoint()
        moved = overflowed(function(*corner))
        same = (moved == value) | (np.isnan(moved) & np.isnan(value))
        spread = np.maximum(spread, np.where(same, 0, _nan_to_inf(np.abs(moved - value))))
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


def _nan_to_inf(x: Array) -> Array:
    return np.where(np.isnan(x), np.inf, x)


def overflowed(x: Array) -> Array:
    """With an infinity wherever f32 would overflow."""
    return np.where(np.abs(x) >= _F32_OVERFLOW, np.copysign(np.inf, x), x)


def of_sum(total: Array, magnitude: Array) -> Estimate:
    """A sum whose terms' absolute values add up to `magnitude`."""
    error = np.where(magnitude > 0, TOLERANCE * magnitude + TINY, 0)
    error = np.where(magnitude >= _F32_OVERFLOW, np.inf, error)  # a partial sum may overflow
    return Estimate(overflowed(total), np.where(np.isfinite(total), error, 0))


def sum_of_products(
    problem: Problem[Any],
    product: Callable[[Array, Array], Array],
    src: Array,
    weights: Array,
    bias: Array | None,
) -> Estimate:
    total = product(src, weights)
    are_bytes = all(problem[name].dtype.size == 1 for name in ("src", "weights"))
    names = [name for name in ("src", "weights", "bias") if name in problem.inputs]
    if are_bytes and all(is_integer(problem, name) for name in names):
        return Integers.exact(total if bias is None else total + bias)
    checkpoint()
    magnitude = product(np.abs(src), np.abs(weights))
    if bias is not None:
        total, magnitude = total + bias, magnitude + np.abs(bias)
    return of_sum(total, magnitude)
