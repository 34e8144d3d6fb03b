"""Arrays that remember how they were made, so that a formula in them also gives its gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.dtypes import Array

Adjoint = Callable[[Array], Array]  # from a result's gradient to an operand's
Nudge = Callable[[Array, Array], Array]  # moves a value by the error that its magnitude allows


class Record:
    def __init__(self, nudge: Nudge, *, keeps: bool) -> None:
        """Only if it `keeps` each operation can it pass gradients back."""
        self.nudge, self._keeps = nudge, keeps
        self._made: list[tuple[Variable, Sequence[tuple[Variable, Adjoint]]]] = []

    def variable(self, value: Any, *operands: tuple["Variable", Adjoint]) -> "Variable":
        checkpoint()
        made = Variable(self, np.asarray(value, np.float64))
        if self._keeps:
            self._made.append((made, operands))
        return made

    def pass_back(self) -> None:
        """Gives each variable its `diff`, starting from those that have one."""
        for made, operands in reversed(self._made):
            checkpoint()
            if made.diff is None:
                continue
            for operand, adjoint in operands:
                operand.add_diff(adjoint(made.diff))


class Variable:
    """Operands have one rank, and broadcast where they have 1."""

    def __init__(self, record: Record, value: Array) -> None:
        self.record, self.value = record, value
        self.diff: Any = None
        self.magnitude: Any = 0  # the sum of the sizes of the terms of `diff`

    def add_diff(self, diff: Array) -> None:
        axes = tuple(axis for axis, n in enumerate(self.value.shape) if n != diff.shape[axis])
        total = diff.sum(axes, keepdims=True)
        self.diff = total if self.diff is None else self.diff + total
        self.magnitude += np.abs(diff).sum(axes, keepdims=True)

    def __add__(self, other: "Variable") -> "Variable":
        return self.record.variable(
            self.value + other.value, (self, np.asarray), (other, np.asarray)
        )

    def __mul__(self, other: "Variable") -> "Variable":
        a, b = self.value, other.value
        return self.record.variable(a * b, (self, lambda d: d * b), (other, lambda d: d * a))

    def __rsub__(self, number: float) -> "Variable":
        return self.record.variable(number - self.value, (self, np.negative))

    def __matmul__(self, other: "Variable") -> "Variable":
        def product(a: Array, b: Array) -> Array:
            return self.record.nudge(a @ b, np.abs(a) @ np.abs(b))

        a, b = self.value, other.value
        adjoints = (self, lambda d: product(d, b.T)), (other, lambda d: product(a.T, d))
        return self.record.variable(product(a, b), *adjoints)

    def activated(self, alg: str) -> "Variable":
        x = self.value
        if alg == "relu":
            return self.record.variable(np.maximum(x, 0), (self, lambda d: d * (x > 0)))
        y = np.tanh(x) if alg == "tanh" else 1 / (1 + np.exp(-x))
        y = self.record.nudge(y, np.ones_like(y))
        slope = 1 - y * y if alg == "tanh" else y * (1 - y)
        return self.record.variable(y, (self, lambda d: d * slope))
