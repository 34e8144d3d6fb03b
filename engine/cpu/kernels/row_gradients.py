"""The gradients of softmax and the normalizations of a row, which stays in the cache meanwhile."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

from primd.engine.cpu.injectors.access import Access, Reader, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.kernel import KernelCode, Recipe
from primd.engine.cpu.jit.values import F32, Value, Vec, at_least, fma, where
from primd.engine.cpu.kernels.folds import Fold, fold_row, pivot_sample
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import RESULT, Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import F32_BYTES, DType
from primd.engine.layout.space import Space


@dataclass(frozen=True)
class _RowGradient:
    sources: tuple[Injector, ...]  # src, diff_dst, and any more that the kernel takes
    epilogue: Epilogue

    def _readers(self, k: KernelCode, i: Value) -> list[Reader]:
        return [source.reader(k, "cols", {"rows": i}) for source in self.sources]


@dataclass(frozen=True)
class SoftmaxGradient(_RowGradient):
    logarithm: bool
    inf_as_zero: bool

    def emit(self, k: KernelCode) -> None:
        count, lanes = k.count("cols"), self.epilogue.lanes
        with k.loop(k.count("rows")) as i:
            src, diff = self._readers(k, i)
            (peak,) = fold_row(k, Fold.peak, count, lanes, src)
            peak = where(peak.equals(-math.inf), 0.0, peak) if self.inf_as_zero else peak

            def exponential_and_diff(span: Span) -> list[Vec]:
                (k.scratch + F32_BYTES * span.start).store(e := maths.exp(src(span) - peak))
                return [e, diff(span)]

            total, _, diffs, weighted = fold_row(
                k, Fold.comoments, count, lanes, exponential_and_diff
            )
            norm = 1 / total

            def result(span: Span) -> Vec:
                y = (k.scratch + F32_BYTES * span.start).load(F32.times(span.lanes)) * norm
                if self.logarithm:
                    diff_src = fma(y, -diffs, diff(span))
                else:
                    diff_src = y * (diff(span) - weighted * norm)
                return where(total.equals(0), 0.0, diff_src) if self.inf_as_zero else diff_src

            self.epilogue.write_row(k, "cols", {"rows": i}, result)


@dataclass(frozen=True)
class NormalizeGradient(_RowGradient):
    """Layer normalization's. The third source is the scale.

    With `sums`, each tile has two rows of its own in the operand "sums". It adds up its share of
    the scale's gradient in the first, and of the shift's in the second.
    """

    rms: bool
    sums: bool

    def emit(self, k: KernelCode) -> None:
        count, lanes = k.count("cols"), self.epilogue.lanes
        reciprocal_count = 1 / count.to(F32)
        with k.loop(k.count("rows")) as i:
            src, diff, scale = self._readers(k, i)
            pivot = k.constant(0, F32)
            if not self.rms:
                sample = pivot_sample(count, lanes)
                (total,) = fold_row(k, Fold.sum, sample, lanes, src)
                pivot = maths.finite_or_zero(total / sample.to(F32))

            def pair(span: Span) -> list[Vec]:
                return [src(span) - pivot, diff(span) * scale(span)]

            first, second, mean_diff, mean_product = (
                total * reciprocal_count
                for total in fold_row(k, Fold.comoments, count, lanes, pair)
            )
            if self.rms:  # nothing is centered, and the pivot is 0
                first = mean_diff = pivot
            variance = at_least(fma(-first, first, second), 0)
            factor = 1 / (variance + k.scalar("epsilon")).apply("sqrt")
            slope = fma(-first, mean_diff, mean_product) * factor  # the mean of diff * scale * y
            write = self.epilogue.writer(k, "cols", {"rows": i})
            for span in spans(k, count, lanes, 2):
                centered, scaled = pair(span)
                y = fma(centered, factor, -first * factor)
                if self.sums:
                    self._add_to_sums(k, i, span, [diff(span) * y, diff(span)])
                write(span, fma(y, -slope, scaled - mean_diff) * factor)

    def _add_to_sums(self, k: KernelCode, i: Value, span: Span, terms: list[Vec]) -> None:
        for index, term in enumerate(terms):
            row = Row(Access(DType.f32), k.pointer("sums") + F32_BYTES * index * k.count("cols"))
            earlier = row.load(span)
            total = where(i > 0, earlier, 0.0) + term
            row.store(
                span, where(span.fresh_lanes(), total, earlier) if span.may_overlap else total
            )


@dataclass(frozen=True)
class LrnGradient(_RowGradient):
    """Across channels, with a beta of 0.75. Its scalars are "factor" and "k".

    Each phase takes all of a tile's rows, as a sum over a window would wait for the stores before.
    """

    reach: int

    def emit(self, k: KernelCode) -> None:
        count, lanes = k.count("cols"), self.epilogue.lanes

        def place(i: Value, index: int, column: Value) -> Value:
            """In one of a row's three lines of scratch, each of which follows `reach` zeros."""
            return (
                k.scratch
                + ((3 * i + index) * (count + self.reach) + column + self.reach) * F32_BYTES
            )

        def window_sum(i: Value, index: int, span: Span) -> Vec:
            taps = (place(i, index, span.start + n) for n in range(-self.reach, self.reach + 1))
            return reduce(operator.add, (tap.load(F32.times(span.lanes)) for tap in taps))

        squares, terms, direct = range(3)
        with k.loop(k.count("rows")) as i:
            src, _ = self._readers(k, i)
            for index in (squares, terms, direct):
                for column in range(-self.reach, 0):
                    place(i, index, k.integer(column)).store(k.constant(0, F32))
            for span in spans(k, count, lanes):
                place(i, squares, span.start).store((x := src(span)) * x)
        with k.loop(k.count("rows")) as i:
            src, diff = self._readers(k, i)
            for span in spans(k, count, lanes):
                inverse = 1 / fma(window_sum(i, squares, span), k.scalar("factor"), k.scalar("k"))
                root = inverse.apply("sqrt")
                place(i, direct, span.start).store(x := diff(span) * (root * root.apply("sqrt")))
                place(i, terms, span.start).store(x * inverse * src(span))
        with k.loop(k.count("rows")) as i:
            src, _ = self._readers(k, i)

            def result(span: Span) -> Vec:
                own = place(i, direct, span.start).load(F32.times(span.lanes))
                return fma(src(span) * window_sum(i, terms, span), k.scalar("factor") * -1.5, own)

            self.epilogue.write_row(k, "cols", {"rows": i}, result)


