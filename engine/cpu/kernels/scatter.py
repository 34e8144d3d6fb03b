"""Updates dst in place, at indices along one axis.

One thread goes along all of that axis in order, so repeated indices always give the same bits.
"""

from dataclasses import dataclass

from primd.engine.cpu.injectors import integers
from primd.engine.cpu.injectors.access import Access, Pattern, Span, lanes_for, spans
from primd.engine.cpu.injectors.binary import FORMULAS
from primd.engine.cpu.injectors.injector import Injector
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, I64, Type, where
from primd.engine.cpu.kernels.gather import Indices
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.dtypes import DType
from primd.engine.layout.space import Space

_TILE = 1 << 14  # elements


@dataclass(frozen=True)
class Scatter:
    alg: str
    updates: Injector
    indices: Access
    dst: Access
    lanes: int  # more than 1 only where one index serves the entire row

    def emit(self, k: KernelCode) -> None:
        formulas = integers.FORMULAS if self.dst.dtype.is_integer else FORMULAS
        with k.loop(k.count("rows")) as i:
            k.leave_if_cancelled()
            rows = self.updates.rows(k, "cols", {"rows": i})
            indices = Indices(k, "indices", self.indices, i, checked=True)
            for span in spans(k, k.count("cols"), self.lanes):
                index = indices.load(Span(span.start, 1, span.start))[0]
                dst = self.dst.row(k, "dst", "cols", {"table": index})
                new = self.updates.evaluate(k, rows, span, element=self._element)
                if self.alg != "assign":
                    old = dst.load(span, self._element)
                    new = where(span.fresh_lanes(), formulas[self.alg](old, new), old)
                dst.store(span, new)

    @property
    def _element(self) -> Type:
        if self.dst.dtype.is_integer:
            return I64
        return F64 if self.dst.dtype == DType.f64 else F32


def scatter(machine: Machine, space: Space, alg: str, updates: Expr) -> Launch:
    """The last axes of `space` are "cols", "rows" of updates, and "table", which indexes dst."""
    cols, rows, table = range(len(space.extents) - 3, len(space.extents))
    indices = Access.of(space.operands["indices"], cols)
    dst = Access.of_output(space.operands["dst"], cols)
    width, height = space.extents[cols], space.extents[rows]
    lanes = lanes_for(width, machine.isa) if indices.pattern == Pattern.broadcast else 1
    loops = [
        Loop(cols, even_step(width, _TILE // height, 64), "cols", lanes),
        Loop(rows, height, "rows"),
        Loop(table, space.extents[table], "table"),
    ]
    recipe = Scatter(alg, Injector.of(updates, space, cols), indices, dst, lanes)
    nanoseconds = space.count / space.extents[table] * (0.2 + 1 / lanes)
    return machine.launch(recipe, space, loops, updates.named_scalars(), nanoseconds)
