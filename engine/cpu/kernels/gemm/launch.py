"""Binds the gemm kernel to a matrix product: its rows, its recipe, its tables and its params."""

import math

from primd.engine.cpu.injectors.access import Access
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.kernels.gemm.blocking import (
    Block,
    Shape,
    best_block,
    loops_over,
    nanoseconds_of,
    prefetch_params,
    scratch_layout,
)
from primd.engine.cpu.kernels.gemm.kernel import Gemm
from primd.engine.cpu.kernels.gemm.row_tables import MAX_ROWS, ROW_LEVELS, SCATTERED
from primd.engine.cpu.kernels.gemm.summation import Passes, Summation, passes_over
from primd.engine.cpu.kernels.transpose import QUAD
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.registry import entry_points
from primd.engine.cpu.runtime.launch import Machine, tile_count
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import KERNEL_RESULT, LOAD, Expr, Term
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import DType, ceil_div
from primd.engine.layout.space import Operand, Space


def multiply(
    machine: Machine,
    space: Space,
    expr: Expr,
    microkernel: Microkernel,
    summation: Summation,
    compensation_pitch: int,
) -> Launch:
    """dst = expr(A @ B). The last axis of `space` is n; rows and batches are found in the rest.

    Along n, "a" has stride 0, and "b" the stride that leads from a panel's first column to the
    next panel's. "b" is in the microkernel's packed layout, padded with zeros. The operand
    "compensation", if there is one, has a row every `compensation_pitch` bytes.
    """
    space, row_levels = _with_row_axis(space)
    passes = passes_over(summation, microkernel, machine.budget)
    *batches, rows, columns = space.extents
    row_stride = space.stride("dst", len(batches))
    inner = [axis for axis in range(len(batches)) if space.stride("dst", axis) < row_stride]
    shape = Shape(
        microkernel, math.prod(batches), rows, columns, summation.steps, passes.total, inner
    )
    gemm = _recipe(machine, space, expr, microkernel, passes, summation.classes > 1)
    block = best_block(machine, gemm, shape)
    scratch = scratch_layout(machine, gemm, shape, block)
    panel_bytes = microkernel.b_step_bytes * summation.panel_steps
    params: dict[str, int | float] = {
        **expr.named_scalars(),
        **scratch._asdict(),
        **row_levels,
        "a_panel_bytes": summation.a_panel_bytes,
        "mr": microkernel.mr,
        "nr": microkernel.nr,
        "panel_rounding": microkernel.nr - 1 if microkernel.groups else 0,  # none is partial then
        "passes": passes.total,
        "classes": summation.classes,
        "compensation_pitch": compensation_pitch,
        "panel_bytes": panel_bytes,
        **prefetch_params(machine, space, shape),
    }
    loops = loops_over(space, gemm, shape, block)
    space = _with_tables(
        space,
        segments=Constant(passes.segments),
        segment_starts=Constant(passes.segment_starts),
        pass_offsets=Constant(passes.offsets),
        entry_points=_entry_points(machine, gemm, shape, block),
    )
    nanoseconds = nanoseconds_of(machine, gemm, shape)
    streamed = "b" if params["pass_bytes"] else ""
    return machine.launch(gemm, space, loops, params, nanoseconds, scratch.nbytes, streamed)


