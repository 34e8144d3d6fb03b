"""Expressions over tensors, built while planning and emitted into a kernel by an injector.

An expression is a DAG: in `h * apply("logistic", h)`, a kernel computes `h` once.
"""

from collections.abc import Callable
from typing import NamedTuple

from primd.engine.ir.specialization import specialize
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.cached import cached_property

# The leaves. Any other operation is the name of a formula.
LOAD, SCALAR, INTEGER = "load", "scalar", "integer"
KERNEL_RESULT, KERNEL_INTEGER = "result", "integer_result"
# These change no value. An expression that has one anywhere computes all its integers in s64, and
# with the second, all its floats in f64.
PRECISION_MARKS = IN_S64, IN_F64 = "in_s64", "in_f64"


class Term(NamedTuple):
    """One operation of an expression. `arguments` are the positions of earlier terms."""

    operation: str
    arguments: tuple[int, ...] = ()


class Expr:
    """Only `terms` shape a kernel's code; `tensors` and `scalars` arrive at run time."""

    def __init__(
        self,
        operation: str,
        arguments: tuple["Expr", ...] = (),
        tensor: Tensor | None = None,
        number: float | None = None,
    ) -> None:
        self.operation, self.arguments = operation, arguments
        self._tensor, self._number = tensor, number

    def __add__(self, other: "Expr | float") -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return apply("sub", self, other)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return apply("mul", self, other)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return apply("div", self, other)

    def add_scaled(self, factor: float, term: "Expr") -> "Expr":
        """self + factor * term."""
        return self + term if factor == 1 else apply("add_scaled", self, term, factor)

    @property
    def is_load(self) -> bool:
        return self.operation == LOAD

    @property
    def takes_integer_result(self) -> bool:
        return INTEGER_RESULT in self._nodes()

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        positions = {node: position for position, node in enumerate(self._nodes())}
        return tuple(
            Term(node.operation, tuple([positions[x] for x in node.arguments]))
            for node in positions
        )

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple([node._tensor for node in self._nodes() if node._tensor is not None])

    @cached_property
    def scalars(self) -> tuple[float, ...]:
        return tuple([node._number for node in self._nodes() if node._number is not None])

    def operands_of(self, part: "Expr") -> list[int]:
        """The positions in `tensors` of those that `part`, a subexpression, loads."""
        loads = [node for node in self._nodes() if node.is_load]
        return [loads.index(node) for node in part._nodes() if node.is_load]

    def named_tensors(self, prefix: str = "x") -> dict[str, Tensor]:
        return {f"{prefix}{i}": tensor for i, tensor in enumerate(self.tensors)}

    def named_scalars(self, prefix: str = "x") -> dict[str, float]:
        return {f"{prefix}.scalar{i}": value for i, value in enumerate(self.scalars)}

    def map_tensors(self, transform: Callable[[Tensor], Tensor]) -> "Expr":
        """The same formula, with each tensor replaced by `transform(tensor)`."""
        return self._with_leaves(lambda x: x if x._tensor is None else load(transform(x._tensor)))

    def with_result(self, result: "Expr") -> "Expr":
        """The same formula, with `RESULT` replaced by `result`."""
        return self._with_leaves(lambda x: result if x in (RESULT, INTEGER_RESULT) else x)

    def _with_leaves(self, replacement: Callable[["Expr"], "Expr"]) -> "Expr":
        new: dict[Expr, Expr] = {}
        for node in self._nodes():
            arguments = tuple([new[x] for x in node.arguments])
            new[node] = Expr(node.operation, arguments) if arguments else replacement(node)
        return new[self]

    def _nodes(self) -> dict["Expr", None]:
        """Each node once, after its arguments."""
        nodes: dict[Expr, None] = {}
        self._add_to(nodes)
        return nodes

    def _add_to(self, nodes: dict["Expr", None]) -> None:
        for argument in self.arguments:
            if argument not in nodes:
                argument._add_to(nodes)
        nodes[self] = None


# The value that the hosting kernel computes, such as a matmul's accumulator.
RESULT = Expr(KERNEL_RESULT)
INTEGER_RESULT = Expr(KERNEL_INTEGER)  # the same, if it is an integer that must stay exact


def load(tensor: Tensor) -> Expr:
    return Expr(LOAD, tensor=tensor)


def scalar(value: float) -> Expr:
    return Expr(SCALAR, number=float(value))


def integer(value: int) -> Expr:
    return Expr(INTEGER, number=int(value))


def apply(formula: str, *arguments: Expr | float) -> Expr:
    return Expr(formula, tuple([x if isinstance(x, Expr) else scalar(x) for x in arguments]))


def apply_eltwise(x: Expr, alg: str, alpha: float = 0.0, beta: float = 0.0) -> Expr:
    formula, scalars = specialize(alg, alpha, beta)
    return apply(formula, x, *scalars)
