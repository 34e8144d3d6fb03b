"""Named dims, as the graph builder's users hold them."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex


def _arithmetic(symbol: str, *, reflected: bool = False) -> Callable[..., Any]:
    def apply(dim: "NamedDim", other: "Dim") -> "NamedDim":
        if not isinstance(other, str | SupportsIndex):
            raise TypeError(f"the named dim {dim} has no value yet; combine it with whole numbers")
        operands = [_operand(dim), _operand(as_dim(other))]
        return NamedDim(f" {symbol} ".join(operands[::-1] if reflected else operands))

    return apply


class NamedDim(str):
    """A dim that each call decides. `+ - * //` give another: `batch * length`."""

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)

    def __neg__(self) -> "NamedDim":
        return NamedDim(f"-{_operand(self)}")


Dim = int | str


def as_dim(given: Any) -> Dim:
    return str(given) if isinstance(given, str) else operator.index(given)


def as_dims(given: tuple[Any, ...]) -> list[Dim]:
    """From arguments spelled either way: `f(2, 3)` or `f((2, 3))`."""
    if len(given) == 1 and isinstance(given[0], Iterable) and not isinstance(given[0], str):
        given = tuple(given[0])
    return [as_dim(n) for n in given]


def _operand(dim: Dim) -> str:
    return str(dim) if str(dim).isidentifier() or str(dim).isdigit() else f"({dim})"
