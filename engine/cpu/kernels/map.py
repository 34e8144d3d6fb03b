"""The map family: dst = an expression of other tensors, streamed in rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from primd.engine.cpu.injectors.access import Access, Pattern, Row, Span, spans
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.convert import STORAGE, widen
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, I32, Value
from primd.engine.cpu.kernels.transpose import QUAD, transposed
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, round_up
from primd.engine.layout.space import Space, boxes

_TILE = 4096  # elements: a few operands' tiles fit L1 together
_TURNED_ROWS = 32  # of a tile that some operand crosses the other way
_MAX_TURNED = 8


@dataclass(frozen=True)
class Map:
    epilogue: Epilogue
    turned: tuple[int, ...] = ()  # operands that lie along the rows axis, not along the vector
    one_span: bool = False  # each row is exactly one or two vectors, as in a blocked layout

    def emit(self, k: KernelCode) -> None:
        if self.turned and self.epilogue.injector.is_load:
            self._turn(k, 0, lambda i: self.epilogue.dst.row(k, "dst", "cols", {"rows": i}))
            return
        for position, operand in enumerate(self.turned):
            self._turn(k, operand, partial(self._staged, k, position))
        with k.loop(k.count("rows")) as i:
            rows = self.epilogue.injector.rows(k, "cols", {"rows": i})
            for position, operand in enumerate(self.turned):
                rows[operand] = self._staged(k, position, i)
            write = self.epilogue.writer(k, "cols", {"rows": i}, rows)
            lanes, zero = self.epilogue.lanes, k.integer(0)
            cover = spans(k, k.count("cols"), lanes, self.epilogue.unroll)
            for span in [Span(zero, lanes, zero)] if self.one_span else cover:
                write(span, None)

    def _turn(self, k: KernelCode, operand: int, row_at: Callable[[Value], Row]) -> None:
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
                    for row, word in zip(rows[top:], transposed(words), strict=False):
                        if row.dtype == dtype:
                            row.store_stored(span, word.to(stored))
                        else:
                            row.store(span, widen(word.to(stored), dtype))

    def _staged(self, k: KernelCode, position: int, row: Value) -> Row:
        """A turned operand's row, which waits in scratch as f32, unless that would round it."""
        dtype = self.epilogue.injector.accesses[self.turned[position]].dtype
        start = k.scratch + k.param("staged_bytes") * position
        access = Access(dtype if dtype == DType.s32 else DType.f32)
        return Row(access, start + row * k.param("staged_pitch"))


def stream(machine: Machine, dst: Tensor, expr: Expr) -> list[Launch]:
    """Launches for dst = expr, whose tensors have dst's rank and broadcast to it."""
    tensors = {"dst": dst, **expr.named_tensors()}
    return [_launch(machine, box.collapsed("dst", 2), expr) for box in boxes(dst.md.dims, tensors)]


def _launch(machine: Machine, space: Space, expr: Expr) -> Launch:
    cols = _vector_axis(space, machine.isa.lanes)
    epilogue = Epilogue.of(expr, space, cols, machine.isa)
    others = [axis for axis in range(len(space.extents)) if axis != cols]
    rows, turned = _turned(space, epilogue, others)
    width, height, lanes = space.extents[cols], space.extents[rows], epilogue.lanes
    cost = epilogue.cost - 22 * len(turned)
    traffic = sum(op.dtype.size for op in space.operands.values() if op.strides[cols])
    nanoseconds = space.count * (traffic / 40 + cost / (8 * lanes) + 2 / width)
    tile = _TILE if turned else max(min(4 * _TILE, space.count // (4 * machine.threads)), 1024)
    # An operand that is contiguous along neither axis of the tile wants its own axis next.
    follow = _next_axis(space, [axis for axis in others if axis != rows], rows)
    if follow and not turned and width < 16 and space.extents[follow[0]] > height:
        # Rows of under a cache line go along the longer of the two, or tiles would be tiny.
        rows, follow, height = follow[0], [rows], space.extents[follow[0]]
    if turned or cols != len(others):  # the tile must hold whole cache lines both ways
        row_step = even_step(height, max(_TURNED_ROWS, tile // width), 16)
        col_step = even_step(width, tile // min(row_step, height), 16)
    else:
        col_step = even_step(width, tile, 64)
        row_step = even_step(
            height, min(tile // width, max(_TURNED_ROWS, _TILE // 2 // width) if follow else height)
        )
    one_span = not turned and width in (lanes, 2 * lanes) and lanes > 1 and cost < 100
    recipe = Map(replace(epilogue, lanes=width) if one_span else epilogue, turned, one_span)
    loops = [
        Loop(rows, row_step, "rows", QUAD if turned else 1),
        Loop(cols, col_step, "cols", lanes),
    ]
    pitch = round_up(4 * (min(col_step, width) + lanes), 64)
    staged = pitch * (min(row_step, height) + QUAD)
    params = {**expr.named_scalars(), "staged_pitch": pitch, "staged_bytes": staged}
    loops += [Loop(axis) for axis in follow]
    return machine.launch(recipe, space, loops, params, nanoseconds, staged * len(turned))


def _vector_axis(space: Space, lanes: int) -> int:
    """dst's innermost axis, unless that is too short to be worth a vector."""
    innermost = len(space.extents) - 1
    long = [axis for axis, extent in enumerate(space.extents) if extent >= lanes]
    return long[-1] if space.extents[innermost] < QUAD and long else innermost


def _turned(space: Space, epilogue: Epilogue, axes: list[int]) -> tuple[int, tuple[int, ...]]:
    """The rows axis, and the strided operands that a transpose along it makes contiguous."""
    accesses = enumerate(epilogue.injector.accesses)
    strided = [
        i for i, access in accesses if access.pattern == Pattern.strided and access.dtype.size <= 4
    ]
    choices = [
        (axis, tuple(i for i in strided if space.stride(f"x{i}", axis) == 1)[:_MAX_TURNED])
        for axis in reversed(axes)
        if space.extents[axis] >= QUAD and epilogue.lanes >= QUAD
    ]
    return max([(axes[-1], ()), *choices], key=lambda choice: len(choice[1]))


def _next_axis(space: Space, axes: list[int], rows: int) -> list[int]:
    if "x0" not in space.operands:
        return []
    nearer = [axis for axis in axes if 0 < space.stride("x0", axis) < space.stride("x0", rows)]
    return sorted(nearer, key=lambda axis: space.stride("x0", axis))[:1]