def _with_row_axis(space: Space) -> tuple[Space, dict[str, int]]:
    """Merges the longest group of axes that share B into the axis "m", next to last.

    Scattered operands need not have one stride along it, so this also returns params: the extent
    of each level of "m", innermost first, and their strides in bytes.
    """
    n = len(space.extents) - 1

    def extent(axes: list[int]) -> int:
        return math.prod(space.extents[axis] for axis in axes)

    def shares_b(axis: int) -> bool:
        by_column = (name for name in ("b", "compensation") if name in space.operands)
        return not any(space.stride(name, axis) for name in by_column)

    groups = space.mergeable_axes(space.in_memory_order("dst", range(n)), ignoring=SCATTERED)
    sharing_b = [axes[-ROW_LEVELS:] for axes in groups if shares_b(axes[-1])]
    m = max(reversed(sharing_b), key=extent, default=[])
    levels = space.mergeable_axes(m)[::-1]
    levels += [[]] * (ROW_LEVELS - len(levels))
    params = {f"row_extent{i}": extent(axes) for i, axes in enumerate(levels)}
    batches = space.mergeable_axes(axis for axis in range(n) if axis not in m)
    by_level, space = space.merged(levels), space.merged([*batches, m, [n]])
    for name in space.operands.keys() & SCATTERED:
        operand = space.operands[name]
        for i, stride in enumerate(by_level.operands[name].strides):
            params[f"{name}_stride{i}"] = stride * operand.dtype.size
        space.operands[name] = operand.restrided((*operand.strides[:-2], 0, 0))
    return space, params


def _entry_points(machine: Machine, gemm: Gemm, shape: Shape, block: Block) -> Constant:
    """The table that the gemm kernel reads. Only the code that its blocks call is compiled."""
    microkernel, isa = shape.microkernel, machine.isa
    blocks = tile_count(shape.rows, block.rows, gemm.epilogue.lanes if gemm.transposed else 1)
    last_rows = shape.rows - (blocks - 1) * block.rows
    heights = set(range(1, microkernel.mr + 1) if gemm.skips_taps else ())
    for rows in {last_rows, block.rows if blocks > 1 else last_rows}:
        assert rows <= MAX_ROWS
        strips = ceil_div(rows, microkernel.mr)
        heights |= {rows // strips, ceil_div(rows, strips)}
    return entry_points(microkernel, isa, shape.columns, heights)


def _with_tables(space: Space, **tables: Constant) -> Space:
    """Adds operands with no strides, so that every tile gets the start of each table."""
    strides = (0,) * len(space.extents)
    operands = {name: Operand(table, DType.u8, 0, strides) for name, table in tables.items()}
    return Space(space.extents, space.operands | operands)


def _recipe(
    machine: Machine,
    space: Space,
    expr: Expr,
    microkernel: Microkernel,
    passes: Passes,
    skips_taps: bool,
) -> Gemm:
    m, n = len(space.extents) - 2, len(space.extents) - 1
    rows, columns = space.extents[m:]
    is_column_major = columns == 1 or space.stride("dst", m) < space.stride("dst", n)
    # The transpose moves 4-byte sums.
    transposed = is_column_major and rows >= QUAD and not passes.overflows_s32
    epilogue = Epilogue.of(expr, space, m if transposed else n, machine.isa)
    is_f32 = not microkernel.product.a.is_integer and not transposed
    sums_are_dst = is_f32 and _is_within_a_microkernel(epilogue)
    last = microkernel.for_last_panel(columns, machine.isa)
    writes_no_padding = (columns + last.skipped_columns) % microkernel.nr == 0
    in_place = sums_are_dst and passes.total == 1 and writes_no_padding and not skips_taps
    compensation = space.operands.get("compensation")
    return Gemm(
        epilogue,
        DType.s32 if microkernel.product.a.is_integer else DType.f32,
        transposed,
        passes.sums_in_f64,
        in_place,
        compensation.dtype if compensation else None,
        "row_classes" in space.operands,
        skips_taps,
    )


def _is_within_a_microkernel(epilogue: Epilogue) -> bool:
    """Whether it is at most two adds and then a relu, on contiguous f32."""
    accesses, terms = epilogue.injector.accesses, [Term(KERNEL_RESULT)]
    for _ in accesses[:2]:
        terms += [Term(LOAD), Term("add", (len(terms) - 1, len(terms)))]
    with_relu = [*terms, Term("relu", (len(terms) - 1,))]
    is_plain = {epilogue.dst, *accesses} == {Access(DType.f32)}
    return is_plain and list(epilogue.injector.terms) in (terms, with_relu)
