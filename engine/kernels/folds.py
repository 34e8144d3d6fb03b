"""Folds across the lanes of a vector."""

from collections.abc import Callable

from engine.jit.values import Value


def fold_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combines halves down to one scalar, always in the same order."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector[0]


def total_of_lanes(vector: Value) -> Value:
    return fold_lanes(vector, Value.__add__)
