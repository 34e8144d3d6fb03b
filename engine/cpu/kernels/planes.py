"""Pooling of images whose rows are contiguous, as in nchw. Vectors run along the rows.

A window is folded in two steps: down its rows into a line of scratch, and then along that line.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Row, Span, lanes_for, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, Value
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.taps import (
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
from primd.engine.layout.dtypes import CACHE_LINE, F32_BYTES, DType, round_up
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.space import Space

MAX_STRIDE, MAX_LINE = 4, 1 << 14  # along a row
_TILE = 1 << 14  # about how many elements a tile reads


@dataclass(frozen=True)
class Planes:
    """Over the axes "c", "d", "h" and "w" of dst. A tile has whole rows."""

    epilogue: Epilogue
    src: DType
    src_lanes: int
    alg: WindowAlg
    stride: int  # along "w"

    @property
    def fold(self) -> Fold:
        return Fold.max if self.alg == WindowAlg.max else Fold.sum

    def emit(self, k: KernelCode) -> None:
        """Scratch has a line for each row of the tile, padded, and then each column's count."""
        pitch, counts = k.param("line_pitch"), k.scratch + k.param("counts_at")
        identity = self.fold.start(k, F32.times(k.isa.lanes))
        with k.loop(pitch * k.count("h"), step=F32_BYTES * k.isa.lanes) as at:
            (k.scratch + at).store(identity)
        if self.alg.is_average:
            with k.loop(k.count("w")) as x:
                (counts + F32_BYTES * x).store(window_taps(k, self.alg, "w", x).counted.to(F32))
        depth = window_taps(k, self.alg, "d", k.start("d"))
        with k.loop(k.count("c")) as c:
            # All the lines are made first, since a load that straddles two fresh stores would wait.
            with k.loop(k.count("h")) as y:
                self._fold_rows(k, k.pointer("src") + c * k.stride("src", "c"), depth, y)
            with k.loop(k.count("h")) as y:
                self._write_row(k, depth, c, y)

    def _write_row(self, k: KernelCode, depth: WindowTaps, c: Value, y: Value) -> None:
        line, counts = k.scratch + k.param("line_pitch") * y, k.scratch + k.param("counts_at")
        rows = (depth.counted * window_taps(k, self.alg, "h", k.start("h") + y).counted).to(F32)

        def result(span: Span) -> Value:
            total = self._fold_line(k, line, span)
            if not self.alg.is_average:
                return total
            return total / (rows * (counts + F32_BYTES * span.start).load(total.type))

        self.epilogue.write_row(k, "w", {"c": c, "h": y}, result)

    def _fold_rows(self, k: KernelCode, plane: Value, depth: WindowTaps, y: Value) -> None:
        height = window_taps(k, self.alg, "h", k.start("h") + y)
        line = k.scratch + k.param("line_pitch") * y + F32_BYTES * k.param("before_w")
        for span in spans(k, k.param("extent_w"), self.src_lanes, unroll=4):
            total = k.variable(self.fold.start(k, F32.times(span.lanes)))
            with (
                k.loop(depth.stop, start=depth.first) as d,
                k.loop(height.stop, start=height.first) as h,
            ):
                row = plane + (depth.origin + d * k.param("dilation_d")) * k.param("src_d")
                row += (height.origin + h * k.param("dilation_h")) * k.param("src_h")
                total.value = self.fold.combine(total.value, Row(Access(self.src), row).load(span))
            (line + F32_BYTES * span.start).store(total.value)

    def _fold_line(self, k: KernelCode, line: Value, span: Span) -> Value:
        total = k.variable(self.fold.start(k, F32.times(span.lanes)))
        reach = span.lanes * self.stride
        with k.loop(k.param("kernel_w")) as tap:
            first = line + F32_BYTES * (span.start * self.stride + tap * k.param("dilation_w"))
            taps = first.load(F32.times(reach)).shuffle(range(0, reach, self.stride))
            total.value = self.fold.combine(total.value, taps)
        return total.value


def planes_launch(
    machine: Machine,
    alg: WindowAlg,
    windows: Sequence[Window1d],
    src: Tensor,
    dst: Tensor,
    finish: Expr,
) -> Launch:
    """Every tensor is [N, C, spatial...]."""
    tensors = {name: as_3d(x) for name, x in {"dst": dst, **finish.named_tensors()}.items()}
    tensors["src"] = first_pixel(src)
    space, last = Space.of(tensors["dst"].md.dims, tensors), windows[-1]
    _, channels, _, height, width = space.extents
    pitch = round_up(F32_BYTES * line_length(last, width), CACHE_LINE)
    rows_read = math.prod(min(window.kernel, window.extent) for window in windows[:-1])
    rows = even_step(height, _TILE // (rows_read * pitch // F32_BYTES))
    planes = even_step(channels, _TILE // (rows_read * pitch // F32_BYTES * rows))
    params = {**finish.named_scalars(), **geometry_params(windows, {"src": src})}
    params |= {"line_pitch": pitch, "counts_at": pitch * rows}
    epilogue = Epilogue.of(finish, space, 4, machine.isa)
    recipe = Planes(epilogue, src.md.dtype, lanes_for(last.extent, machine.isa), alg, last.stride)
    loops = [
        Loop(0),
        Loop(1, planes, "c"),
        Loop(2, 1, "d"),
        Loop(3, rows, "h"),
        Loop(4, width, "w"),
    ]
    taps = rows_read * last.stride + last.kernel
    nanoseconds = space.count * (taps / 2 + epilogue.cost / 8) / epilogue.lanes
    return machine.launch(
        recipe, space, loops, params, nanoseconds, pitch * rows + F32_BYTES * width
    )


def line_length(window: Window1d, outputs: int) -> int:
    """A line of scratch holds a padded row, and has room for a last vector's whole stride."""
    return max(window.before + window.extent, outputs * window.stride + window.reach)
