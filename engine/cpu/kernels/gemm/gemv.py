"""A product of a few rows with weights that are read where they lie.

Each sum takes its terms in the same order and the same passes as the gemm kernel's outer products
do, so a row has the same bits in a batch of any size.
"""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, Value, at_most, fma, where
from primd.engine.cpu.kernels.transpose import QUAD, transpose
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.space import Space

_MAX_COLUMNS = 1024
_PITCH = DType.f32.size * (_MAX_COLUMNS + 64)  # of the sums of one row, in scratch
_STEPS_AT_ONCE = 8  # rows of B that are read side by side


@dataclass(frozen=True)
class Gemv:
    """Over the axes "m", "k" and "n". The operand "a" is f32, and contiguous along "k"."""

    weights: Injector
    epilogue: Epilogue
    rows: int
    transposes: bool  # the weights are contiguous along "k", so they are read along it

    def emit(self, k: KernelCode) -> None:
        depth, pass_depth = k.count("k"), k.param("pass_depth")
        with k.loop(depth, step=pass_depth) as begin:
            k.leave_if_cancelled()
            end = at_most(begin + pass_depth, depth)
            stretch = pass_depth if self.transposes else k.integer(_STEPS_AT_ONCE)
            with k.loop(end, start=begin, step=stretch) as first:
                stop = at_most(first + stretch, end)
                unroll = 1 if self.transposes else 4 if self.rows == 1 else 2
                for span in spans(k, k.count("n"), self.epilogue.lanes, unroll):
                    self._sum_stretch(k, span, (begin, end), (first, stop))
        with k.loop(self.rows) as i:
            self.epilogue.write_row(
                k, "n", {"m": i}, lambda span: _totals(k, i, span).load(F32.times(span.lanes))
            )

    def _sum_stretch(
        self,
        k: KernelCode,
        span: Span,
        this_pass: tuple[Value, Value],
        stretch: tuple[Value, Value],
    ) -> None:
        """Goes on with the pass's sums, and adds them to the totals if it ends here."""
        (begin, end), (first, stop), vector = this_pass, stretch, F32.times(span.lanes)
        places = [_totals(k, i, span) + _PITCH * self.rows for i in range(self.rows)]
        sums = [k.variable(where(first.equals(begin), 0.0, x.load(vector))) for x in places]
        if self.transposes:
            done = stop - (stop - first) % QUAD
            columns = [self.weights.rows(k, "k", {"n": span.start + j}) for j in range(span.lanes)]
            with k.loop(done, start=first, step=QUAD) as step:
                quads = [self._weights(k, x, Span(step, QUAD, step)) for x in columns]
                self._add(k, sums, step, transpose(quads))
            with k.when(done < stop):  # steps back, and leaves out the overlap
                last = stop - QUAD
                quads = [self._weights(k, x, Span(last, QUAD, last)) for x in columns]
                for j, b in list(enumerate(transpose(quads)))[1:]:
                    with k.when(last + j >= done):
                        self._add(k, sums, last + j, [b])
        else:
            with k.loop(stop, start=first) as step:
                b = self._weights(k, self.weights.rows(k, "n", {"k": step}), span)
                self._add(k, sums, step, [b])
        for total, place in zip(sums, places, strict=True):
            place.store(total.value)
        with k.when(stop.equals(end)):
            for i, total in enumerate(sums):
                place = _totals(k, i, span)
                place.store(where(begin.equals(0), total.value, total.value + place.load(vector)))

    def _weights(self, k: KernelCode, rows: list[Row], span: Span) -> Value:
        return self.weights.evaluate(k, rows, span, exact=True)

    def _add(self, k: KernelCode, sums: list[Variable], first: Value, b_rows: list[Value]) -> None:
        for j, b in enumerate(b_rows):
            for i, total in enumerate(sums):
                a = k.pointer("a") + k.stride("a", "m") * i + DType.f32.size * (first + j)
                total.value = fma(a.load(F32), b, total.value)


def _totals(k: KernelCode, row: Value | int, span: Span) -> Value:
    """At `fresh`, or a span that overlaps the one before would add to its sums."""
    return k.scratch + _PITCH * row + DType.f32.size * span.fresh


def gemv_launch(
    machine: Machine, a: Tensor, b: Expr, dst: Tensor, finish: Expr, pass_depth: int
) -> Launch:
    """dst = finish(A @ B). Every tensor is lined up with [batches..., M, K, N]."""
    tensors = {"a": a, "dst": dst, **b.named_tensors("b"), **finish.named_tensors()}
    dims = (*dst.md.dims[:-2], a.md.dims[-2], dst.md.dims[-1])
    space = Space.of(dims, tensors)
    m, k, n = range(len(dims) - 3, len(dims))
    epilogue, weights = Epilogue.of(finish, space, n, machine.isa), Injector.of(b, space, n, "b")
    is_strided = weights.accesses[0].pattern == Pattern.strided
    transposes = is_strided and space.stride("b0", k) == 1 and min(dims[k], dims[n]) >= QUAD
    if transposes:
        weights = Injector.of(b, space, k, "b")
    most = 64 if transposes else min(max(dims[n] // machine.threads, 128), _MAX_COLUMNS)
    loops = [
        Loop(n, even_step(dims[n], most, 64), "n", epilogue.lanes),
        Loop(m, dims[m], "m"),
        Loop(k, dims[k], "k"),
    ]
    params = {**b.named_scalars("b"), **finish.named_scalars(), "pass_depth": pass_depth}
    nanoseconds = space.count / dims[m] * (0.1 + weights.cost / 64)
    recipe = Gemv(weights, epilogue, dims[m], transposes)
    return machine.launch(recipe, space, loops, params, nanoseconds, 2 * dims[m] * _PITCH)
