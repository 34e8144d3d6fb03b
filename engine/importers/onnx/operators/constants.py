"""Operators that make a tensor from nothing but numbers and shapes, and `If`."""

import math

from primd.engine.importers.onnx.bodies import Body
from primd.engine.importers.onnx.elements import dtype_of
from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.ir.signature import checked_axis
from primd.engine.layout.dtypes import DType, ceil_div


@operator("Constant")
def constant(
    g: Graph,
    *,
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    given = [value] if value else []
    given += [g.constant(x, DType.f32) for x in (value_float, value_floats) if x is not None]
    given += [g.constant(x, DType.s64) for x in (value_int, value_ints) if x is not None]
    (only,) = given
    return only


@operator("ConstantOfShape")
def constant_of_shape(g: Graph, shape: Value, *, value: Value | None = None) -> Value:
    return (value or g.constant(0, DType.f32)).reshape(()).broadcast_to(g.numbers(shape))


@operator("Shape")
def shape(g: Graph, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.constant(list(x.dims[start:end]), DType.s64)


@operator("Size")
def size(g: Graph, x: Value) -> Value:
    return g.constant(x.count, DType.s64)


@operator("Range")
def arange(g: Graph, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    bounds = [g.number(x) for x in (start, limit, delta)]
    first, end, step = (int(x) if isinstance(x, float) and x.is_integer() else x for x in bounds)
    if any(isinstance(x, float) for x in (first, end, step)):
        length = math.ceil((float(end) - float(first)) / float(step))
    else:
        length = ceil_div(end - first, step)
    wider = {DType.f16: DType.f32, DType.bf16: DType.f32, DType.s32: DType.s64}
    y = g.iota(max(length, 0), wider.get(start.dtype, start.dtype))
    y = y if step == 1 else y * delta.reshape(())
    return (y if first == 0 else y + start.reshape(())).to(start.dtype)


def _diagonals(g: Graph, rows: int, columns: int) -> Value:
    """For each element of a matrix, its column minus its row."""
    return g.iota(columns, DType.s32).along(1, 2) - g.iota(rows, DType.s32).along(0, 2)


@operator("EyeLike")
def eye_like(g: Graph, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    is_on_diagonal = _diagonals(g, *x.dims).combine("eq", g.constant(k, DType.s64))
    return is_on_diagonal.to(dtype_of(dtype) if dtype else x.dtype)


@operator("Trilu")
def triangle(g: Graph, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonals, bound = _diagonals(g, *x.dims[-2:]), k.reshape(()) if k else 0
    return x.where(diagonals.combine("ge" if upper else "le", bound), 0)


@operator("OneHot")
def one_hot(g: Graph, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, axis = g.number(depth), checked_axis(axis, indices.rank + 1)
    count = int(count) if isinstance(count, float) else count
    at = indices.reshape((*indices.dims[:axis], 1, *indices.dims[axis:])).apply("trunc", DType.s64)
    at = (at + count).where(at.combine("lt", 0), at)
    off, on = (values.slice(0, i, i + 1) for i in (0, 1))
    return on.where(at.combine("eq", g.iota(count).along(axis, at.rank)), off)


@operator("If")
def choose(g: Graph, condition: Value, *, then_branch: Body, else_branch: Body) -> Body:
    return then_branch if g.number(condition) else else_branch
