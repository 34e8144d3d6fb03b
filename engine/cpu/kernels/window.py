"""Sliding windows over each channel alone: pooling and depthwise convolution.

Vectors run along the channels. Taps that fall in padding are skipped, so nothing is copied.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, Number, Value, at_least, at_most, fma
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.space import Space

_MAX_CHANNELS = 512
_RESULT_BYTES = 4  # f32 or s32
_PITCH = _RESULT_BYTES * (_MAX_CHANNELS + 32)  # in scratch, from one pixel's results to the next
MAX_F32_TAPS = 512
_TILE_TAPS = 1 << 18  # the most elements that a tile reads
_MAX_UNROLLED = 11  # taps along w
_MAX_INLINED_COST = 20  # of an epilogue that is compiled once for each pixel


class WindowAlg(StrEnum):
    """Pooling's algorithms, and depthwise convolution's weighted sum."""

    max = "max"
    avg_include_padding = "avg_include_padding"
    avg_exclude_padding = "avg_exclude_padding"
    weighted = "weighted"

    @property
    def is_average(self) -> bool:
        return self.startswith("avg")


class Taps(NamedTuple):
    """One window's taps along one dim."""

    first: Value  # those from `first` up to `stop` land on src, and not in padding
    stop: Value
    origin: Value  # the index in src of tap 0
    counted: Value  # the taps that an average divides by


