"""Attention with a query in each lane, so that the softmax never goes across a vector.

for each block of keys:
    for each strip of the tile's queries:
        score the block, turn the scores into weights, and add the weighted values
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from primd.engine.cpu.injectors.access import Access, Pattern, Reader, Row
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import (
    F32,
    I32,
    Value,
    Vec,
    at_least,
    at_most,
    clamp,
    fma,
    lane_indices,
    where,
)
from primd.engine.cpu.kernels.attention.blocks import (
    LOWEST_PEAK,
    EmptyRows,
    Source,
    length_of,
    visible_keys,
)
from primd.engine.cpu.kernels.attention.prefetches import Prefetches
from primd.engine.cpu.kernels.attention.strips import Strip
from primd.engine.cpu.kernels.transpose import QUAD, transpose
from primd.engine.layout.dtypes import F32_BYTES, DType

BLOCK = 48  # keys


@dataclass(frozen=True)
class ManyQueries:
    query: Source
    key: Source
    value: Source
    scores: Injector  # what is done to each score; its operands are read along "keys"
    by_query: tuple[bool, ...]  # whether each of those differs among queries
    lengths: DType | None
    empty_rows: EmptyRows
    epilogue: Epilogue
    vectors: int  # of queries

    def emit(self, k: KernelCode) -> None:
        length = length_of(k, self.lengths)
        visible = visible_keys(k, length)
        stop = clamp(visible + (k.count("queries") - 1), 0, length)
        with Strip.each(k, self.vectors) as strip:
            self._begin(k, strip)
        with k.loop(stop, step=BLOCK) as first:
            k.leave_if_cancelled()
            count, prefetches = at_most(stop - first, BLOCK), Prefetches(k, first, stop, BLOCK)
            keys = _block_of(k, self.key, "key", first, count)
            values = _block_of(k, self.value, "value", first, count)
            with Strip.each(k, self.vectors) as strip:
                seen = visible + strip.first - first  # by the strip's first query
                block = _Block(first, at_most(seen + (strip.count - 1), count), keys, values)
                with k.when(block.length > 0):
                    self._add_block(k, strip, block, seen, prefetches)
        with Strip.each(k, self.vectors) as strip:
            self._write(k, strip)

    def _begin(self, k: KernelCode, strip: Strip) -> None:
        def scaled_query(i: Value) -> Reader:
            read = self.query.reader(k, queries=i)
            return lambda span: read(span) * k.scalar("scale")

        strip.transpose_in(scaled_query, strip.own("queries"), k.integer(0), k.count("depth"))
        with k.loop(k.param("result_rows")) as i:
            strip.store(strip.own("results"), i, strip.filled(0))
        strip.store(strip.own("peaks"), 0, strip.filled(LOWEST_PEAK))
        strip.store(strip.own("totals"), 0, strip.filled(0))

    def _add_block(
        self, k: KernelCode, strip: Strip, block: "_Block", seen: Value, prefetches: Prefetches
    ) -> None:
        scores, results = k.scratch + k.param("scores_at"), strip.own("results")

        def fetch_keys(top: Value, rows: int) -> None:
            with k.when(strip.first.equals(0)):
                prefetches.key_rows(self.key, top, rows)
            with k.when(strip.is_last):
                prefetches.key_rows(self.value, top, rows)

        keys, pitch = block.keys
        strides = (F32_BYTES, pitch) if self.key.along == "keys" else (pitch, F32_BYTES)
        queries, keep = strip.own("queries"), partial(strip.store, scores)
        strip.multiply(keys, strides, block.length, queries, k.count("depth"), keep, fetch_keys)
        self._modify(k, strip, scores, block)
        _hide(k, strip, scores, seen, block.length)
        prefetches.query_rows(self.query, self.epilogue.dst, strip.first, strip.count)
        shrink, has_weight = _weigh(k, strip, scores, block.length)

        def add(i: Value, sums: list[Vec]) -> None:
            terms = zip(strip.load(results, i), shrink, sums, strict=True)
            strip.store(results, i, [fma(*x) for x in terms])

        with k.when(has_weight):  # which a mask may leave to no key of the block
            values, pitch = block.values
            strip.multiply(values, (F32_BYTES, pitch), k.count("width"), scores, block.length, add)

    def _modify(self, k: KernelCode, strip: Strip, scores: Value, block: "_Block") -> None:
        if len(self.scores.terms) == 1:
            return
        names = [f"{self.scores.prefix}{i}" for i in range(len(self.by_query))]
        staged: dict[str, Value] = {}
        for name, access, is_by_query in zip(
            names, self.scores.accesses, self.by_query, strict=True
        ):
            if is_by_query:
                staged[name] = scores + strip.pitch * BLOCK * (len(staged) + 1)
                strip.transpose_in(
                    lambda i, a=access, name=name: a.row(k, name, "keys", {"queries": i}).load,  # type: ignore[misc]
                    staged[name],
                    block.first,
                    block.length,
                )
        with k.loop(block.length) as i:
            rows = [
                Row(Access(DType.f32), staged[name] + i * strip.pitch)
                if name in staged
                else Access(access.dtype, Pattern.broadcast).row(
                    k, name, "queries", {"keys": block.first + i}
                )
                for name, access in zip(names, self.scores.accesses, strict=True)
            ]
            pairs = zip(strip.spans, strip.load(scores, i), strict=True)
            strip.store(scores, i, [self.scores.evaluate(k, rows, span, x) for span, x in pairs])

    def _write(self, k: KernelCode, strip: Strip) -> None:
        """Four queries at a time, each transposed into a row of scratch."""
        lanes, pitch, results = k.isa.lanes, k.param("value_pitch"), strip.own("results")
        rows, totals = k.scratch + k.param("values_at"), strip.load(strip.own("totals"), 0)
        with k.loop(k.count("width")) as i:
            pairs = zip(strip.load(results, i), totals, strict=True)
            strip.store(results, i, [self.empty_rows.quotient(x, total) for x, total in pairs])
        with k.loop(strip.count, step=QUAD) as first:
            with k.loop(k.count("width"), step=lanes) as left:
                corner = results + left * strip.pitch + F32_BYTES * first
                quads = [(corner + j * strip.pitch).load(F32.times(QUAD)) for j in range(lanes)]
                for n, row in enumerate(transpose(quads)):
                    (rows + pitch * n + F32_BYTES * left).store(row)
            with k.loop(at_most(strip.count - first, QUAD)) as j:
                finished, query = Row(Access(DType.f32), rows + pitch * j), strip.first + first + j
                self.epilogue.write_row(k, "width", {"queries": query}, finished.load)


class _Block(NamedTuple):
    """The keys that one strip sees of a block. `keys` and `values` are a start and a pitch."""

    first: Value
    length: Value
    keys: tuple[Value, Value]
    values: tuple[Value, Value]


def _block_of(
    k: KernelCode, source: Source, name: str, first: Value, count: Value
) -> tuple[Value, Value]:
    """`count` keys or values as f32, and the pitch of their rows."""
    if source.is_plain:
        pitch = k.stride(source.operand, "keys")
        return k.pointer(source.operand) + first * pitch, pitch
    scratch, pitch = k.scratch + k.param(f"{name}s_at"), k.param(f"{name}_pitch")
    source.copy_block(k, scratch, pitch, first, count, BLOCK)
    return scratch, pitch


def _hide(k: KernelCode, strip: Strip, scores: Value, visible: Value, count: Value) -> None:
    """The first query sees `visible` keys of this block."""
    with k.loop(count, start=at_least(visible, 0)) as i:
        last_blind = at_most(i - visible, strip.pitch).to(I32)
        queries = (lane_indices(k, x.lanes) + x.start.to(I32) for x in strip.spans)
        pairs = zip(queries, strip.load(scores, i), strict=True)
        strip.store(scores, i, [where(query > last_blind, x, -math.inf) for query, x in pairs])


def _weigh(k: KernelCode, strip: Strip, scores: Value, count: Value) -> tuple[list[Vec], Value]:
    """Turns scores into weights. Gives the earlier sums' factors, and if a weight is not 0."""
    before = strip.load(strip.own("peaks"), 0)
    highest = list(map(k.variable, before))
    with k.loop(count) as i:
        for peak, x in zip(highest, strip.load(scores, i), strict=True):
            peak.value = at_least(peak.value, x)  # a NaN is met again below
    peaks, sums = [peak.value for peak in highest], strip.variables(0)
    with k.loop(count) as i:
        pairs = zip(strip.load(scores, i), peaks, strict=True)
        weights = [maths.decay(x - peak) for x, peak in pairs]
        strip.store(scores, i, weights)
        for total, weight in zip(sums, weights, strict=True):
            total.value += weight
    shrink = [maths.decay(old - peak) for old, peak in zip(before, peaks, strict=True)]
    terms = zip(strip.load(strip.own("totals"), 0), shrink, sums, strict=True)
    strip.store(strip.own("totals"), 0, [fma(old, factor, x.value) for old, factor, x in terms])
    strip.store(strip.own("peaks"), 0, peaks)
    return shrink, sum((x.value for x in sums), strip.zero).differs(0).any()
