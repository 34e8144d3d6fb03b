"""Attention with a query in each lane, so that the softmax never goes across a vector.

In scratch the queries, the scores and the results are transposed: a row has one element of every
query of the tile. Both products then broadcast single elements of the keys and the values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from primd.engine.cpu.injectors.access import Access, Pattern, Reader, Row, Span
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.function import Variable
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import (
    F32,
    I32,
    Number,
    Value,
    Vec,
    at_least,
    at_most,
    clamp,
    fma,
    lane_indices,
    pack,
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
from primd.engine.cpu.kernels.transpose import QUAD, transpose
from primd.engine.layout.dtypes import F32_BYTES, DType

BLOCK = 48  # keys
ROWS, LAST_ROWS = 6, 2  # of a product's tile; scratch has room for a multiple of the second
_UNROLL = 4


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
        tile, length = _Tile(k, self.vectors), length_of(k, self.lengths)
        visible = visible_keys(k, length)
        stop = clamp(visible + (k.count("queries") - 1), 0, length)
        queries, scores, results, keys, values = (
            k.scratch + k.param(f"{name}_at")
            for name in ("queries", "scores", "results", "keys", "values")
        )

        def scaled_query(i: Value) -> Reader:
            read = self.query.reader(k, queries=i)
            return lambda span: read(span) * k.scalar("scale")

        tile.transpose_in(scaled_query, queries, k.integer(0), k.count("depth"))
        with k.loop(k.param("result_rows")) as i:
            tile.store(results, i, [tile.zero] * self.vectors)
        peaks, totals = tile.variables(LOWEST_PEAK), tile.variables(0)
        with k.loop(stop, step=BLOCK) as first:
            k.leave_if_cancelled()
            count, prefetches = at_most(stop - first, BLOCK), Prefetches(k, first, stop, BLOCK)

            def keep(i: Value, sums: list[Vec]) -> None:
                tile.store(scores, i, sums)
                prefetches.key_row(self.key, i)
                prefetches.key_row(self.value, i)

            block, pitch = _block_of(k, self.key, keys, k.param("key_pitch"), first, count)
            strides = (F32_BYTES, pitch) if self.key.along == "keys" else (pitch, F32_BYTES)
            tile.multiply(block, strides, count, queries, k.count("depth"), keep)
            self._modify(k, tile, scores, first, count)
            _hide(k, tile, scores, visible - first, count)
            fetch_rows = partial(prefetches.query_rows, self.query, self.epilogue.dst)
            shrink, has_weight = _weigh(k, tile, scores, count, peaks, totals, fetch_rows)

            def add(i: Value, sums: list[Vec]) -> None:
                terms = zip(tile.load(results, i), shrink, sums, strict=True)
                tile.store(results, i, [fma(*x) for x in terms])

            with k.when(has_weight):  # which a mask may leave to no key of the block
                block, pitch = _block_of(
                    k, self.value, values, k.param("value_pitch"), first, count
                )
                tile.multiply(block, (F32_BYTES, pitch), k.count("width"), scores, count, add)
        with k.loop(k.count("width")) as i:
            pairs = zip(tile.load(results, i), totals, strict=True)
            tile.store(results, i, [self.empty_rows.quotient(x, total.value) for x, total in pairs])
        self._write(k, tile, results, values)

    def _modify(
        self, k: KernelCode, tile: "_Tile", scores: Value, first: Value, count: Value
    ) -> None:
        if len(self.scores.terms) == 1:
            return
        names = [f"{self.scores.prefix}{i}" for i in range(len(self.by_query))]
        staged: dict[str, Value] = {}
        for name, access, is_by_query in zip(
            names, self.scores.accesses, self.by_query, strict=True
        ):
            if is_by_query:
                staged[name] = scores + tile.pitch * BLOCK * (len(staged) + 1)
                tile.transpose_in(
                    lambda i, a=access, name=name: a.row(k, name, "keys", {"queries": i}).load,  # type: ignore[misc]
                    staged[name],
                    first,
                    count,
                )
        with k.loop(count) as i:
            rows = [
                Row(Access(DType.f32), staged[name] + i * tile.pitch)
                if name in staged
                else Access(access.dtype, Pattern.broadcast).row(
                    k, name, "queries", {"keys": first + i}
                )
                for name, access in zip(names, self.scores.accesses, strict=True)
            ]
            pairs = zip(tile.spans, tile.load(scores, i), strict=True)
            tile.store(scores, i, [self.scores.evaluate(k, rows, span, x) for span, x in pairs])

    def _write(self, k: KernelCode, tile: "_Tile", results: Value, rows: Value) -> None:
        """Four queries at a time, each transposed into a row of scratch."""
        lanes, pitch = k.isa.lanes, k.param("value_pitch")
        with k.loop(k.count("queries"), step=QUAD) as first:
            with k.loop(k.count("width"), step=lanes) as left:
                corner = results + left * tile.pitch + F32_BYTES * first
                quads = [(corner + j * tile.pitch).load(F32.times(QUAD)) for j in range(lanes)]
                for i, row in enumerate(transpose(quads)):
                    (rows + pitch * i + F32_BYTES * left).store(row)
            with k.loop(at_most(k.count("queries") - first, QUAD)) as j:
                finished = Row(Access(DType.f32), rows + pitch * j)
                self.epilogue.write_row(k, "width", {"queries": first + j}, finished.load)


def _block_of(
    k: KernelCode, source: Source, scratch: Value, pitch: Value, first: Value, count: Value
) -> tuple[Value, Value]:
    """`count` keys or values as f32, and the pitch of their rows."""
    if source.is_plain:
        pitch = k.stride(source.operand, "keys")
        return k.pointer(source.operand) + first * pitch, pitch
    source.copy_block(k, scratch, pitch, first, count, BLOCK)
    return scratch, pitch


def _hide(k: KernelCode, tile: "_Tile", scores: Value, visible: Value, count: Value) -> None:
    """The first query sees `visible` keys of this block."""
    with k.loop(count, start=at_least(visible, 0)) as i:
        last_blind = at_most(i - visible, tile.pitch).to(I32)
        queries = (lane_indices(k, x.lanes) + x.start.to(I32) for x in tile.spans)
        pairs = zip(queries, tile.load(scores, i), strict=True)
        tile.store(scores, i, [where(query > last_blind, x, -math.inf) for query, x in pairs])


def _weigh(
    k: KernelCode,
    tile: "_Tile",
    scores: Value,
    count: Value,
    peaks: list[Variable],
    totals: list[Variable],
    meanwhile: Callable[[Value], None],
) -> tuple[list[Vec], Value]:
    """Turns scores into weights. Gives the earlier sums' factors, and if a weight is not 0."""
    before = [peak.value for peak in peaks]
    with k.loop(count) as i:
        for peak, x in zip(peaks, tile.load(scores, i), strict=True):
            peak.value = at_least(peak.value, x)  # a NaN is met again below
    sums = tile.variables(0)
    with k.loop(count) as i:
        weights = [
            maths.decay(x - peak.value) for x, peak in zip(tile.load(scores, i), peaks, strict=True)
        ]
        tile.store(scores, i, weights)
        meanwhile(i)
        for total, weight in zip(sums, weights, strict=True):
            total.value += weight
    shrink = [maths.decay(old - peak.value) for old, peak in zip(before, peaks, strict=True)]
    for total, factor, added in zip(totals, shrink, sums, strict=True):
        total.value = fma(total.value, factor, added.value)
    return shrink, sum((x.value for x in sums), tile.zero).differs(0).any()


