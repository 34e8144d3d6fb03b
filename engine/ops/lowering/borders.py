"""An image inside a border, so that every tap of every window can be read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from primd.engine.ir.expression import Expr, scalar
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder


def bordered(
    build: Builder[Any], src: Expr, windows: Sequence[Window1d], outputs: Dims, fill: float = 0
) -> Tensor:
    """Channels-last floats, from the first tap of the first window to the last of the last."""
    extents = [w.span_of(n) for w, n in zip(windows, outputs, strict=True)]
    md = src.tensors[0].md
    is_inside = all(not w.before and n <= w.extent for w, n in zip(windows, extents, strict=True))
    is_as_stored = src.is_load and md.dtype == build.problem.floats
    if is_inside and is_as_stored and md.is_contiguous_along(1):
        return src.tensors[0]
    return spread(build, src, [(w.before, 1) for w in windows], extents, fill)


def spread(
    build: Builder[Any],
    src: Expr,
    places: Sequence[tuple[int, int]],
    extents: Sequence[int],
    fill: float = 0,
) -> Tensor:
    """A channels-last image of `extents`, which holds `fill` wherever src does not land.

    `places` has (first, step) for each spatial dim: index i goes to `first + i * step`, if it fits.
    """
    src = src.map_tensors(build.unblocked)
    batch, channels, *sizes = src.tensors[0].md.dims
    md = build.dense((batch, channels, *extents), Tag.channels_last(len(extents) + 2))
    copy = build.temporary(md)
    counts, origin, strides = [], [], list(md.strides)
    by_dim = zip(places, extents, sizes, strict=True)
    for dim, ((first, step), extent, size) in enumerate(by_dim, 2):
        start = max(ceil_div(-first, step), 0)
        count = max(min(ceil_div(extent - first, step), size) - start, 0)
        part = partial(Tensor.slice_unless_broadcast, axis=dim, start=start, count=count)
        src = src.map_tensors(part)
        counts.append(count)
        origin.append(first + start * step)
        strides[dim] *= step
    if 0 in counts:
        build.stream(copy, scalar(fill))
        return copy
    inner = Tensor(copy.buffer, md.view((batch, channels, *counts), (0, 0, *origin)))
    if fill or any(step > 1 for _, step in places):
        build.stream(copy, scalar(fill))
    else:
        build.zero_around(inner)
    build.stream(inner.restrided(inner.md.dims, tuple(strides)), src)
    return copy


def with_taps(image: Tensor, windows: Sequence[Window1d], outputs: Dims) -> Tensor:
    """A bordered image as [N, C, outputs..., taps...]."""
    dims, (batch, channel, *steps) = image.md.dims, image.md.strides
    pairs = list(zip(windows, steps, strict=True))
    return image.restrided(
        (*dims[:2], *outputs, *(w.kernel for w in windows)),
        (batch, channel, *(w.stride * s for w, s in pairs), *(w.dilation * s for w, s in pairs)),
    )
