"""Sliding windows over each channel alone: pooling and depthwise convolution.

Vectors run along the channels. Taps that fall in padding are skipped, so nothing is copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from primd.engine.cpu.injectors.access import Access, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, Value, at_least, at_most, fma, where
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.space import Space

_PIXELS_AT_ONCE = 3  # they share each load of the weights
_MAX_CHANNELS = 512
_RESULT_BYTES = 4  # f32 or s32
_PITCH = _RESULT_BYTES * (_MAX_CHANNELS + 32)  # in scratch, from one pixel's results to the next
_MAX_F32_TAPS = 512
_TILE_TAPS = 16384  # about how many elements a tile reads
_UNROLLED = ((2, 2), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1))  # (kernel, stride) along w


class WindowAlg(StrEnum):
    """Pooling's algorithms, and depthwise convolution's weighted sum."""

    max = "max"
    avg_include_padding = "avg_include_padding"
    avg_exclude_padding = "avg_exclude_padding"
    weighted = "weighted"


class _Taps(NamedTuple):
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
    alg: WindowAlg
    many_taps: bool  # so many that they are summed in f64, and may take long
    unrolled: tuple[int, int] | None  # the kernel and stride along "w", if they are usual ones

    @property
    def result(self) -> DType:
        return DType.s32 if self.alg == WindowAlg.max and self.src.dtype == DType.s32 else DType.f32

    def emit(self, k: KernelCode) -> None:
        depth = self._taps(k, "d", k.start("d"))
        with k.loop(k.count("h")) as y:
            height = self._taps(k, "h", k.start("h") + y)
            pixels = k.variable(1)
            with k.loop(k.count("w"), step=lambda: pixels.value) as x:
                at = k.start("w") + x
                room = at_most(k.param("inside_stop") - at, k.count("w") - x)
                together = (at >= k.param("inside_start")) & (room >= _PIXELS_AT_ONCE)
                pixels.value = where(together, k.integer(_PIXELS_AT_ONCE), 1)
                taps = (depth, height, self._taps(k, "w", at))
                for count, unroll in ((_PIXELS_AT_ONCE, 2), (1, 4)):
                    with k.when(pixels.value.equals(count)):
                        for span in spans(k, k.count("c"), self.epilogue.lanes, unroll):
                            self._fold_taps(k, taps, span, count)
                with k.loop(pixels.value) as i:
                    row = Row(Access(self.result), k.scratch + _PITCH * i)
                    self.epilogue.write_row(k, "c", {"h": y, "w": x + i}, row.load_stored)

    def _taps(self, k: KernelCode, axis: str, at: Value) -> _Taps:
        size, dilation, extent = (k.param(f"{n}_{axis}") for n in ("kernel", "dilation", "extent"))
        origin = at * k.param(f"stride_{axis}") - k.param(f"before_{axis}")

        def taps_below(limit: Value) -> Value:
            return at_most((at_least(limit - origin, 0) + dilation - 1) // dilation, size)

        first, stop, counted = k.variable(0), k.variable(size), k.variable(size)
        with k.when((origin < 0) | (origin + (size - 1) * dilation >= extent)):
            first.value, stop.value = taps_below(k.integer(0)), taps_below(extent)
            if self.alg == WindowAlg.avg_include_padding:  # but not what overhangs the padding
                counted.value = taps_below(extent + k.param(f"after_{axis}"))
            elif self.alg == WindowAlg.avg_exclude_padding:
                counted.value = stop.value - first.value
        return _Taps(first.value, stop.value, origin, counted.value)

    def _fold_taps(self, k: KernelCode, taps: Sequence[_Taps], span: Span, pixels: int) -> None:
        """Folds the windows of `pixels` neighbors along "w" into scratch, for some channels."""
        element = F64 if self.many_taps and self.alg != WindowAlg.max else STORAGE[self.result]
        fold = Fold.max if self.alg == WindowAlg.max else Fold.sum
        start = fold.start(k, element.times(span.lanes))
        totals = [k.variable(start) for _ in range(pixels)]

        def read(src: Value) -> Value:
            return Row(self.src, src, k.stride("src", "c")).load(span, element)

        def accumulate(total: Variable, x: Value, weights: Value) -> None:
            if self.alg == WindowAlg.weighted:
                weight = Row(Access(DType.f32), weights).load(span).to(element)
                total.value = fma(x, weight, total.value)
            else:
                total.value = fold.combine(total.value, x)

        def visit(dim: int, src: Value, weights: Value) -> None:
            """Emits the loops over the taps of `dim`, and of the dims after it."""
            if dim == len(taps):
                for i, total in enumerate(totals):
                    accumulate(total, read(src + i * k.param("src_pixel")), weights)
            elif dim == len(taps) - 1 and self.unrolled and pixels > 1:
                size, stride = self.unrolled
                for column in range(size + stride * (pixels - 1)):  # each is loaded once
                    x = read(src + (taps[dim].origin + column) * k.param("src_w"))
                    for i, total in enumerate(totals):
                        if 0 <= (tap_index := column - stride * i) < size:
                            accumulate(total, x, weights + tap_index * k.param("weights_w"))
            else:
                axis, along = "dhw"[dim], taps[dim]
                with k.loop(along.stop, start=along.first) as tap:
                    if self.many_taps:
                        k.leave_if_cancelled()
                    index = along.origin + tap * k.param(f"dilation_{axis}")
                    step = tap * k.param(f"weights_{axis}")
                    visit(dim + 1, src + index * k.param(f"src_{axis}"), weights + step)

        has_weights = self.alg == WindowAlg.weighted
        visit(0, k.pointer("src"), k.pointer("weights" if has_weights else "src"))
        for i, total in enumerate(totals):
            result = total.value.to(STORAGE[self.result])
            if self.alg in (WindowAlg.avg_include_padding, WindowAlg.avg_exclude_padding):
                result /= math.prod(
                    (along.counted.to(F32) for along in taps[1:]), start=taps[0].counted.to(F32)
                )
            (k.scratch + _PITCH * i + _RESULT_BYTES * span.start).store(result)


def window_launch(
    machine: Machine,
    alg: WindowAlg,
    windows: Sequence[Window1d],
    src: Tensor,
    weights: Tensor | None,
    dst: Tensor,
    finish: Expr,
) -> Launch:
    """Every tensor is [N, C, spatial...]; the weights are [1, C, kernel...]."""
    missing = 3 - len(windows)
    windows = [*[Window1d(1, 1)] * missing, *windows]
    inputs = {"src": src, "weights": weights or src}
    strides = {name: t.expanded(2, missing).md.strides for name, t in inputs.items()}
    tensors = {
        name: t.expanded(2, missing) for name, t in {"dst": dst, **finish.named_tensors()}.items()
    }
    tensors |= {
        name: t.restrided((*t.md.dims[:2], 1, 1, 1), strides[name]) for name, t in inputs.items()
    }
    space = Space.of(tensors["dst"].md.dims, tensors)
    tap_strides = {
        name: [stride * t.md.dtype.size for stride in strides[name][2:]]
        for name, t in inputs.items()
    }
    params = {**finish.named_scalars(), **_geometry_params(windows, tap_strides)}
    epilogue = Epilogue.of(finish, space, 1, machine.isa)
    taps = math.prod(min(along.kernel, along.extent) for along in windows)  # that can land on src
    last = windows[-1]
    is_usual = last.dilation == 1 and (last.kernel, last.stride) in _UNROLLED
    recipe = Window(
        epilogue,
        Access.of(space.operands["src"], 1),
        alg,
        many_taps=taps > _MAX_F32_TAPS,
        unrolled=(last.kernel, last.stride) if is_usual else None,
    )
    loops = _loops(space, taps, epilogue.lanes)
    nanoseconds = space.count * (taps / 3 + epilogue.cost / 8) / epilogue.lanes
    return machine.launch(recipe, space, loops, params, nanoseconds, _PIXELS_AT_ONCE * _PITCH)


def _geometry_params(windows: Sequence[Window1d], strides: dict[str, list[int]]) -> dict[str, int]:
    """Each field of a window along each axis, as "kernel_h", and strides in bytes, as "src_h"."""
    params: dict[str, int] = {}
    for dim, (axis, window) in enumerate(zip("dhw", windows, strict=True)):
        params |= {f"{field}_{axis}": value for field, value in window._asdict().items()}
        params |= {f"{operand}_{axis}": along[dim] for operand, along in strides.items()}
    last = windows[-1]
    params["src_pixel"] = last.stride * params["src_w"]  # from one output's window to the next
    # The outputs along w whose windows touch no padding.
    params["inside_start"] = ceil_div(last.before, last.stride)
    params["inside_stop"] = (last.extent + last.before - last.reach) // last.stride + 1
    return params


def _loops(space: Space, taps: int, lanes: int) -> list[Loop]:
    _, channels, _, height, width = space.extents
    pixels = space.count // channels
    most_channels = _MAX_CHANNELS if pixels >= 8 else 128  # or there would be few tiles to share
    c_step, w_step = even_step(channels, most_channels, 32), even_step(width, 256)
    h_step = even_step(height, _TILE_TAPS // (min(c_step, channels) * w_step * max(taps, 1)))
    return [
        Loop(0),
        Loop(1, c_step, "c", lanes),
        Loop(2, 1, "d"),
        Loop(3, h_step, "h"),
        Loop(4, w_step, "w"),
    ]
