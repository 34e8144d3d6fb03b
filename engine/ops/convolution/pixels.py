"""A convolution's src as the rows of A: one row a pixel, with its channels side by side."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from primd.engine.cpu.kernels.gemm.row_tables import MAX_SORTED_CLASSES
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

_LEAST_ROWS = 2.5  # a strip of fewer rows is no faster, since it must still read B
_COST_OF_A_COPY = 0.02  # at the least, as a share of the products
_MAX_SKIPPING_TERMS = 1 << 22  # over all the classes, each of which has its own list of segments


def by_pixel(tensor: Tensor, groups: int) -> Tensor:
    """[N, C, spatial...] as [N, spatial..., G, C/G]."""
    return tensor.split_axis(1, groups).permuted(0, *range(3, tensor.md.rank + 1), 1, 2)


def strided_slice(tensor: Tensor, ranges: Sequence[tuple[int, int, int]]) -> Tensor:
    """Takes (first, step, count) along each spatial dim, unless the tensor broadcasts there."""
    dims, strides, shift = list(tensor.md.dims), list(tensor.md.strides), 0
    for dim, (first, step, count) in enumerate(ranges, 2):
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
        # Along each spatial dim, the indices of src that `_tensor` holds, padding included.
        self._indices = list(map(reached, bands_by_dim, md.dims[2:]))
        is_unpadded = tuple(map(len, self._indices)) == md.dims[2:]
        self._skips_taps = not is_unpadded and self._is_worth_skipping(bands_by_dim, b)
        if self._skips_taps:
            build.notes.append("taps that fall in the padding are skipped")
            self._indices = list(map(range, md.dims[2:]))
        is_1x1 = is_unpadded and all(len(x) == len(x[0].taps) == 1 for x in bands_by_dim)
        is_as_stored = src.is_load and md.dtype == self._dtype and self._padded == self._channels
        lone_channel = self._channels[1] == 1 and not b.microkernel.groups
        is_channels_last = not md.is_blocked and (lone_channel or md.strides[1] == 1)
        if (is_unpadded or self._skips_taps) and is_as_stored and is_channels_last:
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
        dims, strides, shift, taps = list(md.dims), list(md.strides), 0, []
        for dim, (band, held) in enumerate(zip(box, self._indices, strict=True), 1):
            shift += (band.origin - held.start) // held.step * md.strides[dim]
            dims[dim], strides[dim] = band.outputs, band.stride // held.step * md.strides[dim]
            indices = band.taps if band.phases == 1 else range(len(band.taps))
            a_bytes = band.spacing * md.strides[dim] * md.dtype.size
            taps.append(Taps(indices, a_bytes, band.classes(extents[dim - 1])))
        first = self._tensor.restrided(tuple(dims), tuple(strides), shift)
        return Rows(first, taps, is_padded=not self._skips_taps)

    def _is_worth_skipping(self, bands_by_dim: list[list[Band]], b: Panels) -> bool:
        """Whether to skip the taps in the padding, or else to copy src inside a border of zeros.

        It is judged on one image, since the order of a sum must not depend on the batch.
        """
        src, dst = self._build["src"].md, self._build["dst"].md
        classes = [
            [band.classes(extent) for band in along]
            for along, extent in zip(bands_by_dim, src.dims[2:], strict=True)
        ]
        count = math.prod(max(len(x.outputs) for x in along) for along in classes)
        if count > MAX_SORTED_CLASSES:
            return False
        if math.prod((*src.dims[:2], *map(len, self._indices))) > src.count + dst.count:
            return True  # the copy would be mostly padding
        if b.microkernel.is_tiled:
            return False  # tiles would be left with few rows, at uneven pitches
        firsts = [along[0] for along in classes]  # the other phases are much the same
        rows = reduce(np.multiply.outer, [x.outputs.astype(float) for x in firsts])
        taps = reduce(np.multiply.outer, [(x.stops - x.firsts).astype(float) for x in firsts])
        all_taps = math.prod(len(along[0].taps) for along in bands_by_dim)
        if count * all_taps * self._channels[1] > _MAX_SKIPPING_TERMS:
            return False
        with_skipping = (np.maximum(rows, _LEAST_ROWS) * taps).sum()
        return bool(with_skipping <= (1 + _COST_OF_A_COPY) * rows.sum() * all_taps)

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
        if self._channels[1] == 1 and self._padded[1] * dtype.size == DType.s32.size > dtype.size:
            # As s32, a lone channel moves in whole vectors. Its upper bits meet zeros in B.
            words = Memory.dense((*padded.dims[:-1], 1), DType.s32)
            view = words.view(view.dims, view.origin)
        return Tensor(build.packed(pixels, view).buffer, copy)
