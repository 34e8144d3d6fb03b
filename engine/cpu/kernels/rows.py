"""Softmax and layer normalization of contiguous rows, each finished while it is still in the cache.

A tile of rows goes through one phase at a time, so that one row's fold overlaps the next row's.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Reader, Span
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.kernel import KernelCode, Recipe
from primd.engine.cpu.jit.values import F32, Value, Vec, at_least, fma, pack, where
from primd.engine.cpu.kernels.folds import Fold, fold_row, pivot_sample
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import CACHE_LINE, F32_BYTES, round_up
from primd.engine.layout.space import Space

MAX_ROW = 1 << 16
_TILE, _MAX_ROWS = 4096, 64
# Scratch starts with a few f32 statistics for each row, which one phase leaves for the next.
_STATISTICS_BYTES = 4 * F32_BYTES
_PEAK = _NORM = 0  # softmax's; the second takes the place of the first
_PIVOT, _FACTOR, _OFFSET = range(3)  # normalization's


@dataclass(frozen=True)
class _Rows:
    source: Injector
    epilogue: Epilogue

    def _reader(self, k: KernelCode, i: Value) -> Reader:
        return self.source.reader(k, "cols", {"rows": i})

    def _fold(self, k: KernelCode, fold: Fold, load: Reader) -> list[Value]:
        return fold_row(k, fold, k.count("cols"), self.epilogue.lanes, load)


def _statistic(k: KernelCode, i: Value, index: int) -> Value:
    """The address of a statistic of row `i`."""
    return k.scratch + _STATISTICS_BYTES * i + F32_BYTES * index


@dataclass(frozen=True)
class Softmax(_Rows):
    logarithm: bool
    inf_as_zero: bool

    def emit(self, k: KernelCode) -> None:
        def saved(i: Value, span: Span) -> Value:
            """Where the second phase leaves its results for the third, past the statistics."""
            row = k.scratch + _STATISTICS_BYTES * _MAX_ROWS + i * k.param("pitch")
            return row + F32_BYTES * span.start

        with k.loop(k.count("rows")) as i:
            (peak,) = self._fold(k, Fold.peak, self._reader(k, i))
            _statistic(k, i, _PEAK).store(
                where(peak.equals(-math.inf), 0.0, peak) if self.inf_as_zero else peak
            )
        with k.loop(k.count("rows")) as i:
            read, peak = self._reader(k, i), _statistic(k, i, _PEAK).load(F32)

            def exponential(span: Span) -> Vec:
                shifted = read(span) - peak
                e = maths.exp(shifted)
                saved(i, span).store(shifted if self.logarithm else e)
                # A peak's own 1 would swamp a small rest, which is all of that peak's logarithm.
                return where(shifted.equals(0), 0.0, e) if self.logarithm else e

            def is_peak(span: Span) -> Vec:
                shifted = saved(i, span).load(F32.times(span.lanes))
                return where(shifted.equals(0), shifted.like(1), 0.0)

            (total,) = self._fold(k, Fold.sum, exponential)
            if self.logarithm:
                (peaks,) = self._fold(k, Fold.sum, is_peak)
                rest = pack([total + (peaks - 1)])
                norm = where((rest >= 0) & (rest <= 1), maths.log1p(rest), maths.log(rest + 1))[0]
            else:
                norm = 1 / total
            _statistic(k, i, _NORM).store(norm)
        with k.loop(k.count("rows")) as i:
            norm = _statistic(k, i, _NORM).load(F32)

            def result(span: Span) -> Vec:
                x = saved(i, span).load(F32.times(span.lanes))
                y = x - norm if self.logarithm else x * norm
                return where(abs(norm).equals(math.inf), 0.0, y) if self.inf_as_zero else y

            self.epilogue.write_row(k, "cols", {"rows": i}, result)


@dataclass(frozen=True)
class Normalize(_Rows):
    """Also writes the operands "mean", unless `rms`, and "variance"."""

    rms: bool

    def emit(self, k: KernelCode) -> None:
        reciprocal_count = 1 / k.count("cols").to(F32)

        def write_output(name: str, i: Value, value: Value) -> None:
            (k.pointer(name) + i * k.stride(name, "rows")).store(value)

        if not self.rms:
            sample = pivot_sample(k.count("cols"), self.epilogue.lanes)
            with k.loop(k.count("rows")) as i:
                (total,) = fold_row(k, Fold.sum, sample, self.epilogue.lanes, self._reader(k, i))
                _statistic(k, i, _PIVOT).store(maths.finite_or_zero(total / sample.to(F32)))
        with k.loop(k.count("rows")) as i:
            # Moments of x - pivot. The mean is pivot + first, which one f32 would round.
            first, second = (
                m * reciprocal_count for m in self._fold(k, Fold.moments, self._centered(k, i))
            )
            variance = second if self.rms else at_least(fma(-first, first, second), 0)
            factor = 1 / (variance + k.scalar("epsilon")).apply("sqrt")
            write_output("variance", i, variance)
            _statistic(k, i, _FACTOR).store(factor)
            if not self.rms:
                write_output("mean", i, _statistic(k, i, _PIVOT).load(F32) + first)
                _statistic(k, i, _OFFSET).store(-first * factor)
        with k.loop(k.count("rows")) as i:
            centered = self._centered(k, i)
            factor, offset = (_statistic(k, i, index).load(F32) for index in (_FACTOR, _OFFSET))

            def result(span: Span) -> Vec:
                return centered(span) * factor if self.rms else fma(centered(span), factor, offset)

            self.epilogue.write_row(k, "cols", {"rows": i}, result)

    def _centered(self, k: KernelCode, i: Value) -> Reader:
        read = self._reader(k, i)
        if self.rms:
            return read
        pivot = _statistic(k, i, _PIVOT).load(F32)
        return lambda span: read(span) - pivot


def over_rows(
    machine: Machine,
    recipe: Callable[[Injector, Epilogue], Recipe],
    source: Expr,
    axis: int,
    finish: Expr,
    outputs: Mapping[str, Tensor],
    epsilon: float = 0.0,
) -> Launch:
    """Runs `Softmax` or `Normalize` on the rows of `source` that lie along `axis`."""
    tensors = {**outputs, **finish.named_tensors(), **source.named_tensors("s")}
    space = Space.of(outputs["dst"].md.dims, tensors).with_innermost(axis, "s0")
    rows, cols = len(space.extents) - 2, len(space.extents) - 1
    width = space.extents[cols]
    height = even_step(space.extents[rows], min(_TILE // width, _MAX_ROWS))
    epilogue = Epilogue.of(finish, space, cols, machine.isa)
    pitch = round_up(F32_BYTES * width, CACHE_LINE)
    params = {
        **source.named_scalars("s"),
        **finish.named_scalars(),
        "pitch": pitch,
        "epsilon": epsilon,
    }
    return machine.launch(
        recipe(Injector.of(source, space, cols, "s"), epilogue),
        space,
        [Loop(rows, height, "rows"), Loop(cols, width, "cols")],
        params,
        space.count * (0.4 + epilogue.cost / 64),
        _STATISTICS_BYTES * _MAX_ROWS + height * pitch,
    )
