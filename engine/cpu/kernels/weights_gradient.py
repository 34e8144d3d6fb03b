"""A convolution's weight gradient: dst[tap, ic, oc] is the sum over pixels of src * diff.

It is a matrix product whose K is the pixels. Both factors are channels-last, so K is the dim along
which neither is contiguous, and each pass packs a few pixels of both into the cache. The pixels are
cut into parts by the shape alone. Each part has its own dst, and the caller adds those up.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from primd.engine.cpu.abi import WORD
from primd.engine.cpu.injectors.access import lanes_for, spans
from primd.engine.cpu.jit.isa import Isa, level2_bytes
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, I32, I64, PTR, Value, at_most, fma, lane_indices, where
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.dtypes import CACHE_LINE, ceil_div, round_up
from primd.engine.layout.space import Space

_BYTES = 4  # of an f32
_PASS, _DEPTHWISE_PASS = 128, 32  # pixels
_MAX_PASSES = 128  # in a part; adding more in f32 would round past the numeric contract
_LEAST_PART, _TILES = 1024, 8  # a small dst is cut into parts until there are tiles to share
_MAX_TAPS = 9  # that the depthwise kernel keeps in registers
LEVELS = 4  # of the pixels: W, H, D and N


class Level(NamedTuple):
    extent: int
    src_bytes: int  # from one index to the next


@contextmanager
def _passes(k: KernelCode, length: int) -> Iterator[tuple[Value, Value, Value]]:
    """Yields each pass's first pixel in the tile, its count, and a table of their places in src."""
    table, rest, place, digits = k.stack(WORD * length), k.start("pixels"), k.pointer("src"), []
    extents, strides = ([k.param(f"{x}{i}") for i in range(LEVELS)] for x in ("extent", "stride"))
    for extent, stride in zip(extents, strides, strict=True):
        digits.append(k.variable(rest % extent))
        place, rest = place + rest % extent * stride, rest // extent
    address = k.variable(place)

    def advance(level: int) -> None:
        digits[level].value += 1
        address.value += strides[level]
        if level + 1 < LEVELS:
            with k.when(digits[level].value.equals(extents[level])):
                digits[level].value = k.integer(0)
                address.value += -(extents[level] * strides[level])
                advance(level + 1)

    with k.loop(k.count("pixels"), step=length) as first:
        k.leave_if_cancelled()
        count = at_most(k.count("pixels") - first, length)
        with k.loop(count) as pixel:
            (table + WORD * pixel).store(address.value)
            advance(0)
        yield first, count, table


