"""Buffers, which get their addresses only when a call runs, and tensors that lie in them."""

import mmap
from dataclasses import dataclass, replace
from typing import NamedTuple

from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory


class Buffer:
    is_constant = False  # whether its content is known before any call

    @property
    def key(self) -> str:
        """Names a constant's content."""
        return ""


@dataclass(frozen=True)
class Argument(Buffer):
    """A call's tensor. In a nested primitive's plan, it stands for whatever its parent gives."""

    name: str
    is_constant: bool = False
    has_reduced_range: bool = False  # see `Planner.has_reduced_range`


@dataclass(eq=False)  # not frozen, which would triple the time to make one
class Scratch(Buffer):
    """Lives from the first launch that names it to the last."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class Constant(Buffer):
    array: Array
    key: str = ""
    is_constant = True

    @property
    def is_mapped(self) -> bool:
        """Whether the memory is a file's, and not the engine's."""
        return isinstance(self.array.base, mmap.mmap)

    def release_pages(self) -> None:
        """A mapped file's pages leave this process, until they are read again."""
        if isinstance(mapping := self.array.base, mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)


@dataclass(frozen=True)
class Deferred(Buffer):
    """A model's constant, which is loaded by `name` only if a plan has to read it."""

    name: str
    key: str = ""
    is_constant = True


@dataclass(frozen=True, eq=False)
class Sizes(Buffer):
    """A few integers that follow from the inputs' sizes. Each plan gets them as a constant."""

    values: Dims
    dtype: DType


class Tensor(NamedTuple):
    buffer: Buffer
    md: Memory

    def restrided(self, dims: Dims, strides: Dims, shift: int = 0) -> "Tensor":
        """As NumPy's `as_strided`, starting `shift` elements past this tensor's start."""
        md = Memory.strided(dims, self.md.dtype, strides, self.md.start + shift)
        return Tensor(self.buffer, md)

    def read_as(self, dtype: str | None) -> "Tensor":
        """The same bytes, as another dtype of the same size."""
        return Tensor(self.buffer, replace(self.md, dtype=DType(dtype))) if dtype else self

    def slice(self, axis: int, start: int, count: int) -> "Tensor":
        return Tensor(self.buffer, self.md.slice(axis, start, count))

    def slice_unless_broadcast(self, axis: int, start: int, count: int) -> "Tensor":
        """The part of an operand that goes with a slice of dst."""
        return self if self.md.dims[axis] == 1 else self.slice(axis, start, count)

    def expanded(self, axis: int, count: int = 1) -> "Tensor":
        """With `count` dims of size 1 before `axis`."""
        dims, strides = self.md.dims, self.md.strides
        return self.restrided(
            (*dims[:axis], *[1] * count, *dims[axis:]),
            (*strides[:axis], *[0] * count, *strides[axis:]),
        )

    def reshaped(self, dims: Dims) -> "Tensor":
        """For a tensor that is dense and row-major."""
        return Tensor(self.buffer, Memory.dense(dims, self.md.dtype))

    def split_axis(self, axis: int, parts: int) -> "Tensor":
        """With 2 parts, an axis of 6 becomes [2, 3]. One that broadcasts becomes [1, 1]."""
        dims, strides = self.md.dims, self.md.strides
        two = (1, 1) if dims[axis] == 1 else (parts, dims[axis] // parts)
        steps = (strides[axis] * two[1], strides[axis])
        return self.restrided(
            (*dims[:axis], *two, *dims[axis + 1 :]), (*strides[:axis], *steps, *strides[axis + 1 :])
        )

    def reversed(self, axis: int) -> "Tensor":
        dims, strides = self.md.dims, self.md.strides
        backwards = (*strides[:axis], -strides[axis], *strides[axis + 1 :])
        return self.restrided(dims, backwards, (dims[axis] - 1) * strides[axis])

    def permuted(self, *order: int) -> "Tensor":
        dims, strides = self.md.dims, self.md.strides
        return self.restrided(tuple(dims[d] for d in order), tuple(strides[d] for d in order))