def rows_in_a_tile(rows: int, width: int) -> int:
    """Each tile has its own sums, so this must follow from the shape alone."""
    return even_step(rows, min(max(rows // 16, 4096 // width, 1), 128))


def over_row_gradients(
    machine: Machine,
    recipe: Callable[[tuple[Injector, ...], Epilogue], Recipe],
    sources: list[Expr],
    axis: int,
    outputs: Mapping[str, Tensor],
    scalars: Mapping[str, float] = {},
    scratch_of_a_row: int = 0,
) -> Launch:
    """`outputs` has "dst", and may have "sums" if the tensors are matrices.

    A tile has one row of f32 scratch, or else `scratch_of_a_row` elements for each of its rows.
    """
    by_prefix = dict(zip("stu", sources, strict=False))
    tensors, params = dict(outputs), dict(scalars)
    for prefix, source in by_prefix.items():
        tensors |= source.named_tensors(prefix)
        params |= source.named_scalars(prefix)
    space = Space.of(outputs["dst"].md.dims, tensors).with_innermost(axis, "s0")
    rows, cols = len(space.extents) - 2, len(space.extents) - 1
    width = space.extents[cols]
    injectors = tuple(Injector.of(x, space, cols, prefix) for prefix, x in by_prefix.items())
    height = rows_in_a_tile(space.extents[rows], width)
    return machine.launch(
        recipe(injectors, Epilogue.of(RESULT, space, cols, machine.isa)),
        space,
        [Loop(rows, height, "rows", by_tile="sums"), Loop(cols, width, "cols")],
        params,
        space.count * 0.6,
        F32_BYTES * max(width, height * scratch_of_a_row),
    )
