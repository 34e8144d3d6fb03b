"""Pooling's gradient: each output adds to its window, or to the first maximum in it.

A tile is some channels of one image, so no two threads add to one element. Rows are zeroed just
before the first window that reaches them, and so are still in the cache.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Row, Span, lanes_for, spans
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I32, Number, Value, at_least, at_most, where
from primd.engine.cpu.kernels.taps import (
    SPATIAL_AXES,
    WindowAlg,
    WindowTaps,
    as_3d,
    geometry_params,
    window_taps,
)
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.space import Space


@dataclass(frozen=True)
class PoolingGradient:
    """Over the axis "c". Channels are contiguous in the operands "src", "diff" and "dst"."""

    alg: WindowAlg
    src: DType
    diff: DType
    dst: DType  # f32 or f64, in which the sums are made
    lanes: int

    def emit(self, k: KernelCode) -> None:
        zeroed, height = k.variable(0), k.param("extent_h")  # in rows, over both d and h

        def zero_up_to(stop: Value) -> None:
            with k.loop(stop, start=zeroed.value) as row, k.loop(k.param("extent_w")) as x:
                dst = self._row(k, "dst", self.dst, (row // height, row % height, x))
                for span in spans(k, k.count("c"), self.lanes, 4):
                    dst.store(span, k.constant(0, STORAGE[self.dst].times(span.lanes)))
            zeroed.value = at_least(zeroed.value, stop)

        with k.loop(k.param("outputs_d")) as z, k.loop(k.param("outputs_h")) as y:
            k.leave_if_cancelled()
            outer = [window_taps(k, self.alg, axis, at) for axis, at in (("d", z), ("h", y))]
            last_plane, last_row = (
                at_most(_index(k, axis, taps, taps.stop - 1), k.param(f"extent_{axis}") - 1)
                for axis, taps in zip("dh", outer, strict=True)
            )
            zero_up_to(last_plane * height + last_row + 1)
            with k.loop(k.param("outputs_w")) as x:
                taps = [*outer, window_taps(k, self.alg, "w", x)]
                diff = self._row(k, "diff", self.diff, (z, y, x))
                for span in spans(k, k.count("c"), self.lanes, 4):
                    self._add_to_window(k, taps, diff.load(span, STORAGE[self.dst]), span)
        zero_up_to(k.param("extent_d") * height)

    def _add_to_window(
        self, k: KernelCode, taps: Sequence[WindowTaps], diff: Value, span: Span
    ) -> None:
        if span.may_overlap:
            diff = where(span.fresh_lanes(), diff, 0.0)
        winners = self._first_maxima(k, taps, span) if self.alg == WindowAlg.max else None
        if winners is None:
            depth, height, width = (along.counted.to(STORAGE[self.dst]) for along in taps)
            diff /= depth * height * width
        with _each_tap(k, taps) as (number, at):
            dst = self._row(k, "dst", self.dst, at)
            share = diff if winners is None else where(winners.equals(number), diff, 0.0)
            dst.store(span, dst.load(span, STORAGE[self.dst]) + share)

    def _first_maxima(self, k: KernelCode, taps: Sequence[WindowTaps], span: Span) -> Value:
        """For each lane, the number of a tap. A NaN wins, as it does in the forward pass."""
        element = STORAGE[DType.f64 if self.src == DType.f64 else DType.f32]
        best = k.variable(k.constant(-math.inf, element.times(span.lanes)))
        winners = k.variable(k.constant(0, I32.times(span.lanes)))
        with _each_tap(k, taps) as (number, at):
            x = self._row(k, "src", self.src, at).load(span, element)
            wins = (x > best.value) | x.is_nan()
            new_best, new_winners = where(wins, x, best.value), where(wins, number, winners.value)
            best.value, winners.value = new_best, new_winners
        return winners.value

    def _row(self, k: KernelCode, name: str, dtype: DType, at: Sequence[Value]) -> Row:
        pointer = k.pointer(name)
        for axis, index in zip(SPATIAL_AXES, at, strict=True):
            pointer += index * k.param(f"{name}_{axis}")
        return Row(Access(dtype), pointer)


def _index(k: KernelCode, axis: str, taps: WindowTaps, tap: Number) -> Value:
    return taps.origin + k.param(f"dilation_{axis}") * tap


@contextmanager
def _each_tap(k: KernelCode, taps: Sequence[WindowTaps]) -> Iterator[tuple[Value, list[Value]]]:
    """Yields a running number, and the tap's indices in src."""
    number, (depth, height, width) = k.variable(k.constant(0, I32)), taps
    with (
        k.loop(depth.stop, start=depth.first) as d,
        k.loop(height.stop, start=height.first) as h,
        k.loop(width.stop, start=width.first) as w,
    ):
        yield number.value, [_index(k, *x) for x in zip(SPATIAL_AXES, taps, (d, h, w), strict=True)]
        number.value += 1


def pooling_gradient(
    machine: Machine,
    alg: WindowAlg,
    windows: Sequence[Window1d],
    src: Tensor,
    diff: Tensor,
    dst: Tensor,
) -> Launch:
    """Every tensor is [N, C, spatial...]. `src` is read only for a maximum."""
    tensors = {"src": src, "diff": diff, "dst": dst}
    params = geometry_params(windows, tensors)
    outputs = zip(SPATIAL_AXES, as_3d(diff).md.dims[2:], strict=True)
    params |= {f"outputs_{axis}": count for axis, count in outputs}
    (batch, channels), lanes = dst.md.dims[:2], lanes_for(dst.md.dims[1], machine.isa)
    by_channel = {name: x.restrided(x.md.dims[:2], x.md.strides[:2]) for name, x in tensors.items()}
    cuts = 1 if batch % machine.threads == 0 else ceil_div(2 * machine.threads, batch)
    width = even_step(channels, min(ceil_div(channels, cuts), 512), 16)
    recipe = PoolingGradient(alg, src.md.dtype, diff.md.dtype, dst.md.dtype, lanes)
    taps = math.prod(min(window.kernel, window.extent) for window in windows)
    nanoseconds = (diff.md.count * taps + dst.md.count) / lanes
    space, loops = Space.of((batch, channels), by_channel), [Loop(0), Loop(1, width, "c", lanes)]
    return machine.launch(recipe, space, loops, params, nanoseconds)
