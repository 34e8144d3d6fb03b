"""Plans: kernel launches over buffers that get their addresses only when a call runs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from engine.core.dtypes import Array, Dims
from engine.core.memory import Memory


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
    borrowed: bool = False  # the memory is a mapped file's, not the engine's


Buffer = Argument | Scratch | Constant


@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    md: Memory

    def restrided(self, dims: Dims, strides: Dims, shift: int = 0) -> "Tensor":
        """Another walk over the same buffer, from `shift` elements past this one's start."""
        md = Memory.strided(dims, self.md.dtype, strides, self.md.start + shift)
        return Tensor(self.buffer, md)

    def slice(self, axis: int, start: int, count: int) -> "Tensor":
        return Tensor(self.buffer, self.md.slice(axis, start, count))

    def with_rank(self, rank: int) -> "Tensor":
        return Tensor(self.buffer, self.md.with_rank(rank))

    def expanded(self, axis: int, count: int = 1) -> "Tensor":
        """With `count` dims of size 1 before `axis`."""
        dims, strides = self.md.dims, self.md.strides
        return self.restrided(
            (*dims[:axis], *[1] * count, *dims[axis:]),
            (*strides[:axis], *[0] * count, *strides[axis:]),
        )

    def permuted(self, *order: int) -> "Tensor":
        dims, strides = self.md.dims, self.md.strides
        return self.restrided(tuple(dims[d] for d in order), tuple(strides[d] for d in order))


@dataclass(frozen=True)
class Launch:
    """One kernel over one loop nest, encoded for the driver except for its buffers."""

    kernel: object  # keeps the code loaded
    head: tuple[int, ...]
    places: tuple[tuple[Buffer, int], ...]  # each operand's buffer, and its offset in bytes
    tail: tuple[int, ...]
    thread_bytes: int
    nanoseconds: float  # an estimate, on one core

    def rebound(self, bind: Callable[[Buffer], Buffer]) -> "Launch":
        return replace(self, places=tuple((bind(b), offset) for b, offset in self.places))


@dataclass(frozen=True)
class Section:
    """The launches that a nested primitive contributed, for its verbose line."""

    line: str
    start: int
    stop: int


@dataclass(frozen=True)
class Check:
    """A launch writes a fault here when it meets bad data; `explain` makes the refusal."""

    slot: Scratch
    explain: Callable[[int], Exception]


@dataclass
class Plan:
    impl: str = ""
    launches: list[Launch] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    dispatch: list[str] = field(default_factory=list)  # whole verbose lines
    checks: list[Check] = field(default_factory=list)
    nested: list[object] = field(default_factory=list)  # primitives, kept past their eviction