@dataclass(frozen=True)
class WeightsGradient:
    """Over "pixels", "strips" of `mr` rows of dst, and "columns".

    The operand "strips" has two words for each: its offsets in a pixel's window and in dst.
    """

    mr: int
    nr: int

    def emit(self, k: KernelCode) -> None:
        panels = (k.count("columns") + self.nr - 1) // self.nr
        a, b, c = k.scratch, k.scratch + k.param("b_at"), k.scratch + k.param("c_at")
        with _passes(k, _PASS) as (first, count, table):
            with k.loop(count) as pixel:
                self._pack_a(k, (table + WORD * pixel).load(PTR), a + pixel * (self.mr * _BYTES))
                row = k.pointer("diff") + (first + pixel) * k.stride("diff", "pixels")
                self._pack_b(k, row, b + pixel * (self.nr * _BYTES))
            is_last = (first + count).equals(k.count("pixels"))
            with k.loop(panels) as panel, k.loop(k.count("strips")) as strip:
                sums = self._products(k, a + strip * self.a_bytes, b + panel * self.b_bytes, count)
                tile = c + (panel * k.count("strips") + strip) * (self.mr * self.nr * _BYTES)
                dst = k.pointer("dst") + _strip(k, strip, 1) + panel * (self.nr * _BYTES)
                target = where(is_last, dst, tile)
                pitch = where(is_last, k.param("dst_pitch"), self.nr * _BYTES)
                for i, row_sums in enumerate(sums):
                    for j, total in enumerate(row_sums):
                        left = j * total.lanes * _BYTES
                        earlier = (tile + (i * self.nr * _BYTES + left)).load(total.type)
                        (target + pitch * i + left).store(where(first > 0, earlier, 0.0) + total)

    @property
    def a_bytes(self) -> int:
        """Of a packed strip. The spare line keeps strips out of each other's cache sets."""
        return round_up(_PASS * self.mr * _BYTES, CACHE_LINE) + CACHE_LINE

    @property
    def b_bytes(self) -> int:
        return _PASS * self.nr * _BYTES + CACHE_LINE

    def _pack_a(self, k: KernelCode, window: Value, packed: Value) -> None:
        with k.loop(k.count("strips")) as strip:
            values = (window + _strip(k, strip, 0)).load(F32.times(self.mr))
            (packed + strip * self.a_bytes).store(values)

    def _pack_b(self, k: KernelCode, row: Value, packed: Value) -> None:
        full, rest = k.count("columns") // self.nr, k.count("columns") % self.nr
        with k.loop(full) as panel:
            values = (row + panel * (self.nr * _BYTES)).load(F32.times(self.nr))
            (packed + panel * self.b_bytes).store(values)
        with k.when(rest > 0):
            is_inside = lane_indices(k, self.nr) < rest.to(I32)
            values = (row + full * (self.nr * _BYTES)).load_where(is_inside, F32)
            (packed + full * self.b_bytes).store(values)

    def _products(self, k: KernelCode, a: Value, b: Value, count: Value) -> list[list[Value]]:
        lanes, vector = k.isa.lanes, F32.times(k.isa.lanes)
        columns = range(0, self.nr, lanes)
        sums = [[k.variable(k.constant(0, vector)) for _ in columns] for _ in range(self.mr)]
        unrolled = count - count % 4
        for start, stop, steps in ((k.integer(0), unrolled, 4), (unrolled, count, 1)):
            with k.loop(stop, start=start, step=steps) as pixel:
                a_at, b_at = a + pixel * (self.mr * _BYTES), b + pixel * (self.nr * _BYTES)
                for step in range(steps):
                    b_row = [(b_at + (step * self.nr + j) * _BYTES).load(vector) for j in columns]
                    for i, row in enumerate(sums):
                        x = (a_at + (step * self.mr + i) * _BYTES).load(F32).splat(lanes)
                        for total, y in zip(row, b_row, strict=True):
                            total.value = fma(x, y, total.value)
        return [[total.value for total in row] for row in sums]


def _strip(k: KernelCode, strip: Value, word: int) -> Value:
    return (k.pointer("strips") + (2 * strip + word) * WORD).load(I64)


@dataclass(frozen=True)
class DepthwiseGradient:
    """Over "pixels", "columns", which are the channels, and groups of `taps`.

    The operand "taps" has each one's offset in a pixel's window.
    """

    taps: int
    lanes: int

    def emit(self, k: KernelCode) -> None:
        vector = F32.times(self.lanes)
        with k.hoisted():
            offsets = [(k.pointer("taps") + WORD * tap).load(I64) for tap in range(self.taps)]
        with _passes(k, _DEPTHWISE_PASS) as (first, count, table):
            for span in spans(k, k.count("columns"), self.lanes):
                left, sums = (
                    span.start * _BYTES,
                    [k.variable(k.constant(0, vector)) for _ in offsets],
                )
                with k.loop(count) as pixel:
                    window = (table + WORD * pixel).load(PTR) + left
                    row = k.pointer("diff") + (first + pixel) * k.stride("diff", "pixels")
                    diff = (row + left).load(vector)
                    for total, offset in zip(sums, offsets, strict=True):
                        total.value = fma((window + offset).load(vector), diff, total.value)
                for tap, total in enumerate(sums):
                    # At `fresh`, or a span that overlaps the one before would add to its sums.
                    place = k.scratch + k.param("sums_pitch") * tap + span.fresh * _BYTES
                    place.store(new := where(first > 0, place.load(vector), 0.0) + total.value)
                    (k.pointer("dst") + k.param("dst_pitch") * tap + left).store(new)


