"""What the gemm kernel has a microkernel prefetch, a few cache lines in each turn of its loop.

So memory is read while the products are made, and not while the epilogue or the next pass waits.
"""

from primd.engine.cpu.abi import WORD, Prefetch, Segment
from primd.engine.cpu.injectors.access import Pattern
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I64, PTR, Number, Value, at_most, where
from primd.engine.cpu.kernels.gemm.row_tables import RowTables
from primd.engine.cpu.microkernels.microkernel import MAX_MR
from primd.engine.cpu.microkernels.products import A_STEP_BYTES
from primd.engine.layout.dtypes import CACHE_LINE

_MAX_PANELS, _MAX_OPERANDS, _MAX_RUNS = 64, 4, 32


class Prefetches:
    """The list for the strip of `height` rows from the position `top`."""

    def __init__(self, k: KernelCode, rows: RowTables, top: Value, height: Value) -> None:
        self._k, self._rows, self._top, self._height = k, rows, top, height
        self._first = k.stack(
            Prefetch.nbytes * (_MAX_RUNS * _MAX_OPERANDS + MAX_MR + _MAX_PANELS + 1)
        )
        self._next = k.variable(self._first)

    def add_epilogue(self, epilogue: Epilogue, transposed: bool, in_place: bool) -> None:
        """The strip's part of dst, and of the operands that are as large."""
        k, inputs = self._k, enumerate(epilogue.injector.accesses)
        accesses = {"dst": epilogue.dst, **{f"x{i}": access for i, access in inputs}}
        streams = [name for name, access in accesses.items() if access.pattern == Pattern.unit]
        first, count, along, across = self._top, self._height, "n", "m"
        if in_place:  # this strip needs its rows from its first panel on, so fetch the next one's
            first += count
            count = at_most(k.param("mr"), k.count("m") - first)
        elif transposed:  # the epilogue comes after the last strip, so each has a share of columns
            with k.hoisted():
                share = k.count("n") // k.count("m") + 1
            first, along, across = first * share, "m", "n"
            count = at_most(at_most(count * share, _MAX_RUNS), k.count("n") - first)
        for name in streams[:_MAX_OPERANDS]:
            pitch, nbytes = k.stride(name, across), k.count(along) * accesses[name].dtype.size
            with k.when(pitch.differs(0)), k.loop(first + count, start=first) as i:
                self._add(
                    k.pointer(name) + (i if transposed else self._rows.index(i)) * pitch, nbytes
                )

    def add_next_rows(self, segments: Value, segments_end: Value) -> None:
        """Of A, for the next strip. In a convolution, only the last segment has not been read."""
        k, last, below = self._k, segments_end + -Segment.nbytes, self._top + self._height
        with k.when(segments.to(I64) < segments_end.to(I64)):
            offset, depth = ((last + at).load(I64) for at in (Segment.a_offset, Segment.depth))
            with k.loop(at_most(below + k.param("mr"), k.count("m")), start=below) as position:
                self._add(self._rows.a_rows(position).load(PTR) + offset, depth * A_STEP_BYTES)

    def add_next_pass(self, this_pass: Value, is_last_pass: Value, panels: Value) -> None:
        """The strip's share of the part of B that comes next, which may be another launch's."""
        k = self._k
        b = where(is_last_pass, k.upcoming(), k.pointer("b"))
        is_new = b.to(I64).differs(k.pointer("b").to(I64)) | (k.param("passes") > 1)
        with k.when((k.param("pass_bytes") > 0) & b.to(I64).differs(0) & is_new):
            following = where(is_last_pass, 0, this_pass + 1)
            first = b + (k.pointer("pass_offsets") + WORD * following).load(I64)
            with k.hoisted():
                stream_bytes = k.param("pass_bytes") // k.param("prefetch_streams")
                share = stream_bytes // k.count("m") + 1
                pitch = where(k.param("prefetch_streams") > 1, stream_bytes, 0)
            with k.loop(at_most(panels, _MAX_PANELS)) as panel:
                start = first + panel * k.param("panel_bytes") + self._top * share
                self._add(start, self._height * share, pitch)

    def finished(self) -> Value:
        for field in (Prefetch.start, Prefetch.end):
            (self._next.value + field).store(self._k.integer(0))
        return self._first

    def _add(self, start: Value, nbytes: Value, pitch: Number = 0) -> None:
        (self._next.value + Prefetch.start).store(start.to(I64) & -CACHE_LINE)
        (self._next.value + Prefetch.end).store(start + nbytes)
        (self._next.value + Prefetch.pitch).store(self._k.integer(pitch))
        self._next.value += Prefetch.nbytes
