"""The usual microkernel: each step adds the outer product of a column of A and a row of B."""

from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import Value
from primd.engine.cpu.microkernels.microkernel import Microkernel, Strip
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, ACCUMULATOR_BYTES
from primd.engine.layout.dtypes import CACHE_LINE, Dims, ceil_div
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag

_BUSY_ACCUMULATORS = 8  # two FMA units with a latency of four


def outer_product(mr: int, nr: int, kc: int = 512, unroll: int = 4) -> Microkernel:
    """`nr` is a multiple of the ISA's lanes."""
    # A turn prefetches a row and a half of B, so that three strips fetch all of the next pass.
    lines = max(ceil_div(3 * ACCUMULATOR_BYTES * nr, 2 * CACHE_LINE), 2)
    return Microkernel("tile", mr, nr, kc, unroll, OuterProducts, in_panels, prefetch_streams=lines)


def in_panels(microkernel: Microkernel, dims: Dims, n_axis: int) -> Memory:
    """A block of NR columns, in which each column has the elements of one step side by side."""
    product, k_axis = microkernel.product, len(dims) - 1
    blocks = [(n_axis, microkernel.nr)]
    if product.k_per_step > 1:
        blocks.append((k_axis, product.k_per_step))
    return Memory.dense(dims, product.b, Tag(tuple(range(len(dims))), tuple(blocks)))


class OuterProducts(Strip):
    def __init__(self, microkernel: Microkernel, isa: Isa, height: int) -> None:
        super().__init__(microkernel, isa, height)
        self._vectors, spare = divmod(microkernel.nr - microkernel.skipped_columns, isa.lanes)
        assert not spare
        self.start_prefetching()
        panels, done = self.given.panels, self.integer(0)
        may_join = not (microkernel.groups or microkernel.skipped_columns)
        for together in self._panels_at_once() if may_join else ():
            start, done = done, panels - (panels - done) % together
            with self.loop(done, start=start, step=together) as panel:
                self._tile(panel, together)
        with self.loop(panels, start=done) as panel:
            self._tile(panel, 1)

    def _panels_at_once(self) -> list[int]:
        """A strip of few rows takes several, to have enough accumulators."""
        together = _BUSY_ACCUMULATORS // (self.height * self._vectors)
        return [together] * (together > 1)

    def _tile(self, first_panel: Value, panel_count: int) -> None:
        given, microkernel = self.given, self.microkernel
        width = panel_count * self._vectors
        accumulators = [
            [self.variable(self.zero) for _ in range(width)] for _ in range(self.height)
        ]
        with self.segments() as (a_offset, b_offset, depth):
            if microkernel.groups:
                a_offset += first_panel * given.a_panel_bytes
            a_rows = self.a_rows(a_offset)
            panels = [
                given.b + b_offset + (first_panel + j) * given.panel_bytes
                for j in range(panel_count)
            ]
            unrolled_depth = depth - depth % microkernel.unroll
            with self.loop(unrolled_depth, step=microkernel.unroll) as step:
                self.prefetch(microkernel.prefetch_streams * CACHE_LINE)
                self._steps(accumulators, a_rows, panels, step, microkernel.unroll)
            with self.loop(depth, start=unrolled_depth) as step:
                self._steps(accumulators, a_rows, panels, step, 1)
        cells = [
            (c.value, i, self.isa.lanes * j)
            for i, c_row in enumerate(accumulators)
            for j, c in enumerate(c_row)
        ]
        self.store(cells, first_panel * microkernel.nr)

    def _steps(
        self,
        accumulators: list[list[Variable]],
        a_rows: list[Value],
        panels: list[Value],
        first: Value,
        count: int,
    ) -> None:
        product, lanes = self.product, self.isa.lanes
        vector_bytes, row_bytes = lanes * product.b_step_bytes, self.microkernel.b_step_bytes
        a_rows = [row + A_STEP_BYTES * first for row in a_rows]
        panels = [panel + row_bytes * first for panel in panels]
        for step in range(count):
            b_row = [
                product.load_b(panel + (step * row_bytes + j * vector_bytes), lanes)
                for panel in panels
                for j in range(self._vectors)
            ]
            for a_row, c_row in zip(a_rows, accumulators, strict=True):
                a = (a_row + A_STEP_BYTES * step).load(product.accumulator).splat(lanes)
                for c, b in zip(c_row, b_row, strict=True):
                    c.value = product.accumulate(c.value, a, b)
