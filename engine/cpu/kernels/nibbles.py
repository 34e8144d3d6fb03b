"""Between a buffer of 4-bit elements and one that has each of them in a wider type."""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Row, Span, lanes_for, spans
from primd.engine.cpu.jit.convert import narrow, widen
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Buffer
from primd.engine.layout.dtypes import DType
from primd.engine.layout.space import Operand, Space

_TILE = 1 << 13  # bytes of 4-bit pairs


@dataclass(frozen=True)
class Nibbles:
    """Along the axis "pairs". The operand "packed" has a byte for each, and "wide" two elements."""

    dtype: DType
    wide: DType
    packs: bool
    lanes: int
    by_vectors: bool = False  # a byte pairs a lane of two vectors, and not two neighbors

    def emit(self, k: KernelCode) -> None:
        packed = Row(Access(DType.u8), k.pointer("packed"))
        wide = Row(Access(self.wide), k.pointer("wide"))
        for span in spans(k, k.count("pairs"), self.lanes):
            lanes, start = span.lanes, span.start * 2
            both = Span(start, 2 * lanes, start)
            if self.packs:
                codes, order = narrow(wide.load(both), self.dtype), range(2 * lanes)
                halves = (
                    (order[:lanes], order[lanes:]) if self.by_vectors else (order[::2], order[1::2])
                )
                low, high = map(codes.shuffle, halves)
                packed.store_stored(span, low | high << 4)
            else:
                pairs = packed.load_stored(span)
                in_turn = [i // 2 + lanes * (i % 2) for i in range(2 * lanes)]
                codes = (pairs & 15).shuffle(in_turn, pairs >> 4)
                if self.dtype.is_integer and self.wide.is_byte:
                    wide.store_stored(both, (codes ^ 8) - 8 if self.dtype == DType.s4 else codes)
                else:
                    wide.store(both, widen(codes, self.dtype))


def convert_nibbles(
    machine: Machine,
    packed: tuple[Buffer, DType],
    wide: tuple[Buffer, DType],
    pairs: int,
    *,
    packs: bool,
    by_vectors: bool = False,
) -> Launch:
    """Over all of both buffers. With `by_vectors`, those hold whole vectors."""
    lanes = lanes_for(pairs, machine.isa)
    operands = {"packed": Operand(packed[0], DType.u8, 0, (1,)), "wide": Operand(*wide, 0, (2,))}
    recipe = Nibbles(packed[1], wide[1], packs, lanes, by_vectors)
    loops = [Loop(0, even_step(pairs, _TILE, 64), "pairs", lanes)]
    return machine.launch(recipe, Space((pairs,), operands), loops, {}, 0.2 * pairs)
