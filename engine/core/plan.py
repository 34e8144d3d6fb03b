"""Plans: kernel launches over buffers that get their addresses only when a call runs."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from engine.core.dtypes import Array, Dims, DType
from engine.core.memory import Memory
from schemas.errors import Refusal

FAULT_BIAS = 1 << 40  # kernels add it to a bad value that they report, so that no fault is 0


@dataclass(frozen=True)
class Argument:
    name: str


@dataclass(frozen=True, eq=False)
class Scratch:
    """Lives from the first launch that names it to the last."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class Constant:
    """Known when the primitive is created; `key` names its content."""

    array: Array
    key: str = ""

    @property
    def borrowed(self) -> bool:
        """Whether the memory is a mapped file's, and not the engine's."""
        return isinstance(self.array.base, mmap.mmap)

    def release_pages(self) -> None:
        """A mapped file's pages leave this process, until they are read again."""
        if isinstance(mapping := self.array.base, mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)


Buffer = Argument | Scratch | Constant


@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    md: Memory

    def restrided(self, dims: Dims, strides: Dims, shift: int = 0) -> "Tensor":
        """Another walk over the same buffer, from `shift` elements past this one's start."""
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

    def divided(self, axis: int, parts: int) -> "Tensor":
        """`axis` as two: `parts`, and the rest. If it broadcasts, both do."""
        dims, strides = self.md.dims, self.md.strides
        two = (1, 1) if dims[axis] == 1 else (parts, dims[axis] // parts)
        steps = (strides[axis] * two[1], strides[axis])
        return self.restrided(
            (*dims[:axis], *two, *dims[axis + 1 :]), (*strides[:axis], *steps, *strides[axis + 1 :])
        )

    def permuted(self, *order: int) -> "Tensor":
        dims, strides = self.md.dims, self.md.strides
        return self.restrided(tuple(dims[d] for d in order), tuple(strides[d] for d in order))


@dataclass(frozen=True, slots=True)
class Launch:
    """One kernel over one loop nest, encoded for the driver except for its buffers."""

    kernel: object  # keeps the code loaded
    head: tuple[int, ...]
    # Launches share this tuple where they can: a full garbage collection visits each one.
    buffers: tuple[Buffer, ...]
    offsets: tuple[int, ...]  # of each operand in its buffer, in bytes
    tail: tuple[int, ...]
    thread_bytes: int
    nanoseconds: float  # an estimate, on one core


@dataclass(frozen=True)
class Section:
    """The launches that a nested primitive contributed, for its verbose line."""

    line: str
    start: int
    stop: int


@dataclass(frozen=True)
class Check:
    """A launch writes a bad value here when it meets one; `explain` makes the refusal."""

    slot: Scratch
    explain: Callable[[int], Refusal]


@dataclass
class Plan:
    impl: str = ""
    launches: list[Launch] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    dispatch: list[str] = field(default_factory=list)  # whole verbose lines
    checks: list[Check] = field(default_factory=list)
    nested: list[object] = field(default_factory=list)  # primitives, kept past their eviction
    nbytes: int = 0  # as its budget counted them
