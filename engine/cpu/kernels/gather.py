"""A map in which some operands are read at an index along one more axis, named "table"."""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I64, Value, where
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import FAULT_BIAS, Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.space import Space


class _IndexedRow(Row):
    """Each lane at its own index."""

    def __init__(
        self, k: KernelCode, name: str, access: Access, indices: "_Indices", row: Value
    ) -> None:
        start = k.pointer(name) + row * k.stride(name, "rows")
        super().__init__(Access(access.dtype, Pattern.strided), start, k.stride(name, "cols"))
        self._indices, self._pitch = indices, k.stride(name, "table")

    def places(self, span: Span) -> list[Value]:
        at = self._indices.load(span)
        return [place + at[lane] * self._pitch for lane, place in enumerate(super().places(span))]


class _Indices:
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
                    k.pointer("fault").store(given[lane] + FAULT_BIAS)
        return where(bad, 0, index)


@dataclass(frozen=True)
class Gather:
    epilogue: Epilogue
    lookups: tuple[tuple[int, str, Access], ...]  # an operand, and the one that holds its indices
    checked: bool

    def emit(self, k: KernelCode) -> None:
        epilogue = self.epilogue
        with k.loop(k.count("rows")) as i:
            rows = epilogue.injector.rows(k, "cols", {"rows": i})
            for operand, table, table_access in self.lookups:
                name, access = f"x{operand}", epilogue.injector.accesses[operand]
                indices = _Indices(k, table, table_access, i, self.checked)
                if table_access.pattern == Pattern.broadcast:  # one index serves the entire row
                    index = indices.load(Span(i, 1, i))[0]
                    rows[operand] = access.row(k, name, "cols", {"rows": i, "table": index})
                else:
                    rows[operand] = _IndexedRow(k, name, access, indices, i)
            write = epilogue.writer(k, "cols", {"rows": i}, rows)
            one_index_a_row = all(
                access.pattern == Pattern.broadcast for _, _, access in self.lookups
            )
            for span in spans(
                k, k.count("cols"), epilogue.lanes, epilogue.unroll if one_index_a_row else 1
            ):
                write(span, None)


def gather(machine: Machine, space: Space, expr: Expr, lookups: dict[int, str]) -> Launch:
    """The last axis of `space` is the table. With an operand "fault", indices are checked."""
    last = len(space.extents) - 1
    groups = space.mergeable_axes(space.in_memory_order("dst", range(last)))
    space = space.merged([[] for _ in range(2 - len(groups))] + groups + [[last]])
    rows, cols, table = range(len(space.extents) - 3, len(space.extents))
    epilogue = Epilogue.of(expr, space, cols, machine.isa)
    indexed = tuple((x, name, Access.of(space.operands[name], cols)) for x, name in lookups.items())
    width = space.extents[cols]
    loops = [
        Loop(rows, even_step(space.extents[rows], 4096 // width), "rows"),
        Loop(cols, even_step(width, 4096, 64), "cols", epilogue.lanes),
        Loop(table, space.extents[table], "table"),
    ]
    recipe = Gather(epilogue, indexed, "fault" in space.operands)
    nanoseconds = space.count / space.extents[table] * (0.3 + epilogue.cost / 32)
    return machine.launch(recipe, space, loops, expr.named_scalars(), nanoseconds)
