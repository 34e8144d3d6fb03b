"""Cuts a matrix product into blocks for the gemm kernel, by the cache's size and a cost model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from primd.engine.cpu.injectors.access import Access
from primd.engine.cpu.injectors.injector import Epilogue
from primd.engine.cpu.jit.isa import level2_bytes
from primd.engine.cpu.kernels.gemm import ROW_LEVELS, Gemm
from primd.engine.cpu.kernels.transpose import QUAD
from primd.engine.cpu.microkernels.products import Product
from primd.engine.cpu.microkernels.tile import SEGMENT_BYTES, tile_table
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import RESULT, Expr
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import CACHE_LINE, Array, DType, ceil_div, round_up
from primd.engine.layout.space import Operand, Space

# Steps summed in one register. It keeps a strip of A in L1, and rounding within the contract.
MAX_PASS_DEPTH = 512
_DEEP_PASSES = 128
_MAX_ROWS, _MAX_COLUMNS = 256, 512


@dataclass(frozen=True)
class Depth:
    """The reduction: runs of `length` steps, each at an offset in A's rows and in B's panels."""

    runs: Sequence[tuple[int, int]] | Array  # (bytes into a row of A, steps into a panel of B)
    length: int
    panel_steps: int  # in a whole panel of B
    largest_product: int  # if the factors are integers

    @property
    def steps(self) -> int:
        return len(self.runs) * self.length


def multiply(machine: Machine, space: Space, expr: Expr, product: Product, depth: Depth) -> Launch:
    """dst = expr(A @ B). The last axis of `space` is n; rows and batches are found in the rest.

    Along n, "a" has stride 0, and "b" the stride that leads from a panel's first column to the
    next panel's. "b" is packed as `isa.panel` columns for each step, padded with zeros.
    """
    isa = machine.isa
    space, levels = _with_rows(space)
    m, n = len(space.extents) - 2, len(space.extents) - 1
    rows, columns = space.extents[m:]
    is_integer, step_bound = product.rows.is_integer, product.group * depth.largest_product
    # A pass is summed in s32, which wraps; only between passes are sums carried wider.
    assert not is_integer or MAX_PASS_DEPTH * step_bound < 2**31
    past_s32 = is_integer and depth.steps * step_bound >= 2**31
    by_column = columns == 1 or space.stride("dst", m) < space.stride("dst", n)
    turned = by_column and rows >= QUAD and not past_s32  # a turn moves 4-byte sums
    epilogue = Epilogue.of(expr, space, m if turned else n, isa)
    row_bytes = isa.panel * product.column_bytes
    segments, per_pass = _segments(machine, depth, row_bytes)
    passes = ceil_div(len(segments), per_pass)
    height, width = _block(machine, space, depth.steps, passes, row_bytes, turned)
    still = (0,) * len(space.extents)
    tables = {"segments": Constant(segments), "tiles": tile_table(isa, product)}
    operands = {name: Operand(table, DType.u8, 0, still) for name, table in tables.items()}
    space = replace(space, operands=space.operands | operands)

    deep = past_s32 if is_integer else passes > _DEEP_PASSES
    most_rows = height + (epilogue.lanes if turned else 0)
    absorbing = 0 < columns % width < isa.lanes  # the last block then takes the few columns left
    pitch = 4 * (width + isa.panel * (absorbing or turned))  # an odd size spreads a turn over sets
    whole_block = turned or passes > 1  # otherwise each strip reuses the first one's place
    block_bytes = pitch * (most_rows if whole_block else isa.tile_rows)
    block_at = round_up(8 * most_rows, CACHE_LINE)
    turned_pitch = round_up(4 * most_rows, CACHE_LINE)
    totals_at = block_at + block_bytes + QUAD * turned_pitch
    params: dict[str, int | float] = {
        **expr.named_scalars(),
        **{f"a_extent{i}": extent for i, (extent, _) in enumerate(levels)},
        **{f"a_stride{i}": stride for i, (_, stride) in enumerate(levels)},
        "depth_bytes": SEGMENT_BYTES * len(segments),
        "pass_bytes": SEGMENT_BYTES * per_pass,
        "panel_bytes": row_bytes * depth.panel_steps,
        "next_block": (width // isa.panel) * row_bytes * depth.panel_steps * (rows <= height),
        "pitch": pitch,
        "block_pitch": pitch if whole_block else 0,
        "block_at": block_at,
        "turned_at": block_at + block_bytes,
        "turned_pitch": turned_pitch,
        "totals_at": totals_at,
    }
    loops = [
        Loop(m, height, "m", epilogue.lanes if turned else 1),
        Loop(n, width, "n", 1 if turned else epilogue.lanes),
    ]
    if ceil_div(columns, isa.panel) * row_bytes * depth.steps > level2_bytes() // 2:
        loops.reverse()  # B does not fit, so finish with each part of it before the next
    vectors = space.count / columns * round_up(columns, isa.panel) / isa.lanes
    nanoseconds = vectors * (depth.steps / min(rows, 3) / 2 + epilogue.cost / 8)
    bare = expr is RESULT and epilogue.dst == Access(DType.f32) and not (is_integer or turned)
    in_place = bare and passes == 1 and columns % isa.panel == 0
    recipe = Gemm(epilogue, "m" if turned else "n", product, deep, in_place)
    scratch = totals_at + 2 * block_bytes * deep
    return machine.launch(recipe, space, loops, params, nanoseconds, scratch)


def _with_rows(space: Space) -> tuple[Space, list[tuple[int, int]]]:
    """Makes "m" of the longest run of axes that share B, and gives A's (extent, bytes) along it."""
    n = len(space.extents) - 1
    runs = space.runs(space.in_memory_order("dst", range(n)), ignoring="a")
    sharing = [run[-ROW_LEVELS:] for run in runs if space.stride("b", run[-1]) == 0]
    m = max(reversed(sharing), key=lambda r: math.prod(space.extents[a] for a in r), default=[])
    a = space.operands["a"]
    levels = [
        (math.prod(space.extents[axis] for axis in run), a.strides[run[-1]] * a.dtype.size)
        for run in reversed(space.runs(m))
    ]
    batches = space.runs(axis for axis in range(n) if axis not in m)
    space = space.arranged([*batches, m, [n]])
    a = space.operands["a"]
    operands = space.operands | {"a": replace(a, strides=(*a.strides[:-2], 0, 0))}
    return replace(space, operands=operands), levels + [(1, 0)] * (ROW_LEVELS - len(levels))


