"""Outer products of f32 with weights that stay 4, 8 or 16 bits wide until they are in a register.

K is cut into blocks, each of which is a segment. In a panel, a block starts with a scale for each
column, then has a zero point for each, and then the weights of each step. The scale is applied to
the block's sum, so a weight costs only its conversion.

4-bit and bf16 weights lie in pairs: the same lane of two neighboring vectors, in a byte or a word.
"""

from primd.engine.cpu.jit.convert import STORAGE, widen
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import F32, I8, I32, Value, fma, pack
from primd.engine.cpu.microkernels.microkernel import STREAMS, Microkernel
from primd.engine.cpu.microkernels.outer_product import OuterProducts
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, Product
from primd.engine.layout.dtypes import CACHE_LINE, DType, round_up

_KC = 2048  # only a block's steps are summed one after another
_PREFETCH_BYTES = 1024  # how far ahead a low strip asks for its weights
_LOW_STRIP = 2
_E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
_NIBBLES = {
    DType.s4: [*range(8), *range(-8, 0)],
    DType.u4: [*range(16)],
    DType.f4_e2m1: [*_E2M1, *(-x for x in _E2M1)],
}


def narrow_weights(tile: Microkernel, isa: Isa, product: Product) -> Microkernel:
    """`tile` is the microkernel for f32 weights of the same width."""
    nr = round_up(tile.nr, 2 * isa.lanes)
    mr = min(tile.mr, 3 * isa.registers * isa.lanes // (4 * nr))
    return Microkernel(
        "narrow", mr, nr, _KC, tile.unroll, NarrowWeights, None, product, streaming_rows=_LOW_STRIP
    )


def block_offsets(microkernel: Microkernel) -> tuple[int, int]:
    """Where a block's zero points start, and its weights. The header takes whole steps."""
    product = microkernel.product
    scales, zero_points = (
        x.size * microkernel.nr if x else 0 for x in (product.scales, product.zero_points)
    )
    return scales, round_up(scales + zero_points, microkernel.b_step_bytes)


class NarrowWeights(OuterProducts):
    def _panels_at_once(self) -> list[int]:
        room = self.isa.registers // 2 // (self.height * self._vectors)
        return [
            count
            for count in (STREAMS, STREAMS // 2)
            if count <= room and self.height <= _LOW_STRIP
        ]

    def _tile(self, first_panel: Value, panel_count: int) -> None:
        given, microkernel, product = self.given, self.microkernel, self.product
        width, (zero_points_at, weights_at) = (
            panel_count * self._vectors,
            block_offsets(microkernel),
        )
        totals = [[self.variable(self.zero) for _ in range(width)] for _ in range(self.height)]
        with self.segments() as (a_offset, b_offset, depth):
            blocks = [
                given.b + b_offset + (first_panel + j) * given.panel_bytes
                for j in range(panel_count)
            ]
            sums = [[self.variable(self.zero) for _ in row] for row in totals]
            a_rows, weights = self.a_rows(a_offset), [x + weights_at for x in blocks]
            zero_points = self._by_column(blocks, zero_points_at, product.zero_points)
            unroll = max(
                microkernel.unroll // panel_count, CACHE_LINE // microkernel.b_step_bytes, 1
            )
            self._prefetch_ahead(blocks, weights_at)
            with self.loop(unrolled_depth := depth - depth % unroll, step=unroll) as step:
                starts = [x + microkernel.b_step_bytes * step for x in weights]
                self._prefetch_ahead(starts, unroll * microkernel.b_step_bytes)
                if self.height > _LOW_STRIP:
                    self.prefetch(2 * CACHE_LINE)
                self._add_steps(sums, a_rows, weights, zero_points, step, unroll)
            with self.loop(depth, start=unrolled_depth) as step:
                self._add_steps(sums, a_rows, weights, zero_points, step, 1)
            scales = self._by_column(blocks, 0, product.scales)
            for total_row, sum_row in zip(totals, sums, strict=True):
                for j, (total, x) in enumerate(zip(total_row, sum_row, strict=True)):
                    total.value = (
                        fma(x.value, scales[j], total.value) if scales else total.value + x.value
                    )
        cells = [
            (total.value, i, self.isa.lanes * j)
            for i, row in enumerate(totals)
            for j, total in enumerate(row)
        ]
        self.store(cells, first_panel * microkernel.nr)

    def _prefetch_ahead(self, starts: list[Value], nbytes: int) -> None:
        """A low strip does little but wait for memory."""
        for start in starts if self.height <= _LOW_STRIP else ():
            for offset in range(0, nbytes, CACHE_LINE):
                (start + (_PREFETCH_BYTES + offset)).prefetch()

    def _by_column(self, blocks: list[Value], offset: int, dtype: DType | None) -> list[Value]:
        """The vectors of a row that has one value for each column."""
        if dtype is None:
            return []
        lanes = self.isa.lanes
        return [
            widen((x + (offset + j * lanes * dtype.size)).load(STORAGE[dtype].times(lanes)), dtype)
            for x in blocks
            for j in range(self._vectors)
        ]

    def _add_steps(
        self,
        sums: list[list[Variable]],
        a_rows: list[Value],
        weights: list[Value],
        zero_points: list[Value],
        first: Value,
        count: int,
    ) -> None:
        row_bytes = self.microkernel.b_step_bytes
        a_rows = [row + A_STEP_BYTES * first for row in a_rows]
        weights = [start + row_bytes * first for start in weights]
        for step in range(count):
            b_row = self._widened(weights, step * row_bytes)
            if zero_points:
                b_row = [b - zero for b, zero in zip(b_row, zero_points, strict=True)]
            for a_row, sum_row in zip(a_rows, sums, strict=True):
                a = (a_row + A_STEP_BYTES * step).load(F32).splat(self.isa.lanes)
                for total, b in zip(sum_row, b_row, strict=True):
                    total.value = fma(a, b, total.value)

    def _widened(self, panels: list[Value], offset: int) -> list[Value]:
        dtype, lanes, vectors = self.product.b, self.isa.lanes, []
        if dtype.is_byte or dtype == DType.f16:
            return self._by_column(panels, offset, dtype)
        pairs = I32.times(lanes) if dtype == DType.bf16 else I8.times(lanes * dtype.bits // 4)
        for start in panels:
            places = (offset + j * lanes * dtype.bits // 8 for j in range(0, self._vectors, 2))
            row = [half for at in places for half in self._halves((start + at).load(pairs))]
            vectors += row[: self._vectors]
        return vectors

    def _halves(self, pairs: Value) -> list[Value]:
        dtype = self.product.b
        if dtype == DType.bf16:
            return [(pairs << 16).bits(F32), (pairs & 0xFFFF0000).bits(F32)]
        if dtype.bits == 8:  # by way of f16, of which a register holds two vectors' worth
            both, lanes = widen(pairs, dtype), self.isa.lanes
            return [both.shuffle(range(lanes)), both.shuffle(range(lanes, 2 * lanes))]
        native = None if self.isa.is_emulated else self.isa.name
        if native == "avx512":  # one register holds every value
            table = pack([self.constant(x, F32) for x in _NIBBLES[dtype]])
            words = pairs.to(I32, signed=False)
            name = "llvm.x86.avx512.permvar.sf.512"  # which reads the low 4 bits of each index
            return [self.intrinsic(name, table.type, table, x) for x in (words, words >> 4)]
        if dtype == DType.s4:
            return [widen(pairs, dtype), pairs.to(I32).signed("ashr", 4).to(F32)]
        words = pairs.to(I32, signed=False)
        if dtype == DType.u4:
            return [(words & 15).to(F32), (words >> 4).to(F32)]
        if native == "avx2":
            return [self._e2m1_by_table(x) for x in (words, words >> 4)]
        return [widen(pairs & 15, dtype), widen(pairs >> 4, dtype)]

    def _e2m1_by_table(self, codes: Value) -> Value:
        """One xor with the code brings its sign, and its other bits, which the table cancels."""
        indices = pack([self.constant(i, I32) for i in range(len(_E2M1))])
        table = pack([self.constant(x, F32) for x in _E2M1]).bits(I32) ^ (indices << 28)
        found = self.intrinsic("llvm.x86.avx2.permd", table.type, table, codes)
        return (found ^ (codes << 28)).bits(F32)
