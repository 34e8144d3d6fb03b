"""What the attention kernels share: which keys exist, and their way into scratch as f32.

The axes are "heads" (the query heads of one key head), "queries", "keys", "depth" and "width".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from primd.engine.cpu.injectors.access import Access, Reader, Span, spans
from primd.engine.cpu.injectors.injector import Injector
from primd.engine.cpu.jit.convert import STORAGE, widen
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, I64, Number, Value, Vec, clamp, where
from primd.engine.layout.dtypes import F32_BYTES, DType
from primd.schemas.base import F32_MAX

LOWEST_PEAK = -F32_MAX  # finite, so that a score of -inf minus it is no NaN


class EmptyRows(StrEnum):
    """What a row gives if its softmax has no value."""

    zero = "zero"  # if no key is visible; NaN if a score is
    nan = "nan"
    always_zero = "always_zero"

    def quotient(self, weighted: Vec, total: Value) -> Vec:
        result = weighted * (1 / total)
        if self == EmptyRows.nan:
            return result
        return where(total.differs(0) if self == EmptyRows.zero else total > 0, result, 0.0)


def length_of(k: KernelCode, lengths: DType | None) -> Value:
    """How many keys exist."""
    if lengths is None:
        return k.count("keys")
    given = widen(k.pointer("lengths").load(STORAGE[lengths]), lengths, I64)
    with k.when((given < 0) | (given > k.count("keys"))):
        k.report_fault(given)
    return clamp(given, 0, k.count("keys"))


def visible_keys(k: KernelCode, length: Value) -> Value:
    """Of the tile's first query. Each later one sees one more, and none sees past `length`."""
    return k.start("queries") + k.param("first_visible") + length * k.param("aligns_to_length")


@dataclass(frozen=True)
class Source:
    """The query, the keys or the values, dequantized as they are read."""

    injector: Injector
    along: str  # the axis of its vectors
    lanes: int

    @property
    def is_plain(self) -> bool:
        """Whether it is rows of f32, which a product can read where they lie."""
        is_f32 = self.injector.accesses == (Access(DType.f32),)
        return self.injector.is_load and is_f32 and self.along != "keys"

    @property
    def operand(self) -> str:
        return f"{self.injector.prefix}0"

    def reader(self, k: KernelCode, **at: Value) -> Reader:
        rows = self.injector.rows(k, self.along, at)
        return lambda span: self.injector.evaluate(k, rows, span, exact=True)

    def copy_row(self, k: KernelCode, to: Value, *, prefetched: int = 0, **at: Value) -> None:
        """Zeros fill its last vector. The row that is `prefetched` keys on is asked for."""
        count, lanes = k.count(self.along), k.isa.lanes
        (to + F32_BYTES * ((count - 1) & -lanes)).store(k.constant(0, F32.times(lanes)))
        read, name = self.reader(k, **at), self.operand
        for span in spans(k, count, self.lanes):
            (to + F32_BYTES * span.start).store(read(span))
            if prefetched:
                row = k.pointer(name) + (at["keys"] + prefetched) * k.stride(name, "keys")
                (row + span.start * self.injector.accesses[0].dtype.size).prefetch()

    def copy_block(
        self, k: KernelCode, to: Value, pitch: Value, first: Value, count: Value, block: int
    ) -> None:
        """Of `count` keys. The rows are `pitch` apart, and go along this source's own axis."""
        if self.along == "keys":
            with k.loop(k.count("depth")) as d:
                copy_run(k, self.reader(k, depth=d), to + d * pitch, first, count)
        else:
            with k.loop(count) as i:
                self.copy_row(k, to + i * pitch, prefetched=block, keys=first + i)


def copy_run(k: KernelCode, read: Reader, to: Value, first: Value, count: Value) -> None:
    """Reads no element but those `count`."""
    in_vectors = count & -k.isa.lanes
    runs: Sequence[tuple[Number, Value, int]] = (
        (0, in_vectors, k.isa.lanes),
        (in_vectors, count, 1),
    )
    for start, stop, lanes in runs:
        with k.loop(stop, start=start, step=lanes) as i:
            at = first + i
            (to + F32_BYTES * i).store(read(Span(at, lanes, at)))
