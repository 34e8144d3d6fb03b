"""Reading and writing vectors along a row of any stride and dtype.

There are no masked tails. A row's last vector steps back to overlap the one before it, which is
safe because no output shares memory with an input, and a row shorter than a register gets a kernel
with fewer lanes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from primd.engine.cpu.jit.convert import STORAGE, narrow, widen
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import (
    F32,
    I32,
    Number,
    Type,
    Value,
    Vec,
    at_most,
    fma,
    lane_indices,
    pack,
    where,
)
from primd.engine.layout.dtypes import DType
from primd.engine.layout.space import Operand

_MODERATE = 2.0**64  # `Row.divide` takes the reciprocal of a divisor within this factor of 1


class Pattern(StrEnum):
    """An operand's stride along the vector: 1, 0, or any other."""

    unit = "unit"
    broadcast = "broadcast"
    strided = "strided"


class Span(NamedTuple):
    """`lanes` elements from `start`. Those before `fresh` were in the previous span too.

    A row of 10 in vectors of 4 ends with the span that has a start of 6 and a fresh of 8.
    """

    start: Value
    lanes: int
    fresh: Value

    @property
    def may_overlap(self) -> bool:
        return self.fresh is not self.start

    def fresh_lanes(self) -> Value:
        """A mask for reductions, which must not count the overlap twice."""
        return lane_indices(self.start.code, self.lanes) >= (self.fresh - self.start).to(I32)


Reader = Callable[[Span], Vec]  # gives the values of one row


def lanes_for(extent: int, isa: Isa) -> int:
    """The widest vector that a row of `extent` elements fills."""
    return next(lanes for lanes in (isa.lanes, 8, 4, 1) if lanes <= min(max(extent, 1), isa.lanes))


def spans(
    f: Function, count: Value, lanes: int, unroll: int = 1, first: Number = 0
) -> Iterator[Span]:
    """Emits the loops that cover `first` up to `count`, and yields a span inside each of them.

    The first loop takes `unroll` vectors at a time, and the second takes one. `count` is at least
    `lanes`.
    """
    done = first
    if unroll > 1 and lanes > 1:
        wide = lanes * unroll
        done = count - count % wide
        with f.loop(done, start=first, step=wide) as start:
            yield Span(start, wide, start)
    last = count - lanes
    with f.loop(count, start=done, step=lanes) as start:
        yield Span(at_most(start, last), lanes, start)


@dataclass(frozen=True)
class Access:
    """All that code must know about an operand: its dtype, and how it lies along the vector."""

    dtype: DType
    pattern: Pattern = Pattern.unit

    @staticmethod
    def of(operand: Operand, axis: int) -> "Access":
        patterns = {0: Pattern.broadcast, 1: Pattern.unit}
        return Access(operand.dtype, patterns.get(operand.strides[axis], Pattern.strided))

    @staticmethod
    def of_output(operand: Operand, axis: int) -> "Access":
        """An output has a stride of 0 only where it has one element, which is then contiguous."""
        access = Access.of(operand, axis)
        return Access(access.dtype) if access.pattern == Pattern.broadcast else access

    def row(self, k: KernelCode, name: str, along: str, at: dict[str, Value]) -> "Row":
        """The operand's row that runs `along` one axis of the tile, `at` indices on others."""
        pointer = k.pointer(name)
        for axis, index in at.items():
            pointer += index * k.stride(name, axis)
        return Row(self, pointer, k.stride(name, along))


class Row:
    """Loads and stores spans of one operand. The `_stored` methods move bits, unconverted."""

    def __init__(self, access: Access, pointer: Value, stride: Number = 0) -> None:
        self.dtype, self._pattern = access.dtype, access.pattern
        self._type = STORAGE[access.dtype]
        self._pointer = pointer
        self._stride = stride if self._pattern == Pattern.strided else self.dtype.size
        if self._pattern == Pattern.broadcast:  # loaded once for the row; LLVM drops it if unused
            self._stored = pack([pointer.load(self._type)])
            self._as_f32 = widen(self._stored, self.dtype)
            self._reciprocal, size = 1.0 / self._as_f32, abs(self._as_f32[0])
            self._is_moderate = (size > 1 / _MODERATE) & (size < _MODERATE)

    def load(self, span: Span, element: Type = F32) -> Vec:
        if self._pattern == Pattern.broadcast and element == F32:
            return self._as_f32.shuffle([0] * span.lanes)
        return widen(self.load_stored(span), self.dtype, element)

    def divide(self, x: Vec) -> Vec:
        """x / this row's one value, by its reciprocal and Markstein's correction, which is exact.

        Only a quotient that underflows may differ, so this is for one that becomes an integer.
        """
        quotient = x.code.variable(x)
        divisor, reciprocal = (y.shuffle([0] * x.lanes) for y in (self._as_f32, self._reciprocal))
        with x.code.when(self._is_moderate):
            first = x * reciprocal
            corrected = fma(fma(-first, divisor, x), reciprocal, first)
            quotient.value = where(corrected.is_nan(), first, corrected)  # as after an overflow
        with x.code.when(self._is_moderate.equals(0)):
            quotient.value = x / divisor
        return quotient.value

    def load_stored(self, span: Span) -> Value:
        if self._pattern == Pattern.broadcast:
            return self._stored.shuffle([0] * span.lanes)
        if self._pattern == Pattern.unit:
            return self._first(span).load(self._type.times(span.lanes))
        return pack([address.load(self._type) for address in self.addresses(span)])

    def store(self, span: Span, value: Vec) -> None:
        self.store_stored(span, narrow(value, self.dtype))

    def store_stored(self, span: Span, stored: Value) -> None:
        if self._pattern == Pattern.unit:
            self._first(span).store(stored)
        else:
            for lane, address in enumerate(self.addresses(span)):
                address.store(stored[lane])

    def _first(self, span: Span) -> Value:
        return self._pointer + span.start * self._stride

    def addresses(self, span: Span) -> list[Value]:
        addresses = [self._first(span)]
        for _ in range(span.lanes - 1):
            addresses.append(addresses[-1] + self._stride)
        return addresses
