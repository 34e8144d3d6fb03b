"""Microkernels for too few columns to fill a vector. Their vectors run along K instead.

Each row and column has an accumulator, whose lanes are added up at the end.
"""

import itertools
from collections.abc import Sequence

from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import I32, Number, Value, lane_indices, where
from primd.engine.cpu.microkernels.lane_sums import sum_lanes
from primd.engine.cpu.microkernels.microkernel import Microkernel, Strip
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, Product
from primd.engine.layout.dtypes import Dims, power_of_two_from
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag

_MAX_ROWS = 8  # each has its address in a register


def few_columns(isa: Isa, product: Product, columns: int) -> Microkernel:
    """For all the columns of B. Each run of K must have a vector's worth of steps."""
    kc = 512 if product.a.is_integer else 512 * isa.lanes  # a lane rounds only its own steps
    mr = _rows_that_fit(isa, product, columns)
    return Microkernel("dot", mr, columns, kc, 1, _FewColumns, _column_by_column, product)


def small_groups(isa: Isa, product: Product, columns: int, steps: int) -> Microkernel:
    """For groups of `columns` outputs and `steps` steps a tap. A vector holds several groups."""
    groups = isa.lanes // power_of_two_from(steps)
    mr = _rows_that_fit(isa, product, columns)
    nr = groups * columns
    return Microkernel("groups", mr, nr, 512, 1, _SmallGroups, _group_by_group, product, groups)


def _rows_that_fit(isa: Isa, product: Product, columns: int) -> int:
    spare = 1 + product.temporaries(isa)  # one is for an operand
    fitting = (
        rows
        for rows in range(_MAX_ROWS, 1, -1)
        if rows * columns + min(rows, columns) + spare <= isa.registers
    )
    return next(fitting, 1)


def _column_by_column(microkernel: Microkernel, dims: Dims, _: int) -> Memory:
    product, rank = microkernel.product, len(dims)
    blocks = ((rank - 1, product.k_per_step),) if product.k_per_step > 1 else ()
    return Memory.dense(dims, product.b, Tag(tuple(range(rank)), blocks))


def _group_by_group(microkernel: Microkernel, dims: Dims, n_axis: int) -> Memory:
    """For each tap and each output of a group, a vector of the panel's groups and their inputs."""
    product, k_axis = microkernel.product, len(dims) - 1
    inputs = max(power_of_two_from(dims[k_axis]), product.k_per_step)
    order = (*range(n_axis), *range(n_axis + 1, k_axis), n_axis, k_axis)
    blocks = ((n_axis - 1, microkernel.groups), (k_axis, inputs))
    return Memory.dense(dims, product.b, Tag(order, blocks))


class _InnerProducts(Strip):
    def accumulators(self, columns: int) -> list[list[Variable]]:
        return [[self.variable(self.zero) for _ in range(columns)] for _ in range(self.height)]

    def add_products(
        self,
        accumulators: list[list[Variable]],
        a_vectors: Sequence[Value],
        b_vectors: Sequence[Value],
        mask: Value | None = None,
    ) -> None:
        """Of the vectors at these addresses. The shorter list is kept in registers."""
        pairs = list(itertools.product(range(len(a_vectors)), range(len(b_vectors))))
        if len(a_vectors) < len(b_vectors):
            pairs.sort(key=lambda pair: pair[1])
        a_values: dict[int, Value] = {}
        b_values: dict[int, Value] = {}
        for i, j in pairs:
            if i not in a_values:
                a_values[i] = a_vectors[i].load(self.zero.type)
            if j not in b_values:
                b_values[j] = self.product.load_b(b_vectors[j], self.isa.lanes)
            c = accumulators[i][j]
            total = self.product.accumulate(c.value, a_values[i], b_values[j])
            c.value = total if mask is None else where(mask, total, c.value)

    def store_sums(self, accumulators: list[list[Variable]], groups: int, left: Number) -> None:
        columns, lanes = len(accumulators[0]), self.isa.lanes
        sums = sum_lanes([c.value for row in accumulators for c in row], groups)
        cells = []
        for i in range(self.height):
            row = [(i * columns + j, group) for group in range(groups) for j in range(columns)]
            for start in range(0, len(row), lanes):
                cells.append((sums.gather(row[start : start + lanes]), i, start))
        self.store(cells, left)


class _FewColumns(_InnerProducts):
    def __init__(self, microkernel: Microkernel, isa: Isa, height: int) -> None:
        super().__init__(microkernel, isa, height)
        given, nr, lanes = self.given, microkernel.nr, isa.lanes
        accumulators = self.accumulators(nr)
        with self.segments() as (a_offset, b_offset, depth):
            a_rows = self.a_rows(a_offset)
            # Offsets count the steps of a whole panel, but here each column has its own.
            columns = [given.b + (b_offset + given.panel_bytes * j) // nr for j in range(nr)]

            def add_products_at(step: Value, mask: Value | None = None) -> None:
                a_vectors = [row + A_STEP_BYTES * step for row in a_rows]
                b_vectors = [column + self.product.b_step_bytes * step for column in columns]
                self.add_products(accumulators, a_vectors, b_vectors, mask)

            left_over = depth % lanes
            with self.loop(depth - left_over, step=lanes) as step:
                add_products_at(step)
            with self.when(left_over.differs(0)):  # steps back, and leaves out the overlap
                fresh = lane_indices(self, lanes) >= (lanes - left_over).to(I32)
                add_products_at(depth - lanes, fresh)
        self.store_sums(accumulators, 1, 0)


class _SmallGroups(_InnerProducts):
    def __init__(self, microkernel: Microkernel, isa: Isa, height: int) -> None:
        super().__init__(microkernel, isa, height)
        given, columns = self.given, microkernel.nr // microkernel.groups
        vector_bytes = isa.lanes * self.product.b_step_bytes
        with self.loop(given.panels) as panel:
            accumulators = self.accumulators(columns)
            a_rows, b = (
                self.a_rows(panel * given.a_panel_bytes),
                given.b + panel * given.panel_bytes,
            )
            with self.segments() as (a_offset, b_offset, _):  # each is one vector
                b_vectors = [b + b_offset + j * vector_bytes for j in range(columns)]
                self.add_products(accumulators, [row + a_offset for row in a_rows], b_vectors)
            self.store_sums(accumulators, microkernel.groups, panel * microkernel.nr)
