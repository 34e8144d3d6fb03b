"""The gemm kernel: a block of C, built strip by strip from tiles and finished while still in L1."""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Row, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, I64, PTR, Value, at_most, where
from primd.engine.cpu.kernels.transpose import QUAD, transposed
from primd.engine.cpu.microkernels.products import Product
from primd.engine.layout.dtypes import DType

ROW_LEVELS = 4  # dims of A that the axis "m" may run over: a convolution's N, D, H and W


@dataclass(frozen=True)
class Gemm:
    """Over the axes "m" and "n", with the operands "a", "b", "segments" and "tiles".

    The depth is cut into passes of `pass_bytes` of segments, so that a pass's B stays in L2.
    """

    epilogue: Epilogue
    along: str  # the axis that dst's vectors follow
    product: Product
    deep: bool  # so many passes that they are added up in f64
    in_place: bool  # the sums are the result, in whole panels, so the tile stores them into dst

    @property
    def total(self) -> DType:
        return DType.s32 if self.product.rows.is_integer else DType.f32

    def emit(self, k: KernelCode) -> None:
        rows, pitch = k.count("m"), k.param("pitch")
        table, block = k.scratch, k.scratch + k.param("block_at")
        block_pitch = k.param("block_pitch")
        if self.in_place:
            block, pitch = k.pointer("dst"), k.stride("dst", "m")
            block_pitch = pitch
        _locate_rows(k, table)
        panels = (k.count("n") + (k.isa.panel - 1)) // k.isa.panel
        strips = (rows + (k.isa.tile_rows - 1)) // k.isa.tile_rows
        low, taller = rows // strips, rows % strips  # even heights, so that none is very low
        segments, end, step = k.pointer("segments"), k.param("depth_bytes"), k.param("pass_bytes")
        with k.loop(end, step=step) as start:
            k.leave_if_cancelled()
            stop = at_most(start + step, end)
            last = stop.equals(end)
            here, there = ((segments + at + 8).load(I64) for at in (start, where(last, 0, stop)))
            onward = there - here + where(last, k.param("next_block"), 0)
            with k.loop(strips) as strip:
                # The last four strips fetch the next pass's B between them.
                line = strips - 1 - strip
                ahead = where(
                    line < 4, onward + line * (k.isa.panel * self.product.column_bytes), 0
                )
                top = strip * low + at_most(strip, taller)
                height = where(strip < taller, low + 1, low)
                c = block + top * block_pitch
                add = k.integer(0) if self.deep else start
                tile = (k.pointer("tiles") + 8 * (height - 1)).load(I64)
                b = (k.pointer("b"), k.param("panel_bytes"), panels)
                k.call(
                    tile,
                    table + 8 * top,
                    segments + start,
                    segments + stop,
                    *b,
                    c,
                    pitch,
                    add,
                    ahead,
                )
                if self.deep:
                    self._carry(k, c, top * pitch, height * pitch, first=start.equals(0))
                if self.along == "n" and not self.in_place:
                    with k.when(stop.equals(end)), k.loop(height) as i:
                        sums = Row(Access(self.total), c + i * pitch)
                        if self.deep and self.total.is_integer:  # which s32 may not hold
                            sums = Row(Access(DType.f64), _totals(k, (top + i) * pitch))
                        self.epilogue.write_row(k, "n", {"m": top + i}, sums.load_stored)
        if self.along == "m":
            self._write_columns(k, block, pitch)

    def _write_columns(self, k: KernelCode, block: Value, pitch: Value) -> None:
        lanes = self.epilogue.lanes
        turned, turned_pitch = k.scratch + k.param("turned_at"), k.param("turned_pitch")
        with k.loop(k.count("n"), step=QUAD) as left:
            for span in spans(k, k.count("m"), lanes):
                corner = block + span.start * pitch + 4 * left
                quads = [(corner + pitch * i).load(F32.times(QUAD)) for i in range(lanes)]
                for index, column in enumerate(transposed(quads)):
                    (turned + turned_pitch * index + 4 * span.start).store(column)
            with k.loop(at_most(k.count("n") - left, QUAD)) as j:
                sums = Row(Access(self.total), turned + turned_pitch * j)
                self.epilogue.write_row(k, "m", {"n": left + j}, sums.load_stored)

    def _carry(
        self, k: KernelCode, strip: Value, offset: Value, nbytes: Value, first: Value
    ) -> None:
        """Adds a pass to the strip's f64 totals, and leaves a float's in the strip, as f32."""
        lanes, totals = k.isa.lanes, _totals(k, offset)
        narrow = STORAGE[self.total]
        with k.loop(nbytes, step=4 * lanes) as at:
            earlier = where(first, 0.0, (totals + 2 * at).load(F64.times(lanes)))
            total = earlier + (strip + at).load(narrow.times(lanes)).to(F64)
            (totals + 2 * at).store(total)
            if narrow.is_float:
                (strip + at).store(total.to(narrow))


def _totals(k: KernelCode, offset: Value) -> Value:
    """The f64 totals of the sums that are `offset` bytes into the block."""
    return k.scratch + k.param("totals_at") + 2 * offset


def _locate_rows(k: KernelCode, table: Value) -> None:
    """Writes the address in A of each row of the block. Level 0 is the innermost."""
    run, stride = k.param("a_extent0"), k.param("a_stride0")
    first = k.start("m")
    stop = first + k.count("m")
    with k.loop(stop, start=first - first % run, step=run) as begin:
        base, rest = k.pointer("a"), begin // run
        for level in range(1, ROW_LEVELS):
            extent = k.param(f"a_extent{level}")
            base, rest = base + rest % extent * k.param(f"a_stride{level}"), rest // extent
        with k.loop(at_most(begin + run, stop), start=where(begin < first, first, begin)) as row:
            (table + 8 * (row - first)).store((base + (row - begin) * stride).to(PTR))