def tile_for(isa: Isa, run: int, columns: int) -> WeightsGradient:
    """`run` rows of dst lie side by side in src, and no strip leaves its run."""
    microkernel = microkernel_for(isa, columns=columns)
    return WeightsGradient(even_step(run, microkernel.mr), microkernel.nr)


def depthwise_for(isa: Isa, taps: int, channels: int) -> DepthwiseGradient:
    at_once = max(n for n in range(1, _MAX_TAPS + 1) if taps % n == 0)
    return DepthwiseGradient(at_once, lanes_for(channels, isa))


def part_length(pixels: int, weights: int, *, is_depthwise: bool) -> int:
    """The pixels in each part, for a dst of so many elements."""
    length = _DEPTHWISE_PASS if is_depthwise else _PASS
    tiles = ceil_div(weights, 2048 if is_depthwise else 1 << 14)
    parts = max(min(_TILES // tiles, pixels // _LEAST_PART), 1)
    return even_step(pixels, min(ceil_div(pixels, parts), length * _MAX_PASSES), length)


def weights_gradient(
    machine: Machine,
    recipe: WeightsGradient | DepthwiseGradient,
    space: Space,
    levels: Sequence[Level],
    part: int,
    dst_pitch: int,
) -> Launch:
    """`space` is [pixels, groups, strips or groups of taps, columns]. `levels` start at W."""
    params = {"dst_pitch": dst_pitch}
    for index, (extent, stride) in enumerate([*levels, *[Level(1, 0)] * (LEVELS - len(levels))]):
        params |= {f"extent{index}": extent, f"stride{index}": stride}
    by_part = Loop(0, part, "pixels", by_tile="dst")
    if isinstance(recipe, DepthwiseGradient):
        width = even_step(space.extents[3], 128, 32)
        params["sums_pitch"] = pitch = (width + 2 * recipe.lanes) * _BYTES
        loops = [by_part, Loop(3, width, "columns", recipe.lanes), Loop(2)]
        nanoseconds = space.count * recipe.taps / recipe.lanes / 4
        return machine.launch(recipe, space, loops, params, nanoseconds, pitch * recipe.taps)
    strips, panels = _block(machine, recipe, space, part)
    params["b_at"] = strips * recipe.a_bytes
    params["c_at"] = params["b_at"] + panels * recipe.b_bytes
    scratch = params["c_at"] + strips * panels * recipe.mr * recipe.nr * _BYTES
    loops = [by_part, Loop(1), Loop(2, strips, "strips"), Loop(3, panels * recipe.nr, "columns")]
    nanoseconds = space.count * recipe.mr / machine.isa.lanes / 4
    return machine.launch(recipe, space, loops, params, nanoseconds, scratch)


def _block(machine: Machine, recipe: WeightsGradient, space: Space, part: int) -> tuple[int, int]:
    """The strips and panels of a tile: as many as fit L2, unless threads would be left idle."""
    pixels, groups, strips, columns = space.extents
    panels, others = ceil_div(columns, recipe.nr), ceil_div(pixels, part) * groups
    side = math.isqrt(level2_bytes() // 16)  # so that the sums take a quarter of it

    def cycles(block: tuple[int, int]) -> float:
        tiles = others * ceil_div(strips, block[0]) * ceil_div(panels, block[1])
        vectors = recipe.nr // machine.isa.lanes
        packing = 5 * block[0] + 3 * vectors * block[1]
        each = packing + math.prod(block) * recipe.mr * vectors / 2
        return each * (ceil_div(tiles, machine.threads) + 0.1 * (machine.threads > 1))

    def steps(count: int, most: int) -> set[int]:
        fewest = ceil_div(count, max(most, 1))
        return {ceil_div(count, cuts) for cuts in range(fewest, fewest + 2 * machine.threads)}

    heights, widths = steps(strips, side * 5 // 4 // recipe.mr), steps(panels, 256 // recipe.nr)
    return min(((height, width) for height in heights for width in widths), key=cycles)
