"""Sliding windows over each channel alone: pooling and depthwise convolution.

Vectors run along the channels. Taps that fall in padding are skipped, so nothing is copied.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, Number, Value, at_most, fma
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.taps import (
    MAX_F32_TAPS,
    WindowAlg,
    WindowTaps,
    as_3d,
    first_pixel,
    geometry_params,
    window_taps,
)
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
_TILE_TAPS = 1 << 18  # the most elements that a tile reads
_MAX_UNROLLED = 11  # taps along w
_MAX_INLINED_COST = 20  # of an epilogue that is compiled once for each pixel


@dataclass(frozen=True)
class Window:
    """Over the axes "d", "h", "w" of dst and "c"; weights are f32, with channels innermost."""

    epilogue: Epilogue
    src: Access
    zero_point: Access | None  # of src
    alg: WindowAlg
    many_taps: bool  # so many that they are summed in f64, and may take long
    pixels: int  # neighbors along "w" that are folded together
    vectors: int  # of channels that are folded together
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
                    for i, result in enumerate(_Windows(k, self, at, span).folded(depth, height)):
                        if is_inlined:
                            with k.when(room > i):
                                self.epilogue.writer(k, "c", {"h": y, "w": x + i})(span, result)
                        else:
                            (k.scratch + _PITCH * i + _RESULT_BYTES * span.start).store(result)
                if not is_inlined:
                    with k.loop(at_most(room, self.pixels)) as pixel:
                        self._finish_pixel(k, (depth, height), {"h": y, "w": x + pixel}, pixel)

    def _finish_pixel(
        self, k: KernelCode, outer: Sequence[WindowTaps], at: dict[str, Value], i: Value
    ) -> None:
        row = Row(Access(self.result), k.scratch + _PITCH * i)
        if not self.alg.is_average:
            self.epilogue.write_row(k, "c", at, row.load_stored)
            return
        across = window_taps(k, self.alg, "w", k.start("w") + at["w"])
        depth, height, width = (along.counted.to(F32) for along in (*outer, across))
        count = depth * height * width
        self.epilogue.write_row(k, "c", at, lambda span: row.load_stored(span) / count)


class _Windows:
    """Folds the windows of the pixels from `at` on, for one span of channels."""

    def __init__(self, k: KernelCode, recipe: Window, at: Value, span: Span) -> None:
        self._k, self._recipe, self._at, self._span = k, recipe, at, span
        self._fold = Fold.max if recipe.alg == WindowAlg.max else Fold.sum
        in_f64 = recipe.many_taps and self._fold == Fold.sum
        self._element = F64 if in_f64 else STORAGE[recipe.result]
        start = self._fold.start(k, self._element.times(span.lanes))
        self._totals = [k.variable(start) for _ in range(recipe.pixels)]
        self._origin = at * k.param("stride_w") - k.param("before_w")
        self._zero_point = None
        if recipe.zero_point:
            row = recipe.zero_point.row(k, "zero_point", "c", {})
            self._zero_point = row.load(span, self._element)

    def folded(self, depth: WindowTaps, height: WindowTaps) -> list[Value]:
        k, recipe = self._k, self._recipe
        with self._each(depth.first, depth.stop) as d, self._each(height.first, height.stop) as h:
            src, weights = k.pointer("src"), k.pointer("weights")
            for axis, taps, tap in (("d", depth, d), ("h", height, h)):
                src += (taps.origin + tap * k.param(f"dilation_{axis}")) * k.param(f"src_{axis}")
                weights += tap * k.param(f"weights_{axis}")
            if recipe.unrolled:
                self._by_column(src, weights, *recipe.unrolled)
            else:
                self._by_tap(src, weights)
        return [total.value.to(STORAGE[recipe.result]) for total in self._totals]

    def _by_column(self, src: Value, weights: Value, size: int, stride: int) -> None:
        """Loads each column once, for all the pixels whose windows have it."""
        k, by_tap = self._k, [self._weight(weights, tap) for tap in range(size)]
        src += self._origin * k.param("src_w")
        for column in range(size + stride * (len(self._totals) - 1)):
            with k.when((self._origin + column).is_below_unsigned(k.param("extent_w"))):
                x = self._read(src)
                for i, total in enumerate(self._totals):
                    if 0 <= (tap := column - stride * i) < size:
                        self._accumulate(total, x, by_tap[tap])
            src += k.param("src_w")

    def _by_tap(self, src: Value, weights: Value) -> None:
        k, taps = self._k, window_taps(self._k, self._recipe.alg, "w", self._at)
        # Later pixels may have earlier taps than the first has, but no later ones.
        with self._each(taps.first if len(self._totals) == 1 else 0, taps.stop) as tap:
            weight, column = self._weight(weights, tap), self._origin + tap * k.param("dilation_w")
            for total in self._totals:
                with k.when(column.is_below_unsigned(k.param("extent_w"))):
                    self._accumulate(total, self._read(src + column * k.param("src_w")), weight)
                column += k.param("stride_w")

    def _read(self, src: Value) -> Value:
        x = Row(self._recipe.src, src, self._k.stride("src", "c")).load(self._span, self._element)
        return x if self._zero_point is None else x - self._zero_point

    def _weight(self, weights: Value, tap: Number) -> Value | None:
        if self._recipe.alg != WindowAlg.weighted:
            return None
        row = Row(Access(DType.f32), weights + self._k.param("weights_w") * tap)
        return row.load(self._span, self._element)

    def _accumulate(self, total: Variable, x: Value, weight: Value | None) -> None:
        total.value = (
            self._fold.combine(total.value, x) if weight is None else fma(x, weight, total.value)
        )

    @contextmanager
    def _each(self, first: Number, stop: Value) -> Iterator[Value]:
        with self._k.loop(stop, start=first) as tap:
            if self._recipe.many_taps:
                self._k.leave_if_cancelled()
            yield tap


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
    inputs = {"src": src, "weights": weights or src}
    by_output = {"dst": dst, **finish.named_tensors()}
    if zero_point:
        by_output["zero_point"] = zero_point
    tensors = {name: as_3d(x) for name, x in by_output.items()}
    tensors |= {name: first_pixel(x) for name, x in inputs.items()}
    space = Space.of(tensors["dst"].md.dims, tensors)
    params = {**finish.named_scalars(), **geometry_params(windows, inputs)}
    epilogue = Epilogue.of(finish, space, 1, machine.isa)
    taps = math.prod(min(along.kernel, along.extent) for along in windows)  # that can land on src
    recipe = _recipe(machine, space, epilogue, alg, windows[-1], taps > MAX_F32_TAPS)
    loops = _loops(space, taps, epilogue.lanes, recipe.pixels, machine.threads)
    nanoseconds = space.count * (taps / 3 + epilogue.cost / 8) / epilogue.lanes
    return machine.launch(recipe, space, loops, params, nanoseconds, recipe.pixels * _PITCH)


def _recipe(
    machine: Machine,
    space: Space,
    epilogue: Epilogue,
    alg: WindowAlg,
    last: Window1d,
    many_taps: bool,
) -> Window:
    _, channels, _, _, width = space.extents
    pixels = 1 if many_taps else _pixels_at_once(last, width)
    is_small = last.stride <= min(last.kernel, 4) and last.kernel <= _MAX_UNROLLED
    unrolls = pixels > 1 and last.dilation == 1 and is_small
    # Each vector needs a register for each pixel, and for each weight of a row of taps.
    registers = pixels + (last.kernel if unrolls and alg == WindowAlg.weighted else 1) + 1
    src, zero_point = Access.of(space.operands["src"], 1), space.operands.get("zero_point")
    fitting = 1 if src.pattern == Pattern.strided else machine.isa.registers // registers
    return Window(
        epilogue,
        src,
        Access.of(zero_point, 1) if zero_point else None,
        alg,
        many_taps,
        pixels,
        vectors=next((n for n in (4, 2) if n <= min(fitting, channels // machine.isa.lanes)), 1),
        unrolled=(last.kernel, last.stride) if unrolls else None,
    )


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
