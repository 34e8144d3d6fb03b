"""The gathers and the scatters."""

import math
from functools import reduce
from typing import Literal

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import Dims, DType

Reduction = Literal["none", "add", "mul", "min", "max"]


@operator("Gather")
def gather(g: Graph, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    if x.known is None and indices.known is not None and indices.rank == 0:
        index, extent = g.number(indices), x.dims[axis]
        if -extent <= index < extent:
            start = index + extent if index < 0 else index
            return x.slice(axis, start, start + 1).without([axis])
    return x.take(indices, axis)


@operator("GatherElements")
def gather_elements(g: Graph, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.step("gather_elements", {"src": x, "indices": indices}, axis=axis)


def _flat_indices(g: Graph, indices: Value, extents: Dims) -> Value:
    """The last axis of `indices` has a coordinate in each of `extents`. It becomes one number.

    Each coordinate is looked up in a table of offsets, which checks its range.
    """
    last, offsets = indices.rank - 1, []
    for axis, extent in enumerate(extents):
        coordinate = indices.slice(last, axis, axis + 1).without([last])
        table = g.iota(extent) * math.prod(extents[axis + 1 :])
        offsets.append(coordinate if len(extents) == 1 else table.take(coordinate, 0))
    return reduce(Value.__add__, offsets) if offsets else g.full(indices.dims[:-1], 0, DType.s64)


@operator("GatherND")
def gather_nd(g: Graph, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + int(indices.dims[-1])
    batch, extents, rest = x.dims[:batch_dims], x.dims[batch_dims:end], x.dims[end:]
    if end > x.rank:
        raise ValueError("the indices have more coordinates than the data has dims")
    at = _flat_indices(g, indices, extents)
    if not batch_dims:
        return x.reshape((math.prod(extents), *rest)).take(at, 0)
    table = x.reshape((math.prod(batch), math.prod(extents), math.prod(rest)))
    rows = at.reshape((table.dims[0], math.prod(at.dims[batch_dims:]), 1))
    everywhere = rows.broadcast_to((*rows.dims[:2], table.dims[2]))
    return gather_elements(g, table, everywhere, axis=1).reshape((*at.dims, *rest))


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    g: Graph,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: Reduction = "none",
) -> Value:
    inputs = {"src": x, "indices": indices, "updates": updates}
    return g.step("scatter", inputs, axis=axis, alg="assign" if reduction == "none" else reduction)


@operator("ScatterND")
def scatter_nd(
    g: Graph, x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    depth = int(indices.dims[-1])
    if depth > x.rank:
        raise ValueError("the indices have more coordinates than the data has dims")
    at, width = _flat_indices(g, indices, x.dims[:depth]), math.prod(x.dims[depth:])
    table, rows = x.reshape((math.prod(x.dims[:depth]), width)), updates.reshape((at.count, width))
    updated = scatter_elements(g, table, at.reshape((at.count, 1)), rows, reduction=reduction)
    return updated.reshape(x.dims)


@operator("ReverseSequence")
def reverse_sequence(
    g: Graph,
    x: Value,
    lengths: Value,
    *,
    batch_axis: Literal[0, 1] = 1,
    time_axis: Literal[0, 1] = 0,
) -> Value:
    times = g.iota(x.dims[time_axis]).along(time_axis, x.rank)
    ends = lengths.along(batch_axis, x.rank)
    sources = (ends - 1 - times).where(times.combine("lt", ends), times)
    return gather_elements(g, x, sources.broadcast_to(x.dims), axis=time_axis)


def _nonzero_indices(g: Graph, condition: Value) -> Value:
    """The flat indices of the elements that are not 0. Their count decides a shape."""
    flags = condition.reshape((condition.count,)).combine("ne", 0, dtype=DType.s64)
    count = g.number(flags.reduce("sum", [0]))
    ranks = g.step("cumulative", {"src": flags}, alg="sum", axis=0, exclusive=True)
    slots = ranks.where(flags, count)  # all the zeros go to one more slot
    found = scatter_elements(g, g.full([count + 1], 0, DType.s64), slots, g.iota(flags.count))
    return found.slice(0, 0, count)


@operator("NonZero")
def non_zero(g: Graph, x: Value) -> Value:
    places = _nonzero_indices(g, x).with_rank(2)
    strides = [math.prod(x.dims[axis + 1 :]) for axis in range(x.rank)]
    quotients = places.combine("quotient", g.constant(strides, DType.s64).along(0, 2))
    return quotients.combine("mod", g.constant(list(x.dims), DType.s64).along(0, 2))


@operator("Compress")
def compress(g: Graph, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = x.reshape((x.count,)) if axis is None else x
    return x.take(_nonzero_indices(g, condition), x.axis(axis or 0))
