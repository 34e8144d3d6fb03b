"""A convolution's weight gradient: dst[tap, ic, oc] is the sum over pixels of src * diff.

It is a matrix product whose K is the pixels. Both factors are channels-last. Each pass packs a few
pixels of diff into the cache, and reads src in place. The pixels are cut into parts by the shape
alone. Each part has its own dst, and the caller adds those up.

Taps in padding are skipped. Each tap of each dim has a bit. The operand "outside" has a word for
each index along each dim of the pixels, with the bits of the taps that fall outside src there.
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
from primd.engine.cpu.jit.values import (
    F32,
    I32,
    I64,
    PTR,
    Number,
    Value,
    at_most,
    fma,
    lane_indices,
    where,
)
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.dtypes import CACHE_LINE, F32_BYTES, ceil_div
from primd.engine.layout.space import Space

_PASS, _DEPTHWISE_PASS = 128, 32  # pixels
_MAX_PASSES = 128  # in a part; adding more in f32 would round past the numeric contract
_LEAST_PART, _TILES = 1024, 8  # a small dst is cut into parts until there are tiles to share
_MAX_TAPS = 9  # that the depthwise kernel keeps in registers
_PIXEL_DIMS = 4  # W, H, D and N
_PAIR = 2 * WORD  # an entry in a table of pixels


class PixelDim(NamedTuple):
    extent: int
    src_bytes: int  # from one index to the next
    first_word: int = 0  # in "outside"
    word_step: int = 0  # 0 if all of its indices share a word


@contextmanager
def _passes(k: KernelCode, length: int) -> Iterator[tuple[Value, Value, Value]]:
    """Yields each pass's first pixel in the tile, its count, and a table with two words for each.

    They are the place of its window in src, and the bits of its taps that are outside.
    """
    table = k.stack(_PAIR * length)
    rest, place, digits = k.start("pixels"), k.pointer("src"), []
    extents, strides, first_words, word_steps = (
        [k.param(f"{x}{i}") for i in range(_PIXEL_DIMS)] for x in PixelDim._fields
    )
    for extent, stride in zip(extents, strides, strict=True):
        digits.append(k.variable(rest % extent))
        place, rest = place + rest % extent * stride, rest // extent
    address = k.variable(place)

    def advance(dim: int) -> None:
        digits[dim].value += 1
        address.value += strides[dim]
        if dim + 1 < _PIXEL_DIMS:
            with k.when(digits[dim].value.equals(extents[dim])):
                digits[dim].value = k.integer(0)
                address.value += -(extents[dim] * strides[dim])
                advance(dim + 1)

    with k.loop(k.count("pixels"), step=length) as first:
        k.leave_if_cancelled()
        count = at_most(k.count("pixels") - first, length)
        with k.loop(count) as pixel:
            outside = k.integer(0)
            for digit, first_word, step in zip(digits[:-1], first_words, word_steps, strict=False):
                outside |= _word(k.pointer("outside"), first_word + digit.value * step)
            (table + _PAIR * pixel).store(address.value)
            (table + _PAIR * pixel + WORD).store(outside)
            advance(0)
        yield first, count, table


@dataclass(frozen=True)
class WeightsGradient:
    """Over "pixels", "strips" of `mr` rows of dst, and "columns".

    The operand "strips" has three words for each: its offsets in a pixel's window and in dst, and
    the bits of its tap.
    """

    mr: int
    nr: int

    def emit(self, k: KernelCode) -> None:
        panels = (k.count("columns") + self.nr - 1) // self.nr
        b, c, terms = k.scratch, k.scratch + k.param("c_at"), k.stack(_PAIR * (_PASS + 1))
        with _passes(k, _PASS) as (first, count, table):
            with k.loop(count) as pixel:
                row = k.pointer("diff") + (first + pixel) * k.stride("diff", "pixels")
                self._pack_b(k, row, b + pixel * (self.nr * F32_BYTES))
            is_last = (first + count).equals(k.count("pixels"))
            listed_for, listed = k.variable(-1), k.variable(0)
            with k.loop(panels) as panel, k.loop(k.count("strips")) as strip:
                in_src, in_dst, bits = (_word(k.pointer("strips"), 3 * strip + i) for i in range(3))
                with k.when(bits.differs(listed_for.value)):
                    listed_for.value = bits
                    listed.value = self._list_terms(k, terms, table, count, bits)
                sums = self._products(k, terms, listed.value, in_src, b + panel * self.b_bytes)
                tile = c + (panel * k.count("strips") + strip) * (self.mr * self.nr * F32_BYTES)
                dst = k.pointer("dst") + in_dst + panel * (self.nr * F32_BYTES)
                target = where(is_last, dst, tile)
                pitch = where(is_last, k.param("dst_pitch"), self.nr * F32_BYTES)
                for i, row_sums in enumerate(sums):
                    for j, total in enumerate(row_sums):
                        left = j * total.lanes * F32_BYTES
                        earlier = (tile + (i * self.nr * F32_BYTES + left)).load(total.type)
                        (target + pitch * i + left).store(where(first > 0, earlier, 0.0) + total)

    @property
    def b_bytes(self) -> int:
        """The size of a packed panel. A spare line keeps panels in different cache sets."""
        return _PASS * self.nr * F32_BYTES + CACHE_LINE

    def _pack_b(self, k: KernelCode, row: Value, packed: Value) -> None:
        full, rest = k.count("columns") // self.nr, k.count("columns") % self.nr
        with k.loop(full) as panel:
            values = (row + panel * (self.nr * F32_BYTES)).load(F32.times(self.nr))
            (packed + panel * self.b_bytes).store(values)
        with k.when(rest > 0):
            is_inside = lane_indices(k, self.nr) < rest.to(I32)
            values = (row + full * (self.nr * F32_BYTES)).load_where(is_inside, F32)
            (packed + full * self.b_bytes).store(values)

    def _list_terms(
        self, k: KernelCode, terms: Value, table: Value, count: Value, bits: Value
    ) -> Value:
        """Counts the pixels that have a tap inside, and lists their windows and rows of a panel."""
        listed = k.variable(0)
        with k.loop(count) as pixel:
            (terms + _PAIR * listed.value).store(_word(table, 2 * pixel))
            (terms + _PAIR * listed.value + WORD).store(pixel * (self.nr * F32_BYTES))
            listed.value += (_word(table, 2 * pixel + 1) & bits).equals(0).to(I64, signed=False)
        return listed.value

    def _products(
        self, k: KernelCode, terms: Value, count: Value, in_window: Value, b: Value
    ) -> list[list[Value]]:
        lanes, vector = k.isa.lanes, F32.times(k.isa.lanes)
        columns = range(0, self.nr, lanes)
        sums = [[k.variable(k.constant(0, vector)) for _ in columns] for _ in range(self.mr)]
        unrolled = count - count % 4
        for start, stop, steps in ((k.integer(0), unrolled, 4), (unrolled, count, 1)):
            with k.loop(stop, start=start, step=steps) as first:
                for term in (terms + _PAIR * first + _PAIR * step for step in range(steps)):
                    a_at, b_at = term.load(PTR) + in_window, b + _word(term, 1)
                    (a_at + CACHE_LINE).prefetch()  # for the strips to come
                    b_row = [(b_at + j * F32_BYTES).load(vector) for j in columns]
                    for i, row in enumerate(sums):
                        x = (a_at + i * F32_BYTES).load(F32).splat(lanes)
                        for total, y in zip(row, b_row, strict=True):
                            total.value = fma(x, y, total.value)
        return [[total.value for total in row] for row in sums]


def _word(table: Value, index: Number) -> Value:
    return (table + index * WORD).load(I64)


@dataclass(frozen=True)
class DepthwiseGradient:
    """Over "pixels", "columns", which are the channels, and groups of `taps`.

    The operand "taps" has two words for each: its offset in a pixel's window, and its bits.
    """

    taps: int
    lanes: int

    def emit(self, k: KernelCode) -> None:
        vector = F32.times(self.lanes)
        with k.hoisted():
            words = [_word(k.pointer("taps"), index) for index in range(2 * self.taps)]
        offsets, tap_bits = words[::2], words[1::2]
        with _passes(k, _DEPTHWISE_PASS) as (first, count, table):
            for span in spans(k, k.count("columns"), self.lanes):
                left = span.start * F32_BYTES
                sums = [k.variable(k.constant(0, vector)) for _ in offsets]
                with k.loop(count) as pixel:
                    window = (table + _PAIR * pixel).load(PTR) + left
                    outside = _word(table, 2 * pixel + 1)
                    row = k.pointer("diff") + (first + pixel) * k.stride("diff", "pixels")
                    diff = (row + left).load(vector)
                    with k.when(outside.equals(0)):
                        for total, offset in zip(sums, offsets, strict=True):
                            total.value = fma((window + offset).load(vector), diff, total.value)
                    with k.when(outside.differs(0)):
                        for total, offset, bits in zip(sums, offsets, tap_bits, strict=True):
                            with k.when((outside & bits).equals(0)):
                                total.value = fma((window + offset).load(vector), diff, total.value)
                for tap, total in enumerate(sums):
                    # At `fresh`, or a span that overlaps the one before would add to its sums.
                    place = k.scratch + k.param("sums_pitch") * tap + span.fresh * F32_BYTES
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
    dims: Sequence[PixelDim],
    part: int,
    dst_pitch: int,
) -> Launch:
    """`space` is [pixels, groups, strips or groups of taps, columns]. `dims` start at W.

    The first word of "outside" is 0.
    """
    params = {"dst_pitch": dst_pitch}
    for index, dim in enumerate([*dims, *[PixelDim(1, 0)] * (_PIXEL_DIMS - len(dims))]):
        params |= {f"{field}{index}": x for field, x in dim._asdict().items()}
    by_part = Loop(0, part, "pixels", by_tile="dst")
    if isinstance(recipe, DepthwiseGradient):
        width = even_step(space.extents[3], 128, 32)
        params["sums_pitch"] = pitch = (width + 2 * recipe.lanes) * F32_BYTES
        loops = [by_part, Loop(3, width, "columns", recipe.lanes), Loop(2)]
        nanoseconds = space.count * recipe.taps / recipe.lanes / 4
        return machine.launch(recipe, space, loops, params, nanoseconds, pitch * recipe.taps)
    strips, panels = _block(machine, recipe, space, part)
    params["c_at"] = panels * recipe.b_bytes
    scratch = params["c_at"] + strips * panels * recipe.mr * recipe.nr * F32_BYTES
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
        packing = 2 * block[0] + 3 * vectors * block[1]
        each = packing + math.prod(block) * recipe.mr * vectors / 2
        return each * (ceil_div(tiles, machine.threads) + 0.1 * (machine.threads > 1))

    def steps(count: int, most: int) -> set[int]:
        fewest = ceil_div(count, max(most, 1))
        return {ceil_div(count, cuts) for cuts in range(fewest, fewest + 2 * machine.threads)}

    heights, widths = steps(strips, side * 5 // 4 // recipe.mr), steps(panels, 256 // recipe.nr)
    return min(((height, width) for height in heights for width in widths), key=cycles)
