"""The gemm kernel: a block of C, built in strips by a microkernel and finished while still in L1.

K is cut into passes of at most KC steps, so that a pass's part of B stays in L2:

    for each pass over K:
        for each strip of up to MR rows:
            the microkernel adds this pass's products to the strip
            after the last pass, the epilogue applies the post-ops and writes dst

`blocking` chooses the sizes, and `launch` gives each param. The microkernel and its shape arrive
at run time, so one compiled chain of post-ops serves them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from primd.engine.cpu.abi import WORD, MicrokernelArguments
from primd.engine.cpu.injectors.access import Access, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, I64, PTR, Value, at_most, where
from primd.engine.cpu.kernels.gemm.prefetches import Prefetches
from primd.engine.cpu.kernels.gemm.row_tables import RowTables
from primd.engine.cpu.kernels.transpose import QUAD, transpose
from primd.engine.cpu.microkernels.products import ACCUMULATOR_BYTES
from primd.engine.layout.dtypes import DType

F64_GROWTH = DType.f64.size // ACCUMULATOR_BYTES  # how much larger sums are in f64


@dataclass(frozen=True)
class Gemm:
    """Over the axes "m" and "n", with the operands "a", "b", "entry_points" and those of `Passes`.

    The operand "compensation" has integers to add to the sums: a row of them for each class of
    rows. The operand "row_classes" has each row's class.
    """

    epilogue: Epilogue
    accumulator: DType
    transposed: bool  # dst is contiguous along "m", so the block is transposed on its way out
    sums_in_f64: bool  # the passes are added up in f64, since f32 would round or s32 overflow
    in_place: bool  # the microkernel can do all of the epilogue, so it writes straight to dst
    compensation: DType | None
    has_row_classes: bool
    skips_taps: bool  # each class has its own segments

    def emit(self, k: KernelCode) -> None:
        mr, nr, columns = k.param("mr"), k.param("nr"), k.count("n")
        panels, full_panels = (columns + nr - 1) // nr, (columns + k.param("panel_rounding")) // nr
        block, c_pitch, strip_pitch = k.scratch, k.param("c_pitch"), k.param("strip_pitch")
        if self.in_place:
            block, c_pitch = k.pointer("dst"), k.stride("dst", "m")
            strip_pitch = c_pitch
        a = k.pointer("a") + k.start("n") // nr * k.param("a_panel_bytes")
        rows = RowTables(k, a, self.has_row_classes, self.skips_taps)
        with k.loop(k.param("passes")) as this_pass, rows.each_class() as (row_class, first, count):
            k.leave_if_cancelled()
            is_last_pass = (this_pass + 1).equals(k.param("passes"))
            starts = k.pointer("segment_starts") + WORD * (
                this_pass * k.param("classes") + row_class
            )
            segments, segments_end = (
                k.pointer("segments") + (starts + i).load(I64) for i in (0, WORD)
            )
            strips = (count + mr - 1) // mr
            # Heights differ by at most one, so that no strip is left with very few rows.
            least_height, taller_strips = count // strips, count % strips
            with k.loop(strips) as strip:
                top = first + strip * least_height + at_most(strip, taller_strips)
                height = where(strip < taller_strips, least_height + 1, least_height)
                c = block + top * strip_pitch
                prefetches = Prefetches(k, rows, top, height)
                with k.when(k.param("streams").differs(0)):
                    with k.when(is_last_pass):
                        prefetches.add_epilogue(self.epilogue, self.transposed, self.in_place)
                    prefetches.add_next_rows(segments, segments_end)
                prefetches.add_next_pass(this_pass, is_last_pass, panels)
                arguments = MicrokernelArguments.of(
                    rows=height,
                    a_rows=rows.a_rows(top),
                    a_panel_bytes=k.param("a_panel_bytes"),
                    segments=segments,
                    segments_end=segments_end,
                    b=k.pointer("b"),
                    panel_bytes=k.param("panel_bytes"),
                    panels=full_panels,
                    c=c,
                    c_pitch=c_pitch,
                    **self._finishing(k, c, top, this_pass),
                    prefetches=prefetches.finished(),
                )
                _multiply_strip(k, height, arguments, full_panels < panels)
                if self.sums_in_f64:
                    self._add_to_f64(k, c, top * c_pitch, height * c_pitch, this_pass.equals(0))
                if not self.transposed and not self.in_place:
                    with k.when(is_last_pass), k.loop(height) as i:
                        sums = self._sums(k, rows, top + i, c + i * c_pitch)
                        self.epilogue.write_row(k, "n", {"m": rows.index(top + i)}, sums)
        if self.transposed:
            self._write_columns(k, rows)

    def _finishing(self, k: KernelCode, c: Value, top: Value, this_pass: Value) -> dict[str, Value]:
        """The microkernel's arguments that say how to finish its sums."""
        zero, injector = k.integer(0), self.epilogue.injector
        addends = [(zero.to(PTR), zero)] * 2
        if self.in_place:
            for i in range(len(injector.accesses)):
                pitch = k.stride(f"x{i}", "m")
                addends[i] = (k.pointer(f"x{i}") + top * pitch, pitch)
        elif not self.sums_in_f64:
            addends[0] = (where(this_pass > 0, c, zero.to(PTR)), k.param("c_pitch"))
        return {
            "addend": addends[0][0],
            "addend_pitch": addends[0][1],
            "second_addend": addends[1][0],
            "second_addend_pitch": addends[1][1],
            "relu": k.integer(self.in_place and injector.terms[-1].operation == "relu"),
        }

    def _sums(
        self, k: KernelCode, rows: RowTables, position: Value, accumulators: Value
    ) -> Callable[[Span], Value]:
        """A function that reads the finished sums of one row of the block."""
        sums = Row(Access(self.accumulator), accumulators)
        if self.sums_in_f64 and self.accumulator.is_integer:  # which s32 may not hold
            sums = Row(Access(DType.f64), _f64_sums(k, position * k.param("c_pitch")))
        if self.compensation is None:
            return sums.load_stored
        start = k.pointer("compensation")
        if self.has_row_classes:
            start += rows.class_at(position) * k.param("compensation_pitch")
        compensation = Row(Access(self.compensation), start)
        return lambda span: sums.load_stored(span) + compensation.load(span, STORAGE[sums.dtype])

    def _compensate(self, k: KernelCode, rows: RowTables) -> None:
        columns, lanes = k.count("n"), k.isa.lanes
        in_vectors = columns - columns % lanes
        with k.loop(k.count("m")) as position:
            row = k.scratch + position * k.param("c_pitch")
            sums = self._sums(k, rows, position, row)
            for start, stop, step in ((k.integer(0), in_vectors, lanes), (in_vectors, columns, 1)):
                with k.loop(stop, start=start, step=step) as j:
                    (row + ACCUMULATOR_BYTES * j).store(sums(Span(j, step, j)))

    def _write_columns(self, k: KernelCode, rows: RowTables) -> None:
        """Four at a time, each transposed into a row of scratch."""
        lanes, pitch = self.epilogue.lanes, k.param("c_pitch")
        columns, column_pitch = k.scratch + k.param("columns_at"), k.param("column_pitch")
        if self.compensation:
            self._compensate(k, rows)
        with k.loop(k.count("n"), step=QUAD) as left:
            top = k.scratch + ACCUMULATOR_BYTES * left
            for span in spans(k, k.count("m"), lanes):
                positions = (rows.position(span.start + i) for i in range(lanes))
                quads = [(top + pitch * position).load(F32.times(QUAD)) for position in positions]
                for index, column in enumerate(transpose(quads)):
                    (columns + column_pitch * index + ACCUMULATOR_BYTES * span.start).store(column)
            with k.loop(at_most(k.count("n") - left, QUAD)) as j:
                sums = Row(Access(self.accumulator), columns + column_pitch * j)
                self.epilogue.write_row(k, "m", {"n": left + j}, sums.load_stored)

    def _add_to_f64(
        self, k: KernelCode, strip: Value, offset: Value, nbytes: Value, is_first_pass: Value
    ) -> None:
        """Adds a pass to the strip's f64 sums. Sums of floats also go back to the strip, as f32."""
        lanes, sums, stored = k.isa.lanes, _f64_sums(k, offset), STORAGE[self.accumulator]
        with k.loop(nbytes, step=ACCUMULATOR_BYTES * lanes) as at:
            place = sums + F64_GROWTH * at
            earlier = where(is_first_pass, 0.0, place.load(F64.times(lanes)))
            total = earlier + (strip + at).load(stored.times(lanes)).to(F64)
            place.store(total)
            if stored.is_float:
                (strip + at).store(total.to(stored))


def _multiply_strip(k: KernelCode, height: Value, arguments: Any, has_partial_panel: Value) -> None:
    """The entry points are those of each height, and then those for a last, partial panel."""
    entry, full = k.pointer("entry_points") + WORD * (height - 1), arguments.panels
    with k.when(full > 0):
        k.call(entry.load(I64), *arguments)
    with k.when(has_partial_panel):
        left = full * k.param("nr") * ACCUMULATOR_BYTES
        last = arguments._replace(
            b=arguments.b + full * arguments.panel_bytes,
            panels=k.integer(1),
            **{
                name: where(start.to(I64).equals(0), start, start + left)
                for name, start in arguments._asdict().items()
                if name in ("c", "addend", "second_addend")
            },
        )
        k.call((entry + WORD * k.param("mr")).load(I64), *last)


def _f64_sums(k: KernelCode, offset: Value) -> Value:
    """For the accumulators that are `offset` bytes into the block."""
    return k.scratch + k.param("f64_sums_at") + F64_GROWTH * offset
