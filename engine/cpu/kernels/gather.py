"""A map in which some operands are read at an index along one more axis, named "table"."""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I64, Value, where
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.space import Space

_TILE = 4096  # elements


class _IndexedRow(Row):
    """A row in which each lane is read at its own index along "table"."""

    def __init__(
        self, k: KernelCode, name: str, access: Access, indices: "Indices", row: Value
    ) -> None:
        start = k.pointer(name) + row * k.stride(name, "rows")
        super().__init__(Access(access.dtype, Pattern.strided), start, k.stride(name, "cols"))
        self._indices, self._pitch = indices, k.stride(name, "table")

    def addresses(self, span: Span) -> list[Value]:
        at = self._indices.load(span)
        starts = super().addresses(span)
        return [start + at[lane] * self._pitch for lane, start in enumerate(starts)]


class Indices:
    """A row of indices. If `checked`, negative ones wrap, and a bad one is a fault and reads 0."""

    def __init__(self, k: KernelCode, name: str, access: Access, row: Value, checked: bool) -> None:
        self._k, self._row, self._checked = k, access.row(k, name, "cols", {"rows": row}), checked
        self._signed = access.dtype != "u8"

    def load(self, span: Span) -> Value:
        k = self._k
        given = self._row.load_stored(span).to(I64, signed=self._signed)
        if not self._checked:
            return given
        index = where(given < 0, given + k.count("table"), given)
        bad = (index < 0) | (index >= k.count("table"))
        with k.when(bad.any()):
            for lane in range(span.lanes):
                with k.when(bad[lane]):
                    k.report_fault(given[lane])
        return where(bad, 0, index)


@dataclass(frozen=True)
class Gather:
    epilogue: Epilogue
    lookups: tuple[tuple[int, str, Access], ...]  # an operand, and the one that holds its indices
    checked: bool  # whether the indices are the caller's, and so may be out of range

    def emit(self, k: KernelCode) -> None:
        epilogue = self.epilogue
        one_index_a_row = all(access.pattern == Pattern.broadcast for *_, access in self.lookups)
        unroll = epilogue.unroll if one_index_a_row else 1
        with k.loop(k.count("rows")) as i:
            rows = epilogue.injector.rows(k, "cols", {"rows": i})
            for operand, indices_name, indices_access in self.lookups:
                name, access = f"x{operand}", epilogue.injector.accesses[operand]
                indices = Indices(k, indices_name, indices_access, i, self.checked)
                if indices_access.pattern == Pattern.broadcast:  # one index serves the entire row
                    index = indices.load(Span(i, 1, i))[0]
                    rows[operand] = access.row(k, name, "cols", {"rows": i, "table": index})
                else:
                    rows[operand] = _IndexedRow(k, name, access, indices, i)
            write = epilogue.writer(k, "cols", {"rows": i}, rows)
            for span in spans(k, k.count("cols"), epilogue.lanes, unroll):
                write(span, None)


def gather(machine: Machine, space: Space, expr: Expr, lookups: dict[int, str]) -> Launch:
    """dst = expr. The last axis of `space` is "table", the one that indices run along.

    `lookups` says which operand holds the indices for which tensor of `expr`, as in {0: "indices"}.
    If `space` has an operand "fault", the indices are checked.
    """
    last = len(space.extents) - 1
    groups = space.mergeable_axes(space.in_memory_order("dst", range(last)))
    space = space.merged([[] for _ in range(2 - len(groups))] + groups + [[last]])
    rows, cols, table = range(len(space.extents) - 3, len(space.extents))
    epilogue = Epilogue.of(expr, space, cols, machine.isa)
    indexed = tuple((x, name, Access.of(space.operands[name], cols)) for x, name in lookups.items())
    width = space.extents[cols]
    loops = [
        Loop(rows, even_step(space.extents[rows], _TILE // width), "rows"),
        Loop(cols, even_step(width, _TILE, 64), "cols", epilogue.lanes),
        Loop(table, space.extents[table], "table"),
    ]
    recipe = Gather(epilogue, indexed, "fault" in space.operands)
    nanoseconds = space.count / space.extents[table] * (0.3 + epilogue.cost / 32)
    return machine.launch(recipe, space, loops, expr.named_scalars(), nanoseconds)
