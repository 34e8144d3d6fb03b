"""Cuts a matrix product into blocks for the gemm kernel, by the cache's size and a cost model."""

import math
from typing import NamedTuple

from primd.engine.cpu.jit.isa import level2_bytes
from primd.engine.cpu.kernels.gemm.kernel import F64_GROWTH, Gemm
from primd.engine.cpu.kernels.transpose import QUAD
from primd.engine.cpu.microkernels.microkernel import STREAMS, Microkernel
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, ACCUMULATOR_BYTES
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.layout.dtypes import CACHE_LINE, ceil_div, round_up
from primd.engine.layout.space import Space

_MAX_BLOCK_ROWS, _MAX_BLOCK_COLUMNS = 256, 512
_SMALL_B_BYTES = 1 << 15  # not worth prefetching
_PREFETCHED_B_BYTES = 1 << 17  # where the next part of B is prefetched, small parts are faster
_CALL_CYCLES, _BLOCK_CYCLES = 60, 300  # the overheads of a microkernel's call, and of a block
_TILE_SPEED, _TILED_BLOCK_CYCLES = 8, 5000  # of AMX, which waits for each block's new A


class Shape(NamedTuple):
    microkernel: Microkernel
    batches: int
    rows: int
    columns: int
    steps: int  # along K
    passes: int
    inner_batches: list[int]  # the axes of batches that lie within a row of dst, as groups do


class Block(NamedTuple):
    """The part of C that one call of the kernel makes: BLIS's MC x NC."""

    rows: int
    columns: int


class ScratchLayout(NamedTuple):
    """A thread's scratch, in bytes. It starts with the block's accumulators."""

    c_pitch: int  # from one row of accumulators to the next
    strip_pitch: int  # c_pitch, or 0 if each strip takes the place of the one before
    columns_at: int  # four columns of the block, transposed into rows
    column_pitch: int
    f64_sums_at: int
    nbytes: int


def best_block(machine: Machine, gemm: Gemm, shape: Shape) -> Block:
    mr, nr, lanes = shape.microkernel.mr, shape.microkernel.nr, machine.isa.lanes
    if shape.rows <= shape.microkernel.streaming_rows:
        share = shape.batches * ceil_div(shape.columns, nr) // machine.threads
        return Block(lanes, nr * next(n for n in (STREAMS, STREAMS // 2, 1) if n <= max(share, 1)))
    panel_bytes_each_pass = ceil_div(shape.steps, shape.passes) * shape.microkernel.b_step_bytes
    fitting = _room_for_b(shape.microkernel) // panel_bytes_each_pass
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
    widths = range(most_panels, least_panels - 1, -1)
    cycles = {
        Block(height, panels * nr): estimate
        for height in sorted(heights)
        for panels, estimate in zip(widths, _cycles(machine, shape, height, widths), strict=True)
    }
    return min(cycles, key=cycles.__getitem__)


def _room_for_b(microkernel: Microkernel) -> int:
    """The bytes of B in one pass of a block."""
    third = level2_bytes() // 3  # L2 also holds the B that is being fetched, and the block itself
    return min(third, _PREFETCHED_B_BYTES) if microkernel.prefetch_streams > 1 else third


def _cycles(machine: Machine, shape: Shape, height: int, widths: range) -> list[float]:
    """For blocks of each number of panels, an estimate of the cycles until the last thread ends.

    It serves only to compare blocks.
    """
    microkernel, threads, rows = shape.microkernel, machine.threads, min(height, shape.rows)
    products = rows * microkernel.nr / machine.isa.lanes / 2  # two FMA units
    products /= _TILE_SPEED if microkernel.is_tiled else 1
    # A line's first use misses L2, in B and in A.
    per_panel = shape.steps * (products + microkernel.b_step_bytes / 32)
    calls = shape.passes * ceil_div(rows, microkernel.mr)
    per_block = shape.steps * rows / 8 + _CALL_CYCLES * calls + _BLOCK_CYCLES
    per_block += _TILED_BLOCK_CYCLES * microkernel.is_tiled
    down = shape.batches * ceil_div(shape.rows, rows)
    across = ceil_div(shape.columns, microkernel.nr)
    wait = 0.2 * (threads > 1)  # for a part of one block, as threads never run quite in step
    return [
        (per_panel * panels + per_block)
        * (ceil_div(down * ceil_div(across, panels), threads) + wait)
        for panels in widths
    ]


def nanoseconds_of(machine: Machine, gemm: Gemm, shape: Shape) -> float:
    """On one core. With under three rows, the time goes to reading B."""
    padded_columns = round_up(shape.columns, min(shape.microkernel.nr, machine.isa.lanes))
    vectors = shape.batches * shape.rows * padded_columns / machine.isa.lanes
    rows_at_once = min(shape.rows, 6 if shape.microkernel.is_tiled else 3)
    return vectors * (shape.steps / rows_at_once / 2 + gemm.epilogue.cost / 8)


def scratch_layout(machine: Machine, gemm: Gemm, shape: Shape, block: Block) -> ScratchLayout:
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
    return ScratchLayout(
        c_pitch=c_pitch,
        strip_pitch=c_pitch if keeps_every_strip else 0,
        columns_at=block_bytes,
        column_pitch=column_pitch,
        f64_sums_at=f64_sums_at,
        nbytes=f64_sums_at + (F64_GROWTH * block_bytes if gemm.sums_in_f64 else 0),
    )


def prefetch_params(machine: Machine, space: Space, shape: Shape) -> dict[str, int]:
    """Even a B that fits L2 is prefetched, as in a model the other layers have evicted it."""
    microkernel, dst = shape.microkernel, space.operands["dst"]
    row_bytes = shape.columns * dst.dtype.size + shape.steps * A_STEP_BYTES
    pass_bytes = ceil_div(shape.steps, shape.passes) * microkernel.b_step_bytes
    b_bytes = shape.batches * _b_bytes(shape)
    # Tiles use all of L2's bandwidth, so a prefetch of what is there already slows them.
    held = level2_bytes() * 3 * machine.threads // 4 if microkernel.is_tiled else _SMALL_B_BYTES
    return {
        "streams": shape.batches * shape.rows * row_bytes > 2 * level2_bytes() * machine.threads,
        "prefetch_streams": microkernel.prefetch_streams,
        "pass_bytes": pass_bytes if b_bytes > held and microkernel.unroll > 1 else 0,
    }


def _b_bytes(shape: Shape) -> int:
    """Of one batch."""
    panels = ceil_div(shape.columns, shape.microkernel.nr)
    return panels * shape.microkernel.b_step_bytes * shape.steps


def loops_over(space: Space, gemm: Gemm, shape: Shape, block: Block) -> list[Loop]:
    m, n, lanes = len(space.extents) - 2, len(space.extents) - 1, gemm.epilogue.lanes
    down = Loop(m, block.rows, "m", min_tile=lanes if gemm.transposed else 1)
    across = Loop(n, block.columns, "n", min_tile=1 if gemm.transposed else lanes)
    if shape.inner_batches:
        return [down, *map(Loop, shape.inner_batches), across]
    b_fits_l2 = _b_bytes(shape) <= level2_bytes() // 2
    # If B does not fit, all the rows use one part of it before the next part is loaded.
    return [down, across] if b_fits_l2 else [across, down]
