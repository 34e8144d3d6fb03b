"""The map family: dst = an expression of other tensors, streamed in rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE, widen
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, I32, Value
from primd.engine.cpu.kernels.transpose import QUAD, transpose
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import CACHE_LINE, F32_BYTES, DType, round_up
from primd.engine.layout.space import Space, boxes

_TILE = 4096  # elements: a few operands' tiles fit L1 together
_TRANSPOSED_ROWS = 32  # of a tile in which some operand is transposed
_MAX_TRANSPOSED = 8  # operands
_SAVED_BY_TRANSPOSING = 22  # of the cost of reading an operand one lane at a time


@dataclass(frozen=True)
class Map:
    epilogue: Epilogue
    transposed: tuple[int, ...] = ()  # operands that are contiguous along "rows", not "cols"
    one_span: bool = False  # each row is exactly one or two vectors, as in a blocked layout

    def emit(self, k: KernelCode) -> None:
        if self.transposed and (self.epilogue.injector.is_load or self.epilogue.is_copy):
            self._transpose(k, 0, lambda i: self.epilogue.dst.row(k, "dst", "cols", {"rows": i}))
            return
        for position, operand in enumerate(self.transposed):
            self._transpose(k, operand, partial(self._staged, k, position))
        with k.loop(k.count("rows")) as i:
            rows = self.epilogue.injector.rows(k, "cols", {"rows": i})
            for position, operand in enumerate(self.transposed):
                rows[operand] = self._staged(k, position, i)
            write = self.epilogue.writer(k, "cols", {"rows": i}, rows)
            lanes, zero = self.epilogue.lanes, k.integer(0)
            all_spans = spans(k, k.count("cols"), lanes, self.epilogue.unroll)
            for span in [Span(zero, lanes, zero)] if self.one_span else all_spans:
                write(span, None)

    def _transpose(self, k: KernelCode, operand: int, row_at: Callable[[Value], Row]) -> None:
        name, dtype = f"x{operand}", self.epilogue.injector.accesses[operand].dtype
        stored, pitch = STORAGE[dtype], k.stride(name, "cols")
        for band in spans(k, k.count("rows"), QUAD, unroll=2):
            rows = [row_at(band.start + i) for i in range(band.lanes)]
            for span in spans(k, k.count("cols"), self.epilogue.lanes):
                corner = k.pointer(name) + band.start * dtype.size + span.start * pitch
                columns = [corner + pitch * j for j in range(span.lanes)]
                for top in range(0, band.lanes, QUAD):
                    quads = [(c + top * dtype.size).load(stored.times(QUAD)) for c in columns]
                    words = [q if stored == F32 else q.to(I32, signed=False) for q in quads]
                    for row, word in zip(rows[top:], transpose(words), strict=False):
                        if row.dtype == dtype:
                            row.store_stored(span, word.to(stored))
                        else:
                            row.store(span, widen(word.to(stored), dtype))

    def _staged(self, k: KernelCode, position: int, row: Value) -> Row:
        """A row of a transposed operand in scratch. It is f32, unless that would round an s32."""
        dtype = self.epilogue.injector.accesses[self.transposed[position]].dtype
        start = k.scratch + k.param("staged_bytes") * position
        access = Access(dtype if dtype == DType.s32 else DType.f32)
        return Row(access, start + row * k.param("staged_pitch"))


def stream(machine: Machine, dst: Tensor, expr: Expr) -> list[Launch]:
    """Launches for dst = expr, whose tensors have dst's rank and broadcast to it."""
    tensors = {"dst": dst, **expr.named_tensors()}
    return [_launch(machine, box.collapsed("dst", 2), expr) for box in boxes(dst.md.dims, tensors)]


class _Axes(NamedTuple):
    """The two axes that a tile spans, and the one that the next tile moves along, if any."""

    rows: int
    cols: int
    following: list[int]  # one axis, or none


