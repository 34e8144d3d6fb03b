"""Expressions over tensors, built while planning and emitted into a kernel by an injector."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from primd.engine.cpu.injectors import binary, eltwise
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import ISAS
from primd.engine.cpu.jit.values import F32
from primd.engine.layout.buffers import Tensor

FORMULAS = eltwise.FORMULAS | binary.FORMULAS
ARITY = {name: len(inspect.signature(f).parameters) for name, f in FORMULAS.items()}
LOAD, SCALAR, GIVEN = "load", "scalar", "given"
INTEGER, GIVEN_INTEGER = "integer", "given_integer"


@dataclass(frozen=True)
class Expr:
    """In postfix order. Only `tokens` shape the code; tensors and scalars arrive at run time."""

    tokens: tuple[str, ...]
    tensors: tuple[Tensor, ...] = ()
    scalars: tuple[float, ...] = ()

    def __add__(self, other: "Expr | float") -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return apply("sub", self, other)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return apply("mul", self, other)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return apply("div", self, other)

    def plus(self, factor: float, term: "Expr") -> "Expr":
        return self + term if factor == 1 else apply("add_scaled", self, term, factor)

    def over(self, transform: Callable[[Tensor], Tensor]) -> "Expr":
        """The same formula, of `transform` of each tensor."""
        return replace(self, tensors=tuple(map(transform, self.tensors)))

    def given(self, result: "Expr") -> "Expr":
        """With `result` in the place of the kernel's, which a chain starts with."""
        assert self.tokens[0] in (GIVEN, GIVEN_INTEGER)
        return Expr(
            result.tokens + self.tokens[1:],
            result.tensors + self.tensors,
            result.scalars + self.scalars,
        )

    def named_tensors(self, prefix: str = "x") -> dict[str, Tensor]:
        return {f"{prefix}{i}": tensor for i, tensor in enumerate(self.tensors)}

    def named_scalars(self, prefix: str = "x") -> dict[str, float]:
        return {f"{prefix}.scalar{i}": value for i, value in enumerate(self.scalars)}


# The value that the hosting kernel computes, such as a matmul's accumulator.
RESULT = Expr((GIVEN,))
INTEGER_RESULT = Expr((GIVEN_INTEGER,))  # one that is exact, and that the chain must keep so


def load(tensor: Tensor) -> Expr:
    return Expr((LOAD,), (tensor,))


def scalar(value: float) -> Expr:
    return Expr((SCALAR,), (), (float(value),))


def integer(value: int) -> Expr:
    return Expr((INTEGER,), (), (int(value),))


def apply(formula: str, *arguments: Expr | float) -> Expr:
    assert len(arguments) == ARITY[formula]
    parts = [a if isinstance(a, Expr) else scalar(a) for a in arguments]
    return Expr(
        (*(token for part in parts for token in part.tokens), formula),
        tuple(tensor for part in parts for tensor in part.tensors),
        tuple(value for part in parts for value in part.scalars),
    )


def function_of(x: Expr, alg: str, alpha: float = 0.0, beta: float = 0.0) -> Expr:
    formula, scalars = eltwise.specialize(alg, alpha, beta)
    return apply(formula, x, *scalars)


def cost(tokens: tuple[str, ...]) -> int:
    """About how many instructions one vector takes."""
    return sum(map(_cost, tokens))


@cache
def _cost(token: str) -> int:
    if token not in FORMULAS:
        return int(token == LOAD)
    probe = Function(ISAS[0], [F32.times(4)] * ARITY[token])
    FORMULAS[token](*probe.arguments)
    return len(probe)