def _segments(machine: Machine, depth: Depth, row_bytes: int) -> tuple[Array, int]:
    """The tile's list of segments, and how many of them make a pass."""
    length = even_step(depth.length, MAX_PASS_DEPTH, 16)
    count = len(depth.runs) * ceil_div(depth.length, length)
    machine.budget.spend(count * SEGMENT_BYTES, "the segments of its sums")
    starts = np.arange(0, depth.length, length)
    runs = np.array(depth.runs, np.int64)
    segments = np.empty((len(runs), len(starts), 3), np.int64)
    segments[..., 0] = runs[:, :1] + 4 * starts
    segments[..., 1] = (runs[:, 1:] + starts) * row_bytes
    segments[..., 2] = np.minimum(length, depth.length - starts)
    per_pass = even_step(count, MAX_PASS_DEPTH // min(length, depth.length))
    return segments.reshape(-1, 3), per_pass


def _block(
    machine: Machine, space: Space, steps: int, passes: int, row_bytes: int, turned: bool
) -> tuple[int, int]:
    """The (rows, columns) of a block that the model expects to finish soonest, in cycles."""
    isa, threads = machine.isa, machine.threads
    rows, columns = space.extents[-2:]
    batches, panels = space.count // (rows * columns), ceil_div(columns, isa.panel)
    # A third of L2, which also holds the B that is being fetched, and the block itself.
    fitting = level2_bytes() // 3 // (ceil_div(steps, passes) * row_bytes)
    widest = max(1, min(fitting, _MAX_COLUMNS // isa.panel, panels))
    most_rows = _MAX_ROWS // 2 if turned else _MAX_ROWS
    fewest = ceil_div(rows, most_rows)
    multiple = math.lcm(isa.tile_rows, isa.lanes) if turned and rows > most_rows else 1
    cuts = range(fewest, fewest + 2 * threads)
    heights = {max(even_step(rows, ceil_div(rows, cut), multiple), isa.lanes) for cut in cuts}

    def cycles(block: tuple[int, int]) -> float:
        height, wide = min(block[0], rows), block[1]
        count = batches * ceil_div(rows, height) * ceil_div(panels, wide)
        products = height * wide * isa.tile_vectors / 2
        fetches = wide * row_bytes / 32 + height / 8  # the first use of each line comes from afar
        each = steps * (products + fetches) + 60 * passes * ceil_div(height, isa.tile_rows) + 300
        # Threads never run quite in step, and then a part of one block is waited for.
        return each * (ceil_div(count, threads) + 0.2 * (threads > 1))

    height, wide = min(((h, w) for h in sorted(heights) for w in range(widest, 0, -1)), key=cycles)
    return height, wide * isa.panel
