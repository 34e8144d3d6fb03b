"""GridSample, as a gather for each tap of its filter."""

import itertools
import math
from functools import reduce
from typing import Literal

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.resizing import cubic_far, cubic_near
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType

Padding = Literal["zeros", "border", "reflection"]
_CUBIC_A = -0.75


@operator("GridSample")
def grid_sample(
    g: Graph,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Padding = "zeros",
) -> Value:
    (batch, channels, *extents), places = x.dims, grid.dims[1:-1]
    if grid.dims[-1] != len(extents) or len(extents) > 3 or x.dtype.is_integer:
        raise ValueError("it takes floats, and a coordinate for each of up to 3 spatial dims")
    floats = DType.f64 if x.dtype == DType.f64 else DType.f32
    points = grid.reshape((batch, 1, math.prod(places), len(extents))).to(floats)
    by_axis = []
    for axis, extent in enumerate(extents):
        coordinate = len(extents) - 1 - axis  # a grid has x first
        at = points.slice(3, coordinate, coordinate + 1).without([3])
        size = g.constant(extent, DType.s64).to(floats)
        at = (at + 1) * (size - 1) / 2 if align_corners else ((at + 1) * size - 1) / 2
        taps = _taps(at, mode.removeprefix("bi"))
        by_axis.append([_inside(*tap, size, padding_mode, bool(align_corners)) for tap in taps])
    flat, terms = x.reshape((batch, channels, math.prod(extents))), []
    for corner in itertools.product(*by_axis):
        offsets = (i * math.prod(extents[axis + 1 :]) for axis, (i, _) in enumerate(corner))
        indices = reduce(Value.__add__, offsets).broadcast_to((batch, channels, points.dims[2]))
        weight = reduce(Value.__mul__, (weight for _, weight in corner))
        taken = g.step("gather_elements", {"src": flat, "indices": indices}, axis=2)
        terms.append(taken.combine("mul", weight, dtype=floats).where(weight, 0))
    return reduce(Value.__add__, terms).to(x.dtype).reshape((batch, channels, *places))


def _taps(at: Value, mode: str) -> list[tuple[Value, Value]]:
    """Positions and weights."""
    if mode == "nearest":
        return [(at.apply("round"), at.like(1))]
    first = at.apply("floor")
    t, u = at - first, first + 1 - at
    if mode == "linear":
        return [(first, u), (first + 1, t)]
    near = [cubic_near(d, _CUBIC_A) for d in (t, u)]
    far = [cubic_far(d, _CUBIC_A) for d in (t + 1, u + 1)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def _inside(
    at: Value, weight: Value, size: Value, padding: Padding, align_corners: bool
) -> tuple[Value, Value]:
    """The index that a tap reads, and its weight."""
    if padding == "reflection":
        period = ((size - 1) * 2).combine("max", 1) if align_corners else size * 2
        at = at.combine("mod", period)
        at = at.combine("min", (period if align_corners else period - 1) - at)
    clamped = at.combine("max", 0).combine("min", size - 1)
    if padding == "zeros":
        weight = weight.where(clamped.combine("eq", at), 0)
    return clamped.apply("trunc", DType.s64), weight
