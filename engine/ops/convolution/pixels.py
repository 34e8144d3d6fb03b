"""A convolution's src as the rows of A: one row a pixel, with its channels side by side."""

from collections.abc import Sequence
from functools import partial

from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, round_up
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.bands import Band, reached
from primd.engine.ops.lowering.factors import Factors
from primd.engine.ops.lowering.operands import Panels, Rows, Taps
from primd.schemas.ops.convolution import ConvolutionSpec


def by_pixel(tensor: Tensor, groups: int) -> Tensor:
    """[N, C, spatial...] as [N, spatial..., G, C/G]."""
    return tensor.split_axis(1, groups).permuted(0, *range(3, tensor.md.rank + 1), 1, 2)


def strided_slice(
    tensor: Tensor, ranges: Sequence[tuple[int, int, int]], first_dim: int = 2
) -> Tensor:
    """Takes (first, step, count) along each spatial dim, unless the tensor broadcasts there."""
    dims, strides, shift = list(tensor.md.dims), list(tensor.md.strides), 0
    for dim, (first, step, count) in enumerate(ranges, first_dim):
        if dims[dim] != 1:
            shift += first * strides[dim]
            dims[dim], strides[dim] = count, strides[dim] * step
    return tensor.restrided(tuple(dims), tuple(strides), shift)


class Pixels:
    """src by pixel, copied if the microkernel that `b` is packed for cannot read it in place."""

    def __init__(
        self,
        build: Builder[ConvolutionSpec],
        factors: Factors,
        bands_by_dim: list[list[Band]],
        b: Panels,
    ) -> None:
        self._build, self._dtype = build, factors.product.a
        src, md, groups = factors.a, build["src"].md, build.spec.groups
        # [G, C/G], and the same with the zeros that fill the microkernel's steps and panels.
        self._channels = (groups, md.dims[1] // groups)
        self._padded = (round_up(groups, b.microkernel.groups or 1), b.packed.md.padded[-1])
        self._indices = list(map(reached, bands_by_dim, md.dims[2:]))  # of src, that it holds
        is_unpadded = tuple(map(len, self._indices)) == md.dims[2:]
        is_1x1 = is_unpadded and all(len(x) == len(x[0].taps) == 1 for x in bands_by_dim)
        is_as_stored = src.is_load and md.dtype == self._dtype and self._padded == self._channels
        lone_channel = self._channels[1] == 1 and not b.microkernel.groups
        is_channels_last = not md.is_blocked and (lone_channel or md.strides[1] == 1)
        if is_unpadded and is_as_stored and is_channels_last:
            build.notes.append("1x1: src is read in place" if is_1x1 else "src is read in place")
            self._tensor = by_pixel(build["src"], groups)
            return
        if is_1x1 and not md.is_blocked and any(band.stride > 1 for (band,) in bands_by_dim):
            build.notes.append("1x1: only the pixels that the strides reach are copied")
            ranges = [(band.origin, band.stride, band.outputs) for (band,) in bands_by_dim]
            src = src.map_tensors(lambda tensor: strided_slice(tensor, ranges))
            self._indices = [range(first, first + step * n, step) for first, step, n in ranges]
        self._tensor = self._padded_copy(src)

    def rows(self, box: Sequence[Band]) -> Rows:
        md, extents = self._tensor.md, self._build["src"].md.dims[2:]
        ranges, taps = [], []
        for dim, (band, held, extent) in enumerate(
            zip(box, self._indices, extents, strict=True), 1
        ):
            ranges.append((held.index(band.origin), band.stride // held.step, band.outputs))
            indices = band.taps if band.phases == 1 else range(len(band.taps))
            a_bytes = band.spacing * md.strides[dim] * md.dtype.size
            taps.append(Taps(indices, a_bytes, partial(band.taps_inside, extent)))
        return Rows(strided_slice(self._tensor, ranges, first_dim=1), taps)

    def _padded_copy(self, src: Expr) -> Tensor:
        """Indices outside src hold zeros."""
        build, dtype, tensor = self._build, self._dtype, src.tensors[0]
        md, groups = tensor.md, build.spec.groups
        batch, _, *extents = md.dims
        padded_extents = [len(x) for x in self._indices]
        offsets = [max(-x.start, 0) for x in self._indices]
        padded = Memory.dense((batch, *padded_extents, *self._padded), dtype)
        copy = padded.view((batch, *padded_extents, *self._channels), (0,) * padded.rank)
        needs_only_padding = not md.is_blocked and md.strides[1] <= 1 and md.dtype == dtype
        is_reorder = dtype == DType.f32 and (src.is_load or tensor == build["src"])
        if is_reorder and not needs_only_padding and self._padded[1] == self._channels[1]:
            # It is nested, so that it has a verbose line of its own.
            dims = (batch, self._padded[0] * self._padded[1], *padded_extents)
            outer = Memory.dense(dims, dtype, Tag.channels_last(md.rank))
            inner = build.temporary(outer.view(md.dims, (0, 0, *offsets)))
            build.notes.append(f"src is reordered to f32 {outer.layout} first")
            build.zero_around(inner)
            build.reorder(tensor, inner, {"src": "src"})
            return Tensor(inner.buffer, copy)
        view = padded.view((batch, *extents, *self._channels), (0, *offsets, 0, 0))
        pixels = src.map_tensors(lambda x: by_pixel(build.unblocked(x), groups))
        return Tensor(build.packed(pixels, view).buffer, copy)
