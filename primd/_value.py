"""A tensor in a graph, with NumPy's operators."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from primd._arrays import is_tensor
from primd._dims import Dim, NamedDim, as_dims
from primd._indexing import indexed
from primd._results import StoredTensor

if TYPE_CHECKING:
    from primd._graph import Graph
    from primd.engine.layout.memory import Memory

Axes = int | Sequence[int] | None


class Value:
    """Each operator and method adds steps to the graph, and gives their result."""

    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, graph: "Graph", name: str, md: Mapping[str, Any] | None = None) -> None:
        self._graph, self._name, self._md = graph, name, md

    @property
    def shape(self) -> tuple[Any, ...]:
        """The logical dims. A named dim is a string that takes `+ - * //`."""
        return tuple(n if isinstance(n, int) else NamedDim(n) for n in self._memory.dims)

    @property
    def ndim(self) -> int:
        return self._memory.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._memory.dtype.element

    @property
    def T(self) -> "Value":
        return self.transpose()

    @property
    def mT(self) -> "Value":
        """With the last two dims swapped."""
        return self.swapaxes(-2, -1)

    def reshape(self, *shape: Dim | Sequence[Dim]) -> "Value":
        return self._graph._checked_step("reshape", src=self, dims=as_dims(shape))

    def transpose(self, *axes: int | Sequence[int]) -> "Value":
        options = {"axes": as_dims(axes)} if axes else {}
        return self._graph._checked_step("transpose", src=self, **options)

    def swapaxes(self, first: int, second: int) -> "Value":
        axes = list(range(self.ndim))
        first, second = (self._axes(axis)[0] for axis in (first, second))
        axes[first], axes[second] = second, first
        return self.transpose(axes)

    def broadcast_to(self, *shape: Dim | Sequence[Dim]) -> "Value":
        return self._graph._checked_step("broadcast", src=self, dims=as_dims(shape))

    def read(self, dims: Sequence[Dim] | None = None, **md: Any) -> "Value":
        """The same buffer under another descriptor, such as one with a tag or strides. No copy."""
        return Value(self._graph, self._name, md if dims is None else {"dims": list(dims), **md})

    def apply(self, alg: str, **options: Any) -> "Value":
        """Adds an eltwise step."""
        return self._graph.step("eltwise", alg=alg, src=self, **options)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        """The sum of integers is s32."""
        return self._reduced("sum", axis, keepdims, for_integers="s32")

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        """The mean of integers is f32."""
        return self._reduced("mean", axis, keepdims, for_integers="f32")

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> "Value":
        return self._reduced("min", axis, keepdims)

    def __getitem__(self, key: Any) -> "Value":
        return indexed(self, key)

    def __iter__(self) -> Iterator["Value"]:
        if not self.shape or isinstance(self.shape[0], str):
            raise TypeError(f"a value of shape {self.shape} has no fixed number of rows")
        return (self[index] for index in range(self.shape[0]))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a value has no data; make it an output of the graph, and run that")

    def __repr__(self) -> str:
        md = self._known
        return f"<primd.Value {md.dtype}{list(md.dims)}>" if md else "<primd.Value>"

    def __matmul__(self, other: "Operand") -> "Value":
        return self._graph._matmul(self, other)

    def __rmatmul__(self, other: "Operand") -> "Value":
        return self._graph._matmul(other, self)

    def __add__(self, other: "Operand") -> "Value":
        return self._graph._binary("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._graph._binary("sub", self, other)

    def __mul__(self, other: "Operand") -> "Value":
        return self._graph._binary("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._graph._binary("div", self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self._graph._binary("sub", other, self)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self._graph._binary("div", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, exponent: float) -> "Value":
        if not isinstance(exponent, int | float | np.number):
            raise TypeError("an exponent must be a number")
        return self.apply("square") if exponent == 2 else self.apply("pow", beta=exponent)

    def __neg__(self) -> "Value":
        return self * -1

    def __abs__(self) -> "Value":
        return self.apply("abs")

    def __lt__(self, other: "Operand") -> "Value":
        return Comparison("lt", self, other)

    def __le__(self, other: "Operand") -> "Value":
        return Comparison("le", self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return Comparison("gt", self, other)

    def __ge__(self, other: "Operand") -> "Value":
        return Comparison("ge", self, other)

    def __eq__(self, other: Any) -> Any:
        return Comparison("eq", self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return Comparison("ne", self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    @property
    def _memory(self) -> "Memory":
        return self._graph._shapes.of(self._name, self._md)

    @property
    def _known(self) -> "Memory | None":
        """None where only the server can tell the descriptor, or will refuse the graph."""
        return self._graph._shapes.if_known(self._name, self._md)

    def _axes(self, axis: Axes) -> tuple[int, ...]:
        every = range(self.ndim) if axis is None else axis
        return np.lib.array_utils.normalize_axis_tuple(every, self.ndim)

    def _reduced(self, alg: str, axis: Axes, keepdims: bool, for_integers: str = "") -> "Value":
        axes, shape = self._axes(axis), self.shape
        if not axes:
            return self
        is_widened = for_integers and self._memory.dtype.is_integer
        dst = {"dst": {"dtype": for_integers}} if is_widened else {}
        result = self._graph._checked_step("reduction", alg=alg, src=self, axes=axes, **dst)
        kept = [n for position, n in enumerate(shape) if position not in axes]
        return result if keepdims else result.reshape(kept)


Operand = Value | StoredTensor | np.ndarray | float | list[Any] | tuple[Any, ...]


def is_argument(x: object) -> bool:
    """Whether a step's field holds a tensor, and not an option."""
    return isinstance(x, Value | StoredTensor) or is_tensor(x)


def is_number(x: object) -> bool:
    return isinstance(x, int | float | np.generic)


def check_operand(x: object) -> None:
    if isinstance(x, NamedDim):
        raise TypeError(f"the named dim {x} is no tensor; send its size as an input of the graph")
    if not _is_operand(x):
        found = type(x).__name__
        raise TypeError(f"an operand is of type {found}; give a value, an array or a number")


def _is_operand(x: object) -> bool:
    """A named dim counts, so that comparing with one is refused, and is not just false."""
    return is_argument(x) or is_number(x) or isinstance(x, list | tuple | NamedDim)


class Comparison(Value):
    """1 where it holds, and else 0. Its step waits for a use, so `value in values` adds none."""

    def __init__(self, alg: str, left: Value, right: Operand) -> None:
        self._graph, self._md = left._graph, None
        self._alg, self._left, self._right = alg, left, right

    @cached_property
    def _name(self) -> str:  # type: ignore[override]
        md = self._left._known
        # In an integer type, `(ids > 0) * x` would round x.
        dst = {} if md and not md.dtype.is_integer else {"dst": {"dtype": "f32"}}
        return self._graph._binary(self._alg, self._left, self._right, **dst)._name

    def __bool__(self) -> bool:
        if self._alg not in ("eq", "ne"):
            raise TypeError("a comparison has no result until the graph runs; use `Graph.where`")
        return (self._left is self._right) == (self._alg == "eq")
