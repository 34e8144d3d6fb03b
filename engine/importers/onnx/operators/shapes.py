"""Operators that rearrange elements. Most become strides."""

import itertools
import math
from typing import Literal

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value, concatenate
from primd.engine.ir.signature import checked_axis
from primd.engine.layout.broadcast import broadcast_together
from primd.engine.layout.dtypes import ceil_div


def _listed(g: Graph, given: Value | None, attribute: list[int] | None) -> list[int] | None:
    """Later opsets made inputs of many attributes."""
    return g.numbers(given) if given else attribute


@operator("Reshape")
def reshape(g: Graph, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = enumerate(g.numbers(shape))
    dims = [x.dims[axis] if n == 0 and not allowzero else n for axis, n in sizes]
    if dims.count(-1) == 1 and (rest := -math.prod(dims)) > 0 and x.count % rest == 0:
        dims[dims.index(-1)] = x.count // rest
    return x.reshape(dims)


@operator("Flatten")
def flatten(g: Graph, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape((math.prod(x.dims[:axis]), math.prod(x.dims[axis:])))


@operator("Squeeze")
def squeeze(
    g: Graph, x: Value, given: Value | None = None, *, axes: list[int] | None = None
) -> Value:
    listed = _listed(g, given, axes)
    return x.without(map(x.axis, listed) if listed else (a for a, n in enumerate(x.dims) if n == 1))


@operator("Unsqueeze")
def unsqueeze(
    g: Graph, x: Value, given: Value | None = None, *, axes: list[int] | None = None
) -> Value:
    listed, dims = _listed(g, given, axes) or [], list(x.dims)
    for axis in sorted(checked_axis(int(axis), x.rank + len(listed)) for axis in listed):
        dims.insert(axis, 1)
    return x.reshape(dims)


@operator("Transpose")
def transpose(g: Graph, x: Value, *, perm: list[int] | None = None) -> Value:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@operator("Expand")
def expand(g: Graph, x: Value, shape: Value) -> Value:
    return x.broadcast_to(broadcast_together({"input": x.dims, "shape": tuple(g.numbers(shape))}))


@operator("Tile")
def tile(g: Graph, x: Value, repeats: Value) -> Value:
    for axis, (count, n) in enumerate(zip(g.numbers(repeats), x.dims, strict=True)):
        if count != 1:
            before, after = x.dims[:axis], x.dims[axis + 1 :]
            copies = x.reshape((*before, 1, n, *after)).broadcast_to((*before, count, n, *after))
            x = copies.reshape((*before, count * n, *after))
    return x


@operator("Concat")
def concat(g: Graph, *values: Value, axis: int) -> Value:
    filled = [x for x in values if x.count] or values  # an empty one may have any dims
    return concatenate(filled, filled[0].axis(axis))


@operator("Split")
def split_(
    g: Graph,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: list[int] | None = None,
    num_outputs: int = 0,
) -> list[Value]:
    axis, count = x.axis(axis), num_outputs or g.output_count
    extent, sizes = x.dims[axis], _listed(g, given, split)
    g.limits.check("max_nodes", count, "pieces")
    if not sizes:
        sizes = [ceil_div(extent, count)] * (count - 1)
        sizes.append(extent - sum(sizes))
    if sum(sizes) != extent or any(n < 0 for n in sizes):
        raise ValueError(f"the sizes {sizes} do not add up to {extent}")
    cuts = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x.slice(axis, start, stop) for start, stop in cuts]


@operator("Slice")
def slice_(
    g: Graph,
    x: Value,
    firsts: Value | None = None,
    lasts: Value | None = None,
    given_axes: Value | None = None,
    strides: Value | None = None,
    *,
    starts: list[int] | None = None,
    ends: list[int] | None = None,
    axes: list[int] | None = None,
) -> Value:
    starts, ends = _listed(g, firsts, starts) or [], _listed(g, lasts, ends) or []
    axes = _listed(g, given_axes, axes) or list(range(len(starts)))
    steps = _listed(g, strides, None) or [1] * len(starts)
    for axis, start, stop, step in zip(map(x.axis, axes), starts, ends, steps, strict=True):
        extent, step = x.dims[axis], max(min(int(step), 2**48), -(2**48))
        start, stop = (n + extent if n < 0 else n for n in (start, stop))
        if step > 0 or extent == 0:
            x = x.slice(axis, min(max(start, 0), extent), min(max(stop, 0), extent), abs(step))
        else:
            end = None if stop < 0 else min(stop, extent - 1)
            x = x.slice(axis, min(max(start, 0), extent - 1), end, step)
    return x


@operator("Pad")
def pad(
    g: Graph,
    x: Value,
    given: Value | None = None,
    filling: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    pads: list[int] | None = None,
    value: float = 0.0,
) -> Value:
    widths = _listed(g, given, pads) or []
    before, after, half = [0] * x.rank, [0] * x.rank, len(widths) // 2
    padded = map(x.axis, g.numbers(axes) if axes else range(x.rank))
    for axis, left, right in zip(padded, widths[:half], widths[half:], strict=True):
        n = x.dims[axis]
        x = x.slice(axis, max(-left, 0), max(n + min(right, 0), 0))
        # What is cut off beyond the data comes out of the other side's padding.
        before[axis] = max(left + min(n + right, 0), 0)
        after[axis] = max(right + min(n + left, 0), 0)
    if not any(before + after):
        return x
    filling = filling if filling and filling.count else g.constant(value, x.dtype)
    inputs = {"src": x, "value": filling.reshape(()) if mode == "constant" else None}
    return g.step("pad", inputs, alg=mode, padding_l=before, padding_r=after)


@operator("DepthToSpace")
def depth_to_space(
    g: Graph, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (n, c, h, w), b = x.dims, blocksize
    if mode == "DCR":
        blocks = x.reshape((n, b, b, c // b**2, h, w)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((n, c // b**2, b, b, h, w)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((n, c // b**2, h * b, w * b))


@operator("SpaceToDepth")
def space_to_depth(
    g: Graph, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (n, c, h, w), b = x.dims, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape((n, c, h // b, b, w // b, b)).transpose(order)
    return blocks.reshape((n, c * b * b, h // b, w // b))
