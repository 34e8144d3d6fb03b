"""A tensor of an ONNX graph that is being read. Its operations add steps, and read like NumPy's."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from primd.engine.importers.onnx import arithmetic
from primd.engine.ir.signature import checked_axis
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.schemas.algorithms import COMPARISONS


class Origin(NamedTuple):
    """The step that gave a value, for patterns to look back at."""

    kind: str = ""
    inputs: Mapping[str, "Value"] = {}
    options: Mapping[str, Any] = {}

    @property
    def operation(self) -> str:
        """The alg alone only if it goes element by element: a reduction's "mul" is no product."""
        alg = self.options.get("alg", "")
        return str(alg) if self.kind in ("binary", "eltwise") else f"{self.kind} {alg}"


class Steps(Protocol):
    def step(self, kind: str, inputs: Mapping[str, "Value | None"], **options: Any) -> "Value": ...

    def constant(self, data: Any, dtype: DType) -> "Value": ...


@dataclass(eq=False, slots=True)
class Value:
    graph: Steps
    dims: Dims
    dtype: DType
    name: str = ""  # among the steps; a known value gets one when a step first reads it
    known: Array | None = None
    origin: Origin = Origin()  # noqa: RUF009

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def scalar(self) -> float | None:
        """Its one element, if that is known and is no traced size."""
        if self.known is None or arithmetic.is_traced(self.known) or self.count != 1:
            return None
        number: float = self.known.item()
        return number

    def axis(self, axis: int) -> int:
        return checked_axis(int(axis), self.rank)

    def like(self, other: "Value | float") -> "Value":
        """`other` as a value. A number takes this value's dtype, but f32 beside a 16-bit float."""
        if isinstance(other, Value):
            return other
        is_short = self.dtype in (DType.f16, DType.bf16)
        return self.graph.constant(other, DType.f32 if is_short else self.dtype)

    def apply(self, alg: str, dtype: DType | None = None, **parameters: float) -> "Value":
        dtype = dtype or self.dtype
        folded = _folded([self], dtype, lambda *x: arithmetic.applied(alg, list(x), dtype))
        return folded or self.graph.step(
            "eltwise", {"src": self}, alg=alg, dtype=dtype, **parameters
        )

    def combine(
        self, alg: str, *others: "Value | float", dtype: DType | None = None, **options: Any
    ) -> "Value":
        """A binary step. A comparison gives bool, and any other this value's dtype."""
        operands = [self, *map(self.like, others)]
        dtype = dtype or (DType.boolean if alg in COMPARISONS else self.dtype)
        folded = _folded(operands, dtype, lambda *x: arithmetic.applied(alg, list(x), dtype))
        inputs = {f"src{i}": x for i, x in enumerate(operands)}
        return folded or self.graph.step("binary", inputs, alg=alg, dtype=dtype, **options)

    def __add__(self, other: "Value | float") -> "Value":
        return self.combine("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.combine("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self.combine("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.combine("div", other)

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return self.combine("select", otherwise, condition)

    def to(self, dtype: DType) -> "Value":
        """For floats, and for integers that `dtype` holds."""
        if dtype == self.dtype:
            return self
        folded = _folded([self], dtype, lambda x: arithmetic.converted(x, dtype))
        return folded or self.graph.step("reorder", {"src": self}, dtype=dtype)

    def reshape(self, dims: Iterable[int]) -> "Value":
        dims = tuple(dims)
        if dims == self.dims:
            return self
        folded = _folded([self], self.dtype, lambda x: x.reshape(dims), dims)
        return folded or self.graph.step("reshape", {"src": self}, dims=dims)

    def with_rank(self, rank: int) -> "Value":
        return self.reshape((1,) * (rank - self.rank) + self.dims)

    def along(self, axis: int, rank: int) -> "Value":
        """Its elements on one axis of `rank`, to broadcast along the others."""
        return self.reshape(self.count if dim == axis else 1 for dim in range(rank))

    def transpose(self, axes: Iterable[int]) -> "Value":
        axes = tuple(axes)
        if axes == tuple(range(self.rank)):
            return self
        folded = _folded([self], self.dtype, lambda x: x.transpose(axes))
        return folded or self.graph.step("transpose", {"src": self}, axes=axes)

    def broadcast_to(self, dims: Iterable[int]) -> "Value":
        dims = tuple(dims)
        if dims == self.dims:
            return self
        folded = _folded([self], self.dtype, lambda x: np.broadcast_to(x, dims), dims)
        return folded or self.graph.step("broadcast", {"src": self}, dims=dims)

    def slice(self, axis: int, start: int, stop: int | None, step: int = 1) -> "Value":
        if step == 1 and start == 0 and stop == self.dims[axis]:
            return self
        index = (slice(None),) * axis + (slice(start, stop, step),)
        folded = _folded([self], self.dtype, lambda x: x[index], (start, stop or 0))
        options = {"axis": axis, "start": start, "stop": stop, "step": step}
        return folded or self.graph.step("slice", {"src": self}, **options)

    def take(self, indices: "Value", axis: int) -> "Value":
        def in_numpy(x: Array, at: Array) -> Array | None:
            is_inside = all(-x.shape[axis] <= i < x.shape[axis] for i in at.flat)
            return np.asarray(x.take(at.astype(np.int64), axis), x.dtype) if is_inside else None

        inputs = {"src": self, "indices": indices}
        folded = _folded([self, indices], self.dtype, in_numpy)
        return folded or self.graph.step("gather", inputs, axis=axis)

    def reduce(self, alg: str, axes: Iterable[int], dtype: DType | None = None) -> "Value":
        """The axes stay, with a size of 1."""
        axes, dtype = tuple(sorted(axes)), dtype or self.dtype

        def in_numpy(x: Array) -> Array | None:
            function = {"sum": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
            if alg not in function or not self.dtype.is_integer:
                return None
            total = function[alg].reduce(x.astype(object), axes, keepdims=True)
            return arithmetic.converted(np.asarray(total, object), dtype)

        folded = _folded([self], dtype, in_numpy)
        return folded or self.graph.step(
            "reduction", {"src": self}, alg=alg, axes=axes, dtype=dtype
        )

    def without(self, axes: Iterable[int]) -> "Value":
        """Drops axes of size 1."""
        dropped = set(axes)
        return self.reshape(n for axis, n in enumerate(self.dims) if axis not in dropped)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    first = values[0]
    if len(values) == 1:
        return first
    folded = _folded(values, first.dtype, lambda *x: np.concatenate(x, axis))
    inputs = {f"src.{i}": x for i, x in enumerate(values)}
    return folded or first.graph.step("concat", inputs, axis=axis)


def _folded(
    values: Sequence[Value], dtype: DType, function: Callable[..., Array | None], sizes: Dims = ()
) -> Value | None:
    """`function` of the values, if that is shape arithmetic. `sizes` are options that it uses."""
    arrays = [x.known for x in values]
    if any(x is None or x.size > arithmetic.MAX_ELEMENTS for x in arrays):
        return None
    if not all(isinstance(n, int) and n <= arithmetic.MAX_ELEMENTS for n in sizes):
        return None
    result = function(*arrays)
    if result is None or result.size > arithmetic.MAX_ELEMENTS:
        return None
    return values[0].graph.constant(result, dtype)