@dataclass(frozen=True)
class Window:
    """Over the axes "d", "h", "w" of dst and "c"; weights are f32, with channels innermost."""

    epilogue: Epilogue
    src: Access
    zero_point: Access | None  # of src
    alg: WindowAlg
    many_taps: bool  # so many that they are summed in f64, and may take long
    pixels: int  # neighbors along "w" that are folded together
    vectors: int  # of channels, likewise
    unrolled: tuple[int, int] | None  # the kernel and stride along "w", if they are small

    @property
    def result(self) -> DType:
        return DType.s32 if self.alg == WindowAlg.max and self.src.dtype == DType.s32 else DType.f32

    def emit(self, k: KernelCode) -> None:
        is_inlined = self.epilogue.cost <= _MAX_INLINED_COST and not self.alg.is_average
        depth = window_taps(k, self.alg, "d", k.start("d"))
        with k.loop(k.count("h")) as y:
            height = window_taps(k, self.alg, "h", k.start("h") + y)
            with k.loop(k.count("w"), step=self.pixels) as x:
                at, room = k.start("w") + x, k.count("w") - x
                for span in spans(k, k.count("c"), self.epilogue.lanes, self.vectors):
                    for i, result in enumerate(self._fold_taps(k, (depth, height), at, span)):
                        if is_inlined:
                            with k.when(room > i):
                                self.epilogue.writer(k, "c", {"h": y, "w": x + i})(span, result)
                        else:
                            (k.scratch + _PITCH * i + _RESULT_BYTES * span.start).store(result)
                if not is_inlined:
                    with k.loop(at_most(room, self.pixels)) as pixel:
                        self._finish_pixel(k, (depth, height), {"h": y, "w": x + pixel}, pixel)

    def _finish_pixel(
        self, k: KernelCode, outer: Sequence[Taps], at: dict[str, Value], i: Value
    ) -> None:
        row = Row(Access(self.result), k.scratch + _PITCH * i)
        if not self.alg.is_average:
            self.epilogue.write_row(k, "c", at, row.load_stored)
            return
        depth, height = (along.counted.to(F32) for along in outer)
        count = (
            depth * height * window_taps(k, self.alg, "w", k.start("w") + at["w"]).counted.to(F32)
        )
        self.epilogue.write_row(k, "c", at, lambda span: row.load_stored(span) / count)

    def _fold_taps(
        self, k: KernelCode, outer: Sequence[Taps], at: Value, span: Span
    ) -> list[Value]:
        """Folds the windows of the pixels from `at` on, for some channels."""
        element = F64 if self.many_taps and self.alg != WindowAlg.max else STORAGE[self.result]
        fold = Fold.max if self.alg == WindowAlg.max else Fold.sum
        start = fold.start(k, element.times(span.lanes))
        totals = [k.variable(start) for _ in range(self.pixels)]
        has_weights = self.alg == WindowAlg.weighted
        zero_point = None
        if self.zero_point:
            zero_point = self.zero_point.row(k, "zero_point", "c", {}).load(span, element)
        origin, extent = at * k.param("stride_w") - k.param("before_w"), k.param("extent_w")

        def read(src: Value) -> Value:
            x = Row(self.src, src, k.stride("src", "c")).load(span, element)
            return x if zero_point is None else x - zero_point

        def weight(weights: Value, tap: Number) -> Value | None:
            row = Row(Access(DType.f32), weights + k.param("weights_w") * tap)
            return row.load(span).to(element) if has_weights else None

        def accumulate(total: Variable, x: Value, w: Value | None) -> None:
            total.value = fold.combine(total.value, x) if w is None else fma(x, w, total.value)

        def by_column(src: Value, weights: Value, size: int, stride: int) -> None:
            """Loads each column once, for all the pixels whose windows have it."""
            by_tap = [weight(weights, tap) for tap in range(size)]
            src += origin * k.param("src_w")
            for column in range(size + stride * (self.pixels - 1)):
                with k.when((origin + column).is_below_unsigned(extent)):
                    x = read(src)
                    for i, total in enumerate(totals):
                        if 0 <= (tap := column - stride * i) < size:
                            accumulate(total, x, by_tap[tap])
                src += k.param("src_w")

        def by_tap(src: Value, weights: Value) -> None:
            taps = window_taps(k, self.alg, "w", at)
            with self._each(
                k, taps._replace(first=taps.first if self.pixels == 1 else k.integer(0))
            ) as tap:
                w, column = weight(weights, tap), origin + tap * k.param("dilation_w")
                for total in totals:
                    with k.when(column.is_below_unsigned(extent)):
                        accumulate(total, read(src + column * k.param("src_w")), w)
                    column += k.param("stride_w")

        with self._each(k, outer[0]) as d, self._each(k, outer[1]) as h:
            src, weights = k.pointer("src"), k.pointer("weights" if has_weights else "src")
            for axis, taps, tap in zip("dh", outer, (d, h), strict=True):
                src += (taps.origin + tap * k.param(f"dilation_{axis}")) * k.param(f"src_{axis}")
                weights += tap * k.param(f"weights_{axis}")
            if self.unrolled:
                by_column(src, weights, *self.unrolled)
            else:
                by_tap(src, weights)
        return [total.value.to(STORAGE[self.result]) for total in totals]

    @contextmanager
    def _each(self, k: KernelCode, taps: Taps) -> Iterator[Value]:
        with k.loop(taps.stop, start=taps.first) as tap:
            if self.many_taps:
                k.leave_if_cancelled()
            yield tap


