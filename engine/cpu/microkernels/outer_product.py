"""The usual microkernel: each step adds the outer product of a column of A and a row of B.

A is not packed. Each of its rows has an address, and K is a list of segments, so a convolution
reads its taps where they lie. This is what oneDNN and libxsmm call a batch-reduce gemm.
"""

from primd.engine.cpu.abi import WORD, Address, MicrokernelArguments, Segment
from primd.engine.cpu.jit.function import Function, Variable
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import I64, PTR, Value
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, ACCUMULATOR_BYTES
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag

_BUSY_ACCUMULATORS = 8  # two FMA units with a latency of four


def outer_product(mr: int, nr: int, kc: int = 512, unroll: int = 4) -> Microkernel:
    return Microkernel(mr, nr, kc, unroll, emit=_Strip, pack=_in_panels)


def _in_panels(microkernel: Microkernel, dims: Dims, n_axis: int) -> Memory:
    """A block of NR columns, in which each column has the elements of one step side by side."""
    product, k_axis = microkernel.product, len(dims) - 1
    blocks = [(n_axis, microkernel.nr)]
    if product.k_per_step > 1:
        blocks.append((k_axis, product.k_per_step))
    return Memory.dense(dims, product.b, Tag(tuple(range(len(dims))), tuple(blocks)))


class _Strip(Function):
    def __init__(self, microkernel: Microkernel, isa: Isa, height: int) -> None:
        annotations = MicrokernelArguments.fields.values()
        super().__init__(isa, [PTR if x == Address else I64 for x in annotations])
        self._given = MicrokernelArguments.of(*self.arguments)
        self._microkernel, self._height = microkernel, height
        self._vectors, spare_columns = divmod(microkernel.nr, isa.lanes)
        assert not spare_columns
        panels, done = self._given.panels, self.integer(0)
        # A strip of few rows takes several panels at once, to have enough accumulators.
        together = _BUSY_ACCUMULATORS // (height * self._vectors)
        if together > 1:
            done = panels - panels % together
            with self.loop(done, step=together) as panel:
                self._tile(panel, together)
        with self.loop(panels, start=done) as panel:
            self._tile(panel, 1)

    def _tile(self, first_panel: Value, panel_count: int) -> None:
        given, microkernel = self._given, self._microkernel
        zero = self.constant(0, microkernel.product.accumulator.times(self.isa.lanes))
        width = panel_count * self._vectors
        accumulators = [[self.variable(zero) for _ in range(width)] for _ in range(self._height)]
        first, end = given.segments.to(I64), given.segments_end.to(I64)
        with self.loop(end, start=first, step=Segment.nbytes) as address:
            segment = address.to(PTR)
            a_offset = (segment + Segment.a_offset).load(I64)
            b_offset = (segment + Segment.b_offset).load(I64)
            depth = (segment + Segment.depth).load(I64)
            a_rows = [(given.a_rows + WORD * i).load(PTR) + a_offset for i in range(self._height)]
            panels = [
                given.b + b_offset + (first_panel + j) * given.panel_bytes
                for j in range(panel_count)
            ]
            unrolled_depth = depth - depth % microkernel.unroll
            with self.loop(unrolled_depth, step=microkernel.unroll) as step:
                if panel_count == 1:
                    b_row = panels[0] + step * microkernel.b_step_bytes
                    (b_row + given.prefetch_distance).prefetch()
                self._steps(accumulators, a_rows, panels, step, microkernel.unroll)
            with self.loop(depth, start=unrolled_depth) as step:
                self._steps(accumulators, a_rows, panels, step, 1)
        self._store(accumulators, given.c + first_panel * (ACCUMULATOR_BYTES * microkernel.nr))

    def _steps(
        self,
        accumulators: list[list[Variable]],
        a_rows: list[Value],
        panels: list[Value],
        first: Value,
        count: int,
    ) -> None:
        product, lanes = self._microkernel.product, self.isa.lanes
        vector_bytes, row_bytes = lanes * product.b_step_bytes, self._microkernel.b_step_bytes
        a_rows = [row + A_STEP_BYTES * first for row in a_rows]
        panels = [panel + row_bytes * first for panel in panels]
        for step in range(count):
            b_row = [
                product.load_b(panel + (step * row_bytes + offset), lanes)
                for panel in panels
                for offset in range(0, row_bytes, vector_bytes)
            ]
            for a_row, c_row in zip(a_rows, accumulators, strict=True):
                a = product.load_a(a_row + A_STEP_BYTES * step, lanes)
                for c, b in zip(c_row, b_row, strict=True):
                    c.value = product.accumulate(c.value, a, b)

    def _store(self, accumulators: list[list[Variable]], corner: Value) -> None:
        vector = self._microkernel.product.accumulator.times(self.isa.lanes)
        cells = [
            (c, corner + self._given.c_pitch * i + ACCUMULATOR_BYTES * self.isa.lanes * j)
            for i, c_row in enumerate(accumulators)
            for j, c in enumerate(c_row)
        ]
        with self.when(self._given.accumulate.differs(0)):
            for c, place in cells:
                c.value += place.load(vector)
        for c, place in cells:
            place.store(c.value)
