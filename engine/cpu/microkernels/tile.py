"""The batch-reduce tile: the inner loop of every matrix product.

    tile(rows, segments, stop, b, panel_bytes, panels, c, pitch, add, ahead)

computes a strip of C that is a few rows high and `panels` panels wide. `rows` points to the address
of each row of A. The depth is a list of segments, from `segments` up to `stop`. Each is three
words: the bytes from a row's address to its part of A, the bytes from a panel's to its part of B,
and a length. The strip goes to `c`, with `pitch` bytes between rows, and is added to what is there
if `add` is set. Every fourth row of B, moved on by `ahead` bytes, is prefetched.

Tiles know nothing of shapes or post-ops, so each is compiled once for the life of the process.
"""

from functools import cache

import numpy as np

from primd.engine.cpu.jit.compiler import Code
from primd.engine.cpu.jit.forks import fork_safe_lock
from primd.engine.cpu.jit.function import Function, Variable
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import I64, PTR, Value
from primd.engine.cpu.microkernels.products import Product
from primd.engine.layout.buffers import Constant

SEGMENT_BYTES = 24
_UNROLL = 4
_BUSY_ACCUMULATORS = 8  # two FMA units with a latency of four
_lock = fork_safe_lock()  # or two threads would each compile tiles, and one set be unloaded


class _Tile(Function):
    def __init__(self, isa: Isa, product: Product, height: int) -> None:
        super().__init__(isa, [PTR, PTR, PTR, PTR, I64, I64, PTR, I64, I64, I64])
        self._product, self._height = product, height
        panels, done = self.arguments[5], self.integer(0)
        # A low strip has too few accumulators to keep the units busy, so it takes several panels.
        together = _BUSY_ACCUMULATORS // (height * isa.tile_vectors)
        if together > 1:
            done = panels - panels % together
            with self.loop(done, step=together) as panel:
                self._panels(panel, together)
        with self.loop(panels, start=done) as panel:
            self._panels(panel, 1)

    def _panels(self, first: Value, count: int) -> None:
        rows, segments, stop, b, panel_bytes, _, c, pitch, add, ahead = self.arguments
        isa, vector = self.isa, self._product.total.times(self.isa.lanes)
        zero = self.constant(0, vector)
        width = count * isa.tile_vectors
        totals = [[self.variable(zero) for _ in range(width)] for _ in range(self._height)]
        with self.loop(stop.to(I64), start=segments.to(I64), step=SEGMENT_BYTES) as segment:
            a_offset, b_offset, depth = ((segment.to(PTR) + 8 * i).load(I64) for i in range(3))
            a = [(rows + 8 * i).load(PTR) + a_offset for i in range(self._height)]
            panels = [b + b_offset + (first + j) * panel_bytes for j in range(count)]
            whole = depth - depth % _UNROLL
            with self.loop(whole, step=_UNROLL) as p:
                if count == 1:
                    row = panels[0] + p * (isa.panel * self._product.column_bytes)
                    (row + ahead).prefetch()
                self._steps(totals, a, panels, p, _UNROLL)
            with self.loop(depth, start=whole) as p:
                self._steps(totals, a, panels, p, 1)
        corner = c + first * (4 * isa.panel)
        cells = [
            (total, corner + pitch * i + 4 * isa.lanes * j)
            for i, row in enumerate(totals)
            for j, total in enumerate(row)
        ]
        with self.when(add.differs(0)):
            for total, place in cells:
                total.value += place.load(vector)
        for total, place in cells:
            place.store(total.value)

    def _steps(
        self,
        totals: list[list[Variable]],
        a: list[Value],
        panels: list[Value],
        p: Value,
        count: int,
    ) -> None:
        product, lanes = self._product, self.isa.lanes
        vector_bytes = lanes * product.column_bytes
        row_bytes = vector_bytes * self.isa.tile_vectors
        a = [row + 4 * p for row in a]
        panels = [panel + row_bytes * p for panel in panels]
        for step in range(count):
            b_row = [
                product.load_b(panel + (step * row_bytes + offset), lanes)
                for panel in panels
                for offset in range(0, row_bytes, vector_bytes)
            ]
            for a_row, row in zip(a, totals, strict=True):
                a_value = product.load_a(a_row + 4 * step, lanes)
                for total, b_value in zip(row, b_row, strict=True):
                    total.value = product.accumulate(total.value, a_value, b_value)


def tile_source(isa: Isa, product: Product, height: int) -> Function:
    return _Tile(isa, product, height)


@cache
def _tiles(isa: Isa, product: Product) -> list[Code]:
    return [Code(tile_source(isa, product, height + 1)) for height in range(isa.tile_rows)]


def tile_table(isa: Isa, product: Product) -> Constant:
    """The address of the tile for each height, from 1 up."""
    with _lock:
        return Constant(np.array([code.address for code in _tiles(isa, product)], np.int64))
