"""Cuts a matrix product into blocks for the gemm kernel, by the cache's size and a cost model."""

import math
from dataclasses import replace
from typing import NamedTuple

from primd.engine.cpu.injectors.access import Access
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.isa import level2_bytes
from primd.engine.cpu.kernels.gemm import F64_GROWTH, Gemm
from primd.engine.cpu.kernels.row_tables import MAX_ROWS, ROW_LEVELS, SCATTERED
from primd.engine.cpu.kernels.summation import Passes, Summation, passes_over
from primd.engine.cpu.kernels.transpose import QUAD
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, ACCUMULATOR_BYTES
from primd.engine.cpu.microkernels.registry import entry_points
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step, tile_count
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import KERNEL_RESULT, LOAD, Expr, Term
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import CACHE_LINE, DType, ceil_div, round_up
from primd.engine.layout.space import Operand, Space

_MAX_BLOCK_ROWS, _MAX_BLOCK_COLUMNS = 256, 512
_CALL_CYCLES, _BLOCK_CYCLES = 60, 300  # the overheads of a microkernel's call, and of a block


class _Shape(NamedTuple):
    microkernel: Microkernel
    batches: int
    rows: int
    columns: int
    steps: int  # along K
    passes: int
    inner_batches: list[int]  # the axes of batches that lie within a row of dst, as groups do


class _Block(NamedTuple):
    """The part of C that one call of the kernel makes: BLIS's MC x NC."""

    rows: int
    columns: int


