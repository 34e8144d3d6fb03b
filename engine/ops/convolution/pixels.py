"""A convolution's src as the rows of A: one row a pixel, with its channels side by side."""

from collections.abc import Sequence

from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, round_up
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.bands import Band, reached
from primd.engine.ops.lowering.factors import Factors
from primd.schemas.ops.convolution import ConvolutionSpec


def by_pixel(tensor: Tensor, groups: int) -> Tensor:
    """[N, C, spatial...] as [G, N, spatial..., C/G]."""
    return tensor.split_axis(1, groups).permuted(1, 0, *range(3, tensor.md.rank + 1), 2)


def strided_slice(tensor: Tensor, ranges: Sequence[tuple[int, int, int]]) -> Tensor:
    """Takes (first, step, count) along each spatial dim, unless the tensor broadcasts there.

    The spatial dims start at dim 2, both before and after `by_pixel`.
    """
    dims, strides, shift = list(tensor.md.dims), list(tensor.md.strides), 0
    for dim, (first, step, count) in enumerate(ranges, 2):
        if dims[dim] != 1:
            shift += first * strides[dim]
            dims[dim], strides[dim] = count, strides[dim] * step
    return tensor.restrided(tuple(dims), tuple(strides), shift)


def source_pixels(
    build: Builder[ConvolutionSpec], factors: Factors, bands_by_dim: list[list[Band]]
) -> tuple[Tensor, list[list[Band]]]:
    """src by pixel, copied if the microkernel cannot read it, and the bands that index that."""
    src, groups, product = factors.src, build.spec.groups, factors.product
    md = build["src"].md
    channels = md.dims[1] // groups
    padded_channels = round_up(channels, product.k_per_step)
    indices = list(map(reached, bands_by_dim, md.dims[2:]))
    is_unpadded = tuple(map(len, indices)) == md.dims[2:]
    is_1x1 = is_unpadded and all(len(along) == len(along[0].taps) == 1 for along in bands_by_dim)
    needs_no_conversion = src.is_load and md.dtype == product.a and padded_channels == channels
    is_channels_last = not md.is_blocked and (channels == 1 or md.strides[1] == 1)
    if is_unpadded and needs_no_conversion and is_channels_last:
        build.notes.append("1x1: src is read in place" if is_1x1 else "src is read in place")
        return by_pixel(build["src"], groups), bands_by_dim
    if is_1x1 and not md.is_blocked and any(band.stride > 1 for (band,) in bands_by_dim):
        build.notes.append("1x1: only the pixels that the strides reach are copied")
        ranges = [(band.origin, band.stride, band.outputs) for (band,) in bands_by_dim]
        src = src.map_tensors(lambda tensor: strided_slice(tensor, ranges))
        bands_by_dim = [[band._replace(origin=0, stride=1)] for (band,) in bands_by_dim]
        indices = [range(band.outputs) for (band,) in bands_by_dim]
    in_the_copy = [
        [band._replace(origin=band.origin - copied.start) for band in along]
        for along, copied in zip(bands_by_dim, indices, strict=True)
    ]
    return _padded_copy(build, src, product.a, indices, padded_channels), in_the_copy


def _padded_copy(
    build: Builder[ConvolutionSpec],
    src: Expr,
    dtype: DType,
    indices: list[range],
    padded_channels: int,
) -> Tensor:
    """`src` by pixel, at `indices` along each spatial dim. Those outside src hold zeros."""
    groups, tensor = build.spec.groups, src.tensors[0]
    md = tensor.md
    batch, channels, *extents = md.dims
    padded_extents, offsets = [len(x) for x in indices], [-x.start for x in indices]
    needs_only_padding = not md.is_blocked and md.strides[1] <= 1 and md.dtype == dtype
    is_reorder = dtype == DType.f32 and (src.is_load or tensor == build["src"])
    if is_reorder and not needs_only_padding:  # nested, so that it has a verbose line of its own
        padded = Memory.dense((batch, channels, *padded_extents), dtype, Tag.channels_last(md.rank))
        inner = build.temporary(padded.view(md.dims, (0, 0, *offsets)))
        build.notes.append(f"src is reordered to f32 {padded.layout} first")
        build.zero_around(inner)
        build.reorder(tensor, inner, {"src": "src"})
        return by_pixel(Tensor(inner.buffer, padded), groups)
    rank = len(extents)
    groups_before_channels = Tag((*range(1, rank + 2), 0, rank + 2))
    padded_dims = (groups, batch, *padded_extents, padded_channels)
    padded = Memory.dense(padded_dims, dtype, groups_before_channels)
    view = padded.view((groups, batch, *extents, channels // groups), (0, 0, *offsets, 0))
    pixels = src.map_tensors(lambda x: by_pixel(build.unblocked(x), groups))
    return Tensor(build.packed(pixels, view).buffer, padded)