def window_taps(k: KernelCode, alg: WindowAlg, axis: str, at: Value) -> Taps:
    """Of the output `at`, from the params of `geometry_params`."""
    size, dilation, extent = (k.param(f"{n}_{axis}") for n in ("kernel", "dilation", "extent"))
    origin = at * k.param(f"stride_{axis}") - k.param(f"before_{axis}")

    def taps_below(limit: Value) -> Value:
        return at_most((at_least(limit - origin, 0) + dilation - 1) // dilation, size)

    first, stop, counted = k.variable(0), k.variable(size), k.variable(size)
    with k.when((origin < 0) | (origin + (size - 1) * dilation >= extent)):
        first.value, stop.value = taps_below(k.integer(0)), taps_below(extent)
        if alg == WindowAlg.avg_include_padding:  # but not what overhangs the padding
            counted.value = taps_below(extent + k.param(f"after_{axis}"))
        elif alg == WindowAlg.avg_exclude_padding:
            counted.value = stop.value - first.value
    return Taps(first.value, stop.value, origin, counted.value)


def window_launch(
    machine: Machine,
    alg: WindowAlg,
    windows: Sequence[Window1d],
    src: Tensor,
    zero_point: Tensor | None,
    weights: Tensor | None,
    dst: Tensor,
    finish: Expr,
) -> Launch:
    """Every tensor is [N, C, spatial...]; the weights are [1, C, kernel...]."""
    missing = 3 - len(windows)
    windows = [*[Window1d(1, 1)] * missing, *windows]
    inputs = {"src": src, "weights": weights or src}
    strides = {name: t.expanded(2, missing).md.strides for name, t in inputs.items()}
    by_output = {"dst": dst, "zero_point": zero_point or dst, **finish.named_tensors()}
    tensors = {name: t.expanded(2, missing) for name, t in by_output.items()}
    tensors |= {
        name: t.restrided((*t.md.dims[:2], 1, 1, 1), strides[name]) for name, t in inputs.items()
    }
    space = Space.of(tensors["dst"].md.dims, tensors)
    tap_strides = {
        name: [stride * t.md.dtype.size for stride in strides[name][2:]]
        for name, t in inputs.items()
    }
    params = {**finish.named_scalars(), **geometry_params(windows, tap_strides)}
    epilogue = Epilogue.of(finish, space, 1, machine.isa)
    taps = math.prod(min(along.kernel, along.extent) for along in windows)  # that can land on src
    last, width = windows[-1], space.extents[-1]
    many_taps = taps > MAX_F32_TAPS
    pixels = 1 if many_taps else _pixels_at_once(last, width)
    is_small = last.stride <= min(last.kernel, 4) and last.kernel <= _MAX_UNROLLED
    unrolled = (
        (last.kernel, last.stride) if pixels > 1 and last.dilation == 1 and is_small else None
    )
    # Each vector needs a register for each pixel, and for each weight of a row of taps.
    registers = pixels + (last.kernel if unrolled and weights else 1) + 1
    access = Access.of(space.operands["src"], 1)
    most = 1 if access.pattern == Pattern.strided else machine.isa.registers // registers
    vectors = next((n for n in (4, 2) if n <= min(most, space.extents[1] // machine.isa.lanes)), 1)
    zero_points = Access.of(space.operands["zero_point"], 1) if zero_point else None
    recipe = Window(epilogue, access, zero_points, alg, many_taps, pixels, vectors, unrolled)
    loops = _loops(space, taps, epilogue.lanes, pixels, machine.threads)
    nanoseconds = space.count * (taps / 3 + epilogue.cost / 8) / epilogue.lanes
    return machine.launch(recipe, space, loops, params, nanoseconds, pixels * _PITCH)


def geometry_params(windows: Sequence[Window1d], strides: dict[str, list[int]]) -> dict[str, int]:
    """Each field of a window along each axis, as "kernel_h", and strides in bytes, as "src_h"."""
    params: dict[str, int] = {}
    for dim, (axis, window) in enumerate(zip("dhw", windows, strict=True)):
        params |= {f"{field}_{axis}": value for field, value in window._asdict().items()}
        params |= {f"{operand}_{axis}": along[dim] for operand, along in strides.items()}
    return params


def _pixels_at_once(window: Window1d, width: int) -> int:
    """More of them share each load, and fewer read memory more nearly in order."""
    if width == 1 or window.kernel == 1 or window.kernel > 2 * window.extent:
        return 1
    windows_per_column = window.kernel / window.stride
    return 2 if windows_per_column < 2 else 4 if windows_per_column < 4 else 7


def _loops(space: Space, taps: int, lanes: int, pixels_at_once: int, threads: int) -> list[Loop]:
    _, channels, _, height, width = space.extents
    pixels = space.count // channels
    most_channels = _MAX_CHANNELS if pixels >= 8 else 128  # or there would be few tiles to share
    c_step, w_step = even_step(channels, most_channels, 64), even_step(width, 256, pixels_at_once)
    tile_taps = min(_TILE_TAPS, space.count * taps // (8 * threads))
    h_step = even_step(height, tile_taps // (min(c_step, channels) * w_step * max(taps, 1)))
    return [
        Loop(0),
        Loop(1, c_step, "c", lanes),
        Loop(2, 1, "d"),
        Loop(3, h_step, "h"),
        Loop(4, w_step, "w"),
    ]