class _ScratchLayout(NamedTuple):
    """A thread's scratch, in bytes. It starts with the block's accumulators."""

    c_pitch: int  # from one row of accumulators to the next
    strip_pitch: int  # c_pitch, or 0 if each strip takes the place of the one before
    columns_at: int  # four columns of the block, transposed into rows
    column_pitch: int
    f64_sums_at: int
    nbytes: int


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
    next panel's. "b" is in the microkernel's packed layout, padded with zeros.
    """
    space, row_levels = _with_row_axis(space)
    passes = passes_over(summation, microkernel, machine.budget)
    *batches, rows, columns = space.extents
    row_stride = space.stride("dst", len(batches))
    inner = [axis for axis in range(len(batches)) if space.stride("dst", axis) < row_stride]
    shape = _Shape(
        microkernel, math.prod(batches), rows, columns, summation.steps, passes.total, inner
    )
    gemm = _recipe(machine, space, expr, microkernel, passes, len(summation.firsts) > 1)
    block = _best_block(machine, gemm, shape)
    scratch = _scratch_layout(machine, gemm, shape, block)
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
        "classes": len(summation.firsts),
        "compensation_pitch": compensation_pitch,
        "panel_bytes": panel_bytes,
        **_prefetch_params(machine, space, shape),
    }
    loops = _loops(space, gemm, shape, block)
    space = _with_tables(
        space,
        segments=Constant(passes.segments),
        segment_starts=Constant(passes.segment_starts),
        pass_offsets=Constant(passes.offsets),
        entry_points=_entry_points(machine, gemm, shape, block),
    )
    nanoseconds = _nanoseconds(machine, gemm, shape)
    return machine.launch(gemm, space, loops, params, nanoseconds, scratch.nbytes)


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
        space.operands[name] = replace(operand, strides=(*operand.strides[:-2], 0, 0))
    return space, params


def _entry_points(machine: Machine, gemm: Gemm, shape: _Shape, block: _Block) -> Constant:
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
    return replace(space, operands=space.operands | operands)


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
    compensation = (
        space.operands["compensation"].dtype if "compensation" in space.operands else None
    )
    has_row_classes = "row_classes" in space.operands
    return Gemm(
        epilogue,
        DType.s32 if microkernel.product.a.is_integer else DType.f32,
        transposed,
        passes.sums_in_f64,
        in_place,
        compensation,
        has_row_classes,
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


def _best_block(machine: Machine, gemm: Gemm, shape: _Shape) -> _Block:
    mr, nr, lanes = shape.microkernel.mr, shape.microkernel.nr, machine.isa.lanes
    panel_bytes_each_pass = ceil_div(shape.steps, shape.passes) * shape.microkernel.b_step_bytes
    # A third of L2, which also holds the B that is being fetched, and the block itself.
    fitting = level2_bytes() // 3 // panel_bytes_each_pass
    least_panels = ceil_div(min(lanes, shape.columns), nr)  # the epilogue takes whole vectors
    most_panels = max(
        least_panels, min(fitting, _MAX_BLOCK_COLUMNS // nr, ceil_div(shape.columns, nr))
    )
    most_rows = _MAX_BLOCK_ROWS // 2 if gemm.transposed else _MAX_BLOCK_ROWS
    # Rows are cut evenly, into the fewest blocks or a few more, so that threads can share them.
    multiple = math.lcm(mr, lanes) if gemm.transposed and shape.rows > most_rows else 1
    fewest_cuts = ceil_div(shape.rows, most_rows)
    all_cuts = range(fewest_cuts, fewest_cuts + 2 * machine.threads)
    if shape.inner_batches:  # threads share out the rows, and so write apart from each other
        all_cuts = range(round_up(fewest_cuts, machine.threads), all_cuts.stop, machine.threads)
    heights = {
        max(even_step(shape.rows, ceil_div(shape.rows, cuts), multiple), lanes) for cuts in all_cuts
    }
    blocks = (
        _Block(h, panels * nr)
        for h in sorted(heights)
        for panels in range(most_panels, least_panels - 1, -1)
    )
    return min(blocks, key=lambda block: _cycles(machine, shape, block))


def _cycles(machine: Machine, shape: _Shape, block: _Block) -> float:
    """An estimate of the cycles until the last thread ends. It serves only to compare blocks."""
    microkernel = shape.microkernel
    rows, panels = min(block.rows, shape.rows), block.columns // microkernel.nr
    count = shape.batches * ceil_div(shape.rows, rows) * ceil_div(shape.columns, block.columns)
    products = rows * block.columns / machine.isa.lanes / 2  # two FMA units
    fetches = panels * microkernel.b_step_bytes / 32 + rows / 8  # a line's first use misses L2
    microkernel_calls = shape.passes * ceil_div(rows, microkernel.mr)
    each = shape.steps * (products + fetches) + _CALL_CYCLES * microkernel_calls + _BLOCK_CYCLES
    # Threads never run quite in step, and then a part of one block is waited for.
    return each * (ceil_div(count, machine.threads) + 0.2 * (machine.threads > 1))


def _nanoseconds(machine: Machine, gemm: Gemm, shape: _Shape) -> float:
    """On one core. With under three rows, the time goes to reading B."""
    padded_columns = round_up(shape.columns, min(shape.microkernel.nr, machine.isa.lanes))
    vectors = shape.batches * shape.rows * padded_columns / machine.isa.lanes
    return vectors * (shape.steps / min(shape.rows, 3) / 2 + gemm.epilogue.cost / 8)


def _scratch_layout(machine: Machine, gemm: Gemm, shape: _Shape, block: _Block) -> _ScratchLayout:
    # The last block also takes what is left over, if that is less than a vector.
    rows = block.rows + (gemm.epilogue.lanes if gemm.transposed else 0)
    takes_last_columns = 0 < shape.columns % block.columns < machine.isa.lanes
    lanes, nr = machine.isa.lanes, shape.microkernel.nr
    # For a transpose, spare columns keep the rows of a column out of each other's cache sets.
    spare_columns = lanes if takes_last_columns or gemm.transposed else 0
    if shape.microkernel.groups:  # which writes all of its last panel
        spare_columns = round_up(spare_columns, nr)
    c_pitch = ACCUMULATOR_BYTES * round_up(block.columns + spare_columns, lanes)
    keeps_every_strip = gemm.transposed or shape.passes > 1
    block_bytes = c_pitch * (rows if keeps_every_strip else shape.microkernel.mr)
    column_pitch = round_up(ACCUMULATOR_BYTES * rows, CACHE_LINE)
    f64_sums_at = block_bytes + QUAD * column_pitch
    return _ScratchLayout(
        c_pitch=c_pitch,
        strip_pitch=c_pitch if keeps_every_strip else 0,
        columns_at=block_bytes,
        column_pitch=column_pitch,
        f64_sums_at=f64_sums_at,
        nbytes=f64_sums_at + (F64_GROWTH * block_bytes if gemm.sums_in_f64 else 0),
    )


def _prefetch_params(machine: Machine, space: Space, shape: _Shape) -> dict[str, int]:
    """Only what L2 will not already hold is prefetched."""
    microkernel, dst = shape.microkernel, space.operands["dst"]
    row_bytes = shape.columns * dst.dtype.size + shape.steps * A_STEP_BYTES
    pass_bytes = ceil_div(shape.steps, shape.passes) * microkernel.b_step_bytes
    b_bytes = shape.batches * _b_bytes(shape)
    return {
        "streams": shape.batches * shape.rows * row_bytes > 2 * level2_bytes() * machine.threads,
        "pass_bytes": pass_bytes if b_bytes > level2_bytes() // 2 and microkernel.unroll > 1 else 0,
        # Blocks above this row are followed by one that has the same panels.
        "next_block_from_row": 0 if shape.inner_batches else shape.rows,
    }


def _b_bytes(shape: _Shape) -> int:
    """Of one batch."""
    panels = ceil_div(shape.columns, shape.microkernel.nr)
    return panels * shape.microkernel.b_step_bytes * shape.steps


def _loops(space: Space, gemm: Gemm, shape: _Shape, block: _Block) -> list[Loop]:
    m, n, lanes = len(space.extents) - 2, len(space.extents) - 1, gemm.epilogue.lanes
    down = Loop(m, block.rows, "m", min_tile=lanes if gemm.transposed else 1)
    across = Loop(n, block.columns, "n", min_tile=1 if gemm.transposed else lanes)
    b_fits_l2 = _b_bytes(shape) <= level2_bytes() // 2
    # If B does not fit, all the rows use one part of it before the next part is loaded.
    if shape.inner_batches:
        return [down, *map(Loop, shape.inner_batches), across]
    return [down, across] if b_fits_l2 else [across, down]
