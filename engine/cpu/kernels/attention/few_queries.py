"""Attention for a few queries, such as the one of a decoding step. Vectors run along a head.

The keys that exist are cut into parts, so that threads can share even one head. `FewQueries` leaves
a record in the operand "partial" for each query and part, and `MergeParts` combines those. A record
is the weighted sum of the values, padded to whole vectors, and then the peak and the total.
"""

import math
from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, Row, Span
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
    fma,
    lane_indices,
    pack,
    where,
)
from primd.engine.cpu.kernels.attention.blocks import (
    LOWEST_PEAK,
    EmptyRows,
    Source,
    copy_run,
    length_of,
    visible_keys,
)
from primd.engine.cpu.kernels.folds import Fold, folded_to
from primd.engine.cpu.microkernels.lane_sums import sum_lanes
from primd.engine.layout.dtypes import F32_BYTES, DType

BLOCK = 64  # keys
_PREFETCHED = 16  # keys ahead
MAX_PARTS, LEAST_PART = 16, 2 * BLOCK


def _part_length(length: Value) -> Value:
    """It follows from the length alone, so room for more keys changes no bit."""
    return at_least((length + (MAX_PARTS * BLOCK - 1)) // (MAX_PARTS * BLOCK) * BLOCK, LEAST_PART)


def _peak_and_total(k: KernelCode, record: Value) -> tuple[Value, Value]:
    """Their addresses."""
    peak = record + k.param("value_pitch")
    return peak, peak + F32_BYTES


@dataclass(frozen=True)
class FewQueries:
    query: Source
    key: Source
    value: Source
    scores: Injector  # what is done to each score
    lengths: DType | None
    vectors: int  # of a value that are summed at once

    def emit(self, k: KernelCode) -> None:
        length = length_of(k, self.lengths)
        begin = k.start("parts") * _part_length(length)
        stop, visible = at_most(begin + _part_length(length), length), visible_keys(k, length)
        k.leave_when(begin >= stop)
        keys, values = (k.scratch + k.param(f"{name}_at") for name in ("keys", "values"))
        zero = k.constant(0, F32.times(k.isa.lanes))
        with k.loop(k.count("heads")) as head, k.loop(k.count("queries")) as i:
            query, record = _places(k, head, i)
            self.query.copy_row(k, query, heads=head, queries=i)
            with k.loop(k.param("value_pitch"), step=F32_BYTES * zero.lanes) as at:
                (record + at).store(zero)
            for address, initial in zip(_peak_and_total(k, record), (LOWEST_PEAK, 0), strict=True):
                address.store(k.constant(initial, F32))
        with k.loop(stop, start=begin, step=BLOCK) as first:
            k.leave_if_cancelled()
            count = at_most(stop - first, BLOCK)
            if self.key.along == "keys":
                self.key.copy_block(k, keys, k.param("key_pitch"), first, count, BLOCK)
            with k.loop(count) as i:  # side by side, as memory gives more to two streams
                for source, to, pitch in (
                    (self.key, keys, "key_pitch"),
                    (self.value, values, "value_pitch"),
                ):
                    if source.along != "keys":
                        source.copy_row(
                            k, to + i * k.param(pitch), prefetched=_PREFETCHED, keys=first + i
                        )
            with k.loop(k.count("heads")) as head, k.loop(k.count("queries")) as i:
                seen = at_most(visible + i - first, count)
                with k.when(seen > 0):
                    query, record = _places(k, head, i)
                    rows = self._score_operands(k, {"heads": head, "queries": i}, first, seen)
                    shrink = _weigh(k, record, self._score(k, query, keys, rows, seen), seen)
                    self._add_values(k, record, shrink, values, seen)

    def _score_operands(
        self, k: KernelCode, at: dict[str, Value], first: Value, count: Value
    ) -> list[Row]:
        """Copies, so that a last vector reads nothing past the tensor's end."""
        copies = []
        for index, row in enumerate(self.scores.rows(k, "keys", at), 1):
            copy = k.scratch + k.param("scores_at") + F32_BYTES * BLOCK * index
            copy_run(k, row.load, copy, first, count)
            copies.append(Row(Access(DType.f32), copy))
        return copies

    def _score(
        self, k: KernelCode, query: Value, keys: Value, rows: list[Row], count: Value
    ) -> Value:
        """Leaves the scores in scratch, and returns the largest."""
        lanes = k.isa.lanes
        peak = k.variable(k.constant(LOWEST_PEAK, F32.times(lanes)))
        with k.loop(count, step=lanes) as j:
            x = self._products(k, query, keys, j) * k.scalar("scale")
            x = self.scores.evaluate(k, rows, Span(j, lanes, j), x)
            x = where(lane_indices(k, lanes) < (count - j).to(I32), x, -math.inf)
            _score_at(k, j).store(x)
            peak.value = at_least(peak.value, x)  # a NaN is met again in the weights
        return folded_to(Fold.peak, peak.value, 1)

    def _products(self, k: KernelCode, query: Value, keys: Value, first: Value) -> Vec:
        """Of the query with a vector's worth of keys."""
        lanes, pitch = k.isa.lanes, k.param("key_pitch")
        zero = k.constant(0, F32.times(lanes))
        if self.key.along == "keys":
            total = k.variable(zero)
            with k.loop(k.count("depth")) as d:
                row = (keys + d * pitch + F32_BYTES * first).load(zero.type)
                total.value = fma((query + F32_BYTES * d).load(F32), row, total.value)
            return total.value
        sums = [k.variable(zero) for _ in range(lanes)]
        with k.loop(F32_BYTES * k.count("depth"), step=F32_BYTES * lanes) as at:
            x, row = (query + at).load(zero.type), keys + first * pitch + at
            for total in sums:
                total.value, row = fma(x, row.load(zero.type), total.value), row + pitch
        return sum_lanes([x.value for x in sums], 1).gather([(i, 0) for i in range(lanes)])

    def _add_values(
        self, k: KernelCode, record: Value, shrink: Value, values: Value, count: Value
    ) -> None:
        vector = F32.times(k.isa.lanes)
        offsets = [F32_BYTES * vector.lanes * j for j in range(self.vectors + 1)]
        with k.loop(k.param("value_pitch"), step=offsets.pop()) as left:
            sums = [k.variable(k.constant(0, vector)) for _ in offsets]
            with k.loop(count) as j:
                weight, row = _score_at(k, j).load(F32), values + j * k.param("value_pitch") + left
                for total, at in zip(sums, offsets, strict=True):
                    total.value = fma(weight, (row + at).load(vector), total.value)
            for total, at in zip(sums, offsets, strict=True):
                place = record + left + at
                place.store(fma(place.load(vector), shrink, total.value))


def _places(k: KernelCode, head: Value, query: Value) -> tuple[Value, Value]:
    """Of a query's copy, and of its record."""
    index = head * k.count("queries") + query
    copy = k.scratch + k.param("queries_at") + index * k.param("query_pitch")
    return copy, _record(k, head, query)


def _record(k: KernelCode, head: Value, query: Value) -> Value:
    return (
        k.pointer("partial")
        + head * k.stride("partial", "heads")
        + query * k.stride("partial", "queries")
    )


def _score_at(k: KernelCode, key: Value) -> Value:
    return k.scratch + k.param("scores_at") + F32_BYTES * key


def _weigh(k: KernelCode, record: Value, block_peak: Vec, count: Value) -> Value:
    """Turns the scores into weights, and returns the factor of the earlier sums."""
    vector, (peak_at, total_at) = F32.times(k.isa.lanes), _peak_and_total(k, record)
    before = peak_at.load(block_peak.type)
    peak, added = at_least(before, block_peak), k.variable(k.constant(0, vector))
    with k.loop(count, step=vector.lanes) as j:
        weights = maths.decay(_score_at(k, j).load(vector) - peak[0])
        _score_at(k, j).store(weights)
        added.value += weights
    shrink = maths.decay(before - peak)
    peak_at.store(peak)
    total_at.store(fma(total_at.load(peak.type), shrink, folded_to(Fold.sum, added.value, 1)))
    return shrink[0]


@dataclass(frozen=True)
class MergeParts:
    lengths: DType | None
    empty_rows: EmptyRows
    epilogue: Epilogue

    def emit(self, k: KernelCode) -> None:
        length = length_of(k, self.lengths)
        parts = (length + _part_length(length) - 1) // _part_length(length)
        with k.loop(k.count("heads")) as head, k.loop(k.count("queries")) as i:
            first, pitch = _record(k, head, i), k.stride("partial", "parts")
            peak, total = k.variable(k.constant(LOWEST_PEAK, F32)), k.variable(k.constant(0, F32))
            with k.loop(parts) as part:
                peak.value = at_least(
                    peak.value, _peak_and_total(k, first + part * pitch)[0].load(F32)
                )
            with k.loop(parts) as part:
                its_peak, its_total = (
                    x.load(F32) for x in _peak_and_total(k, first + part * pitch)
                )
                factor = maths.decay(pack([its_peak - peak.value]))[0]
                (k.scratch + F32_BYTES * part).store(factor)
                total.value = fma(its_total, factor, total.value)

            def result(span: Span) -> Vec:
                weighted = k.variable(k.constant(0, F32.times(span.lanes)))
                with k.loop(parts) as part:
                    x = Row(Access(DType.f32), first + part * pitch).load(span)
                    weighted.value = fma(
                        x, (k.scratch + F32_BYTES * part).load(F32), weighted.value
                    )
                return self.empty_rows.quotient(weighted.value, total.value)

            self.epilogue.write_row(k, "width", {"heads": head, "queries": i}, result)
