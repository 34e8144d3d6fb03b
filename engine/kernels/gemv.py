"""Products of a few rows with weights that are read once, where they lie: packing would cost more.

Both kernels sum short runs in f32 and the runs in f64, so that any depth keeps the contract.
"""

from dataclasses import dataclass

from engine.core.plan import Launch
from engine.core.space import Space
from engine.injectors.access import Access, Row, Span, lanes_for, spans
from engine.injectors.expression import Expr
from engine.injectors.injector import Epilogue
from engine.jit.kernel import KernelCode
from engine.jit.values import F32, F64, Value, at_most, fma, where
from engine.kernels.folds import total_of_lanes
from engine.kernels.launch import Loop, Machine, even_step

_STREAMS = 8  # rows of the weights that are read side by side
_RUN = 256  # vectors summed in one f32 register
_MAX_COLUMNS = 2048


@dataclass(frozen=True)
class ScaledRows:
    """For weights that are contiguous along n: adds up their rows, each times an element of A."""

    epilogue: Epilogue
    a: Access
    b: Access

    def emit(self, k: KernelCode) -> None:
        lanes, depth = self.epilogue.lanes, k.count("k")
        a = self.a.row(k, "a", "k", {})

        def total_at(span: Span) -> Value:  # by `fresh`: an overlapping span has its own place
            return k.scratch + 8 * span.fresh

        with k.loop(depth, step=_STREAMS) as first:
            for span in spans(k, k.count("n"), lanes, unroll=4):
                run = k.variable(k.constant(0, F32.times(span.lanes)))
                with k.loop(at_most(first + _STREAMS, depth), start=first) as p:
                    b = self.b.row(k, "b", "n", {"k": p}).load(span)
                    run.value = fma(a.load(Span(p, 1, p))[0], b, run.value)
                earlier = where(first.equals(0), 0.0, total_at(span).load(F64.times(span.lanes)))
                total_at(span).store(earlier + run.value.to(F64))
        self.epilogue.write_row(k, "n", {}, lambda s: total_at(s).load(F64.times(s.lanes)).to(F32))


@dataclass(frozen=True)
class Dots:
    """For weights that are contiguous along k: a dot product for each column, four at a time."""

    epilogue: Epilogue
    a: Access
    b: Access
    lanes: int  # along k

    def emit(self, k: KernelCode) -> None:
        a, columns = self.a.row(k, "a", "k", {}), k.count("n")
        for group in spans(k, columns, min(self.epilogue.lanes, 4)):
            rows = [self.b.row(k, "b", "k", {"n": group.start + j}) for j in range(group.lanes)]
            for j, total in enumerate(self._dots(k, a, rows)):
                (k.scratch + 4 * (group.start + j)).store(total)
        self.epilogue.write_row(
            k, "n", {}, lambda span: (k.scratch + 4 * span.start).load(F32.times(span.lanes))
        )

    def _dots(self, k: KernelCode, a: Row, rows: list[Row]) -> list[Value]:
        depth, lanes = k.count("k"), self.lanes
        totals = [k.variable(k.constant(0, F64)) for _ in rows]
        with k.loop(depth, step=_RUN * lanes) as first:
            stop = at_most(first + _RUN * lanes, depth)
            whole = stop - stop % lanes
            runs = [k.variable(k.constant(0, F32.times(lanes))) for _ in rows]
            with k.loop(whole, start=first, step=lanes) as p:
                span = Span(p, lanes, p)
                a_value = a.load(span)
                for run, row in zip(runs, rows, strict=True):
                    run.value = fma(a_value, row.load(span), run.value)
            with k.when(whole < stop):
                span = Span(stop - lanes, lanes, whole)
                fresh = span.fresh_lanes()
                for run, row in zip(runs, rows, strict=True):
                    run.value = where(
                        fresh, fma(a.load(span), row.load(span), run.value), run.value
                    )
            for total, run in zip(totals, runs, strict=True):
                total.value += total_of_lanes(run.value).to(F64)
        return [total.value.to(F32) for total in totals]


def multiply_in_place(machine: Machine, space: Space, expr: Expr) -> Launch:
    """dst = expr(A @ B) over a space whose last axes are n and k, one row of A at a time."""
    isa = machine.isa
    last = len(space.extents) - 1
    space = space.arranged([*space.runs(range(last - 1)), [last - 1], [last]])
    n, k = len(space.extents) - 2, len(space.extents) - 1
    columns, depth = space.extents[n:]
    a, b = space.operands["a"], space.operands["b"]
    epilogue = Epilogue.of(expr, space, n, isa)
    recipe: ScaledRows | Dots
    if b.strides[k] == 1 or columns == 1:
        recipe = Dots(epilogue, Access.of(a, k), Access.of(b, k), lanes_for(depth, isa))
        width = even_step(columns, max(32768 // depth, 16), 16)
    else:
        recipe = ScaledRows(epilogue, Access.of(a, k), Access.of(b, n))
        width = even_step(columns, min(_MAX_COLUMNS, -(-columns // machine.threads)), 32)
    width = min(width, _MAX_COLUMNS)
    sharing = [axis for axis in range(n) if b.strides[axis] == 0]  # these reuse B from the cache
    loops = [Loop(n, width, "n", epilogue.lanes), *map(Loop, sharing), Loop(k, depth, "k")]
    scratch = 8 * (width + 2 * isa.lanes)
    return machine.launch(recipe, space, loops, expr.named_scalars(), space.count / 8, scratch)
