"""Memory descriptors: where each logical element lies in a buffer."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.axes import with_size
from primd.engine.layout.cached import cached_property
from primd.engine.layout.dtypes import Dims, DType, ceil_div
from primd.engine.layout.tags import Tag
from primd.schemas.dims import spelled

_ENUMERABLE = 1 << 22  # elements whose offsets may be listed to look for an overlap


class Level(NamedTuple):
    """One digit of an index along a dim. Adding `unit` to the index adds `stride` to the offset.

    In nChw8c, C has two: Level(8, H * W * 8) for the block, and Level(1, 1) within it.
    """

    unit: int
    stride: int


Levels = tuple[tuple[Level, ...], ...]  # for each dim, most significant first


@dataclass(frozen=True)
class Memory:
    """A tensor of `dims` that starts at the index `origin` in one of `parent` dims.

    `layout`, a tag or strides, is the parent's. Unless this is a view, the two are one tensor.
    """

    dims: Dims
    dtype: DType
    layout: Tag | Dims
    parent: Dims
    origin: Dims
    offset: int = 0
    # A second shape in which a call may send the tensor.
    alternative_shape: Dims | None = field(default=None, compare=False, repr=False)
    # Replaces `layout` where no tag can describe the blocks. Only plans make such descriptors.
    own_levels: Levels = ()

    # A plan meets the same few layouts at every step. Sharing them computes each property once.
    @staticmethod
    @lru_cache(1024)
    def dense(dims: Dims, dtype: DType = DType.f32, tag: Tag | None = None) -> "Memory":
        return Memory(dims, dtype, tag or Tag.row_major(len(dims)), dims, (0,) * len(dims))

    @staticmethod
    @lru_cache(1024)
    def strided(dims: Dims, dtype: DType, strides: Dims, offset: int = 0) -> "Memory":
        # Nothing ever steps along a dim of size 1, so its stride is made canonical.
        strides = tuple([1 if n == 1 else s for n, s in zip(dims, strides, strict=True)])
        return Memory(dims, dtype, strides, dims, (0,) * len(dims), offset)

    @staticmethod
    def of_levels(dims: Dims, dtype: DType, levels: Levels, offset: int = 0) -> "Memory":
        strided = Memory.strided(dims, dtype, tuple(x[0].stride for x in levels), offset)
        return replace(strided, own_levels=levels) if max(map(len, levels)) > 1 else strided

    @staticmethod
    def grouped(dims: Dims, dtype: DType, groups: Dims) -> "Memory":
        """A row-major tensor with one element for each group, repeated to fill `dims`."""
        counts = tuple([n // size for n, size in zip(dims, groups, strict=True)])
        if counts == dims:
            return Memory.dense(dims, dtype)
        levels = tuple(
            (Level(size, stride), Level(1, 0)) if size > 1 else (Level(1, stride),)
            for size, stride in zip(groups, Memory.dense(counts).strides, strict=True)
        )
        return Memory.of_levels(dims, dtype, levels)

    def view(self, dims: Dims, offsets: Dims) -> "Memory":
        origin = tuple([a + b for a, b in zip(self.origin, offsets, strict=True)])
        rest = (self.offset, self.alternative_shape, self.own_levels)
        return Memory(dims, self.dtype, self.layout, self.parent, origin, *rest)

    def slice(self, axis: int, start: int, count: int) -> "Memory":
        dims = with_size(self.dims, axis, count)
        return self.view(dims, (0,) * axis + (start,) + (0,) * (self.rank - axis - 1))

    def stepped(self, axis: int, start: int, count: int, step: int) -> "Memory":
        """As `slice`, with any step. It is given by strides, so the layout has no blocks."""
        stride, dims = self.strides[axis], with_size(self.dims, axis, count)
        strides = with_size(self.strides, axis, stride * step)
        return Memory.strided(dims, self.dtype, strides, self.start + start * stride)

    def with_rank(self, rank: int) -> "Memory":
        """The same elements behind leading dims of size 1, as NumPy aligns them."""
        extra = rank - self.rank
        if extra <= 0:
            return self
        assert not self.own_levels
        ones = (1,) * extra
        layout = self.layout
        if isinstance(layout, Tag):
            order = (*range(extra), *(d + extra for d in layout.order))
            layout = Tag(order, tuple((d + extra, size) for d, size in layout.blocks))
        else:
            layout = ones + layout
        origin = (0,) * extra + self.origin
        return Memory(ones + self.dims, self.dtype, layout, ones + self.parent, origin, self.offset)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def count(self) -> int:
        return math.prod(self.dims)

    @property
    def is_view(self) -> bool:
        return self.dims != self.parent

    @property
    def is_blocked(self) -> bool:
        return bool(self.layout.blocks if isinstance(self.layout, Tag) else self.own_levels)

    @cached_property
    def padded(self) -> Dims:
        """The parent's dims, rounded up to full blocks."""
        if not isinstance(self.layout, Tag) or not self.layout.blocks:
            return self.parent
        blocks = map(self.layout.block, range(self.rank))
        return tuple(ceil_div(n, b) * b for n, b in zip(self.parent, blocks, strict=True))

    @cached_property
    def shape(self) -> Dims:
        """The buffer's shape, in elements."""
        tag = self.layout
        if isinstance(tag, Tag):
            if not tag.blocks:
                return tuple([self.parent[d] for d in tag.order])
            outer = (self.padded[d] // tag.block(d) for d in tag.order)
            return (*outer, *(size for _, size in tag.blocks))
        if 0 in self.parent:
            return (0,)
        return (self.offset + 1 + sum((n - 1) * s for n, s in zip(self.parent, tag, strict=True)),)

    @cached_property
    def wire_shape(self) -> Dims:
        return ((math.prod(self.shape) + 1) // 2,) if self.dtype.bits == 4 else self.shape

    @property
    def flat_payload(self) -> "Memory":
        """All of the buffer, gaps and padding included, in elements that a kernel can copy."""
        return Memory.dense((math.prod(self.wire_shape),), DType.exactly(self.dtype.numpy))

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.wire_shape) * self.dtype.size

    @cached_property
    def has_gaps(self) -> bool:
        """Whether the buffer holds more than the elements and their block padding."""
        if isinstance(self.layout, Tag):
            return self.is_view
        return self.count != self.shape[0]

    @cached_property
    def levels(self) -> Levels:
        if not isinstance(self.layout, Tag):
            return self.own_levels or tuple((Level(1, stride),) for stride in self.layout)
        owners = (*self.layout.order, *(dim for dim, _ in self.layout.blocks))
        levels: list[list[Level]] = [[] for _ in self.dims]
        units, stride = [1] * self.rank, 1
        for dim, size in zip(reversed(owners), reversed(self.shape), strict=True):
            levels[dim].insert(0, Level(units[dim], stride))
            units[dim] *= size or 1
            stride *= size
        return tuple(map(tuple, levels))

    @property
    def order(self) -> Dims:
        """The dims from outermost to innermost; a blocked dim counts where its last block is."""
        return tuple(sorted(range(self.rank), key=lambda dim: -self.levels[dim][-1].stride))

    def offset_along(self, dim: int, index: int) -> int:
        """What `index` along `dim` adds to an element's offset; a dim of size 1 broadcasts."""
        index = self.origin[dim] + (index if self.dims[dim] != 1 else 0)
        total = 0
        for unit, stride in self.levels[dim]:
            digit, index = divmod(index, unit)
            total += digit * stride
        return total

    @cached_property
    def start(self) -> int:
        """The offset of the first element."""
        return self.offset + sum([self.offset_along(d, 0) for d, n in enumerate(self.origin) if n])

    @cached_property
    def strides(self) -> Dims:
        """For a layout without blocks. A dim of size 1 gets 0, so that it broadcasts."""
        assert not self.is_blocked
        layout = self.layout
        if isinstance(layout, Tag):
            strides, stride = [0] * self.rank, 1
            for dim in reversed(layout.order):
                strides[dim], stride = stride, stride * self.parent[dim]
            layout = tuple(strides)
        return tuple([0 if n == 1 else s for n, s in zip(self.dims, layout, strict=True)])

    def is_contiguous_along(self, axis: int) -> bool:
        return not self.is_blocked and (self.strides[axis] == 1 or self.dims[axis] == 1)

    def overlaps_itself(self) -> bool:
        if isinstance(self.layout, Tag) or self.count == 0:
            return False
        axes = sorted((s, n) for n, s in zip(self.dims, self.strides, strict=True) if n > 1)
        reach, nested = 0, True
        for stride, extent in axes:
            nested = nested and stride > reach
            reach += (extent - 1) * stride
        if nested or self.count > min(reach + 1, _ENUMERABLE):
            return not nested
        checkpoint(self.count * 1e-7)
        offsets = np.zeros(1, np.int64)
        for stride, extent in axes:  # interleaved dims can still miss each other
            offsets = np.add.outer(offsets, np.arange(extent) * stride).ravel()
        offsets.sort()
        return bool((offsets[1:] == offsets[:-1]).any())

    def to_json(self) -> dict[str, Any]:
        """The canonical spelling: a valid md, without its defaults."""
        md: dict[str, Any] = {"dims": list(map(spelled, self.parent)), "dtype": str(self.dtype)}
        if not isinstance(self.layout, Tag):
            md["strides"] = list(self.layout)
        elif not self.layout.is_row_major:
            md["tag"] = str(self.layout)
        if self.offset:
            md["offset"] = self.offset
        if self.is_view:
            md["view"] = {"dims": list(map(spelled, self.dims)), "offsets": list(self.origin)}
        return md