def _launch(machine: Machine, space: Space, expr: Expr) -> Launch:
    cols = _vector_axis(space, machine.isa.lanes)
    epilogue = Epilogue.of(expr, space, cols, machine.isa)
    axes, transposed = _tile_axes(space, epilogue, cols)
    row_step, col_step = _tile_size(machine, space, axes, bool(transposed))
    width, height, lanes = space.extents[cols], space.extents[axes.rows], epilogue.lanes
    loops = [
        Loop(axes.rows, row_step, "rows", QUAD if transposed else 1),
        Loop(cols, col_step, "cols", lanes),
        *map(Loop, axes.following),
    ]
    cost = epilogue.cost - _SAVED_BY_TRANSPOSING * len(transposed)
    traffic = sum(op.dtype.size for op in space.operands.values() if op.strides[cols])
    nanoseconds = space.count * (traffic / 40 + cost / (8 * lanes) + 2 / width)
    one_span = not transposed and width in (lanes, 2 * lanes) and lanes > 1 and cost < 100
    recipe = Map(replace(epilogue, lanes=width) if one_span else epilogue, transposed, one_span)
    pitch = round_up(F32_BYTES * (min(col_step, width) + lanes), CACHE_LINE)
    staged = pitch * (min(row_step, height) + QUAD)
    params = {**expr.named_scalars(), "staged_pitch": pitch, "staged_bytes": staged}
    return machine.launch(recipe, space, loops, params, nanoseconds, staged * len(transposed))


def _tile_axes(space: Space, epilogue: Epilogue, cols: int) -> tuple[_Axes, tuple[int, ...]]:
    """The axes of a tile whose vectors run along `cols`, and the operands to transpose."""
    others = [axis for axis in range(len(space.extents)) if axis != cols]
    rows, transposed = _rows_axis(space, epilogue, others)
    following = _next_axis(space, [axis for axis in others if axis != rows], rows)
    is_narrow = not transposed and space.extents[cols] < 16
    if following and is_narrow and space.extents[following[0]] > space.extents[rows]:
        # Rows of under a cache line go along the longer of the two, or tiles would be tiny.
        rows, following = following[0], [rows]
    return _Axes(rows, cols, following), transposed


def _tile_size(machine: Machine, space: Space, axes: _Axes, transposes: bool) -> tuple[int, int]:
    """(rows, columns)."""
    height, width = space.extents[axes.rows], space.extents[axes.cols]
    quarter_share = space.count // (4 * machine.threads)
    elements = _TILE if transposes else max(min(4 * _TILE, quarter_share), 1024)
    if transposes or axes.cols != len(space.extents) - 1:  # a tile needs full cache lines both ways
        rows = even_step(height, max(_TRANSPOSED_ROWS, elements // width), 16)
        return rows, even_step(width, elements // min(rows, height), 16)
    # The next tile reads the rest of this one's cache lines, so those must stay in L1.
    most_rows = max(_TRANSPOSED_ROWS, _TILE // 2 // width) if axes.following else height
    return even_step(height, min(elements // width, most_rows)), even_step(width, elements, 64)


def _vector_axis(space: Space, lanes: int) -> int:
    """dst's innermost axis, unless that is too short to be worth a vector."""
    innermost = len(space.extents) - 1
    long = [axis for axis, extent in enumerate(space.extents) if extent >= lanes]
    return long[-1] if space.extents[innermost] < QUAD and long else innermost


def _rows_axis(space: Space, epilogue: Epilogue, axes: list[int]) -> tuple[int, tuple[int, ...]]:
    """The rows axis, and the strided operands that a transpose along it makes contiguous."""
    accesses = enumerate(epilogue.injector.accesses)
    strided = [
        i for i, access in accesses if access.pattern == Pattern.strided and access.dtype.size <= 4
    ]
    choices = [
        (axis, tuple(i for i in strided if space.stride(f"x{i}", axis) == 1)[:_MAX_TRANSPOSED])
        for axis in reversed(axes)
        if space.extents[axis] >= QUAD and epilogue.lanes >= QUAD
    ]
    return max([(axes[-1], ()), *choices], key=lambda choice: len(choice[1]))


def _next_axis(space: Space, axes: list[int], rows: int) -> list[int]:
    """The axis, if any, along which the first operand is more nearly contiguous than `rows`."""
    if "x0" not in space.operands:
        return []
    nearer = [axis for axis in axes if 0 < space.stride("x0", axis) < space.stride("x0", rows)]
    return sorted(nearer, key=lambda axis: space.stride("x0", axis))[:1]