class _Tile:
    """Matrices in scratch whose rows have an element for each query."""

    def __init__(self, k: KernelCode, vectors: int) -> None:
        self._k, lanes = k, k.isa.lanes
        self.pitch, self.zero = F32_BYTES * lanes * vectors, k.constant(0, F32.times(lanes))
        starts = (k.integer(lanes * j) for j in range(vectors))
        self.spans = [Span(start, lanes, start) for start in starts]

    def variables(self, initial: float) -> list[Variable]:
        return [self._k.variable(self.zero.like(initial)) for _ in self.spans]

    def load(self, matrix: Value, row: Number) -> list[Vec]:
        return [x.load(self.zero.type) for x in self._addresses(matrix, row)]

    def store(self, matrix: Value, row: Number, vectors: list[Vec]) -> None:
        for address, vector in zip(self._addresses(matrix, row), vectors, strict=True):
            address.store(vector)

    def _addresses(self, matrix: Value, row: Number) -> list[Value]:
        start = matrix + row * self.pitch
        return [start + F32_BYTES * self.zero.lanes * j for j in range(len(self.spans))]

    def transpose_in(
        self, reader: Callable[[Value], Reader], matrix: Value, first: Value, count: Value
    ) -> None:
        """`count` elements of each query's row. Lanes past the last query repeat that one."""
        k, lanes = self._k, self.zero.lanes
        with k.loop(lanes * len(self.spans), step=lanes) as left:
            rows = [reader(at_most(left + j, k.count("queries") - 1)) for j in range(lanes)]
            column, in_quads = matrix + F32_BYTES * left, count & -QUAD
            with k.loop(in_quads, step=QUAD) as i:
                at = first + i
                for j, vector in enumerate(transpose([x(Span(at, QUAD, at)) for x in rows])):
                    (column + (i + j) * self.pitch).store(vector)
            with k.loop(count, start=in_quads) as i:
                at = first + i
                (column + i * self.pitch).store(pack([x(Span(at, 1, at))[0] for x in rows]))

    def multiply(
        self,
        a: Value,
        strides: tuple[Number, Number],
        height: Value,
        b: Value,
        depth: Value,
        finish: Callable[[Value, list[Vec]], None],
    ) -> None:
        """Gives `finish` each row of A @ B. `strides` are A's, between rows and along a row."""
        k, (between, along) = self._k, strides
        in_tiles, unrolled = height - height % ROWS, depth & -_UNROLL
        for start, stop, rows in ((k.integer(0), in_tiles, ROWS), (in_tiles, height, LAST_ROWS)):
            with k.loop(stop, start=start, step=rows) as top:
                sums = [self.variables(0) for _ in range(rows)]
                corner = a + top * between
                # An odd last row stands in for the one below it too, which may not exist.
                below = [i if rows == ROWS else at_most(height - top - 1, i) for i in range(rows)]
                for begin, end, steps in ((k.integer(0), unrolled, _UNROLL), (unrolled, depth, 1)):
                    with k.loop(end, start=begin, step=steps) as step:
                        a_at, b_at = corner + step * along, b + step * self.pitch
                        for j in range(steps):
                            b_row = self.load(b_at, j)
                            for i, row in enumerate(sums):
                                element = a_at + below[i] * between + j * along
                                x = element.load(F32).splat(self.zero.lanes)
                                for total, y in zip(row, b_row, strict=True):
                                    total.value = fma(x, y, total.value)
                for i, row in enumerate(sums):
                    finish(top + i, [total.value for total in row])
