"""Folding many values into one, along a row and across a vector's lanes."""

import math
from collections.abc import Callable, Sequence
from enum import StrEnum

from primd.engine.cpu.injectors import integers
from primd.engine.cpu.injectors.access import Span, spans
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.function import Function, Variable
from primd.engine.cpu.jit.values import F32, Type, Value, Vec, at_least, at_most, fma, where

# The mean of a 16th of the data is within 4 standard deviations of the mean of all of it, so
# moments about it lose at most 4 bits to cancellation, however large the mean is.
PIVOT_SAMPLE = 16
_UNROLL = 4
_TERMS_PER_LANE = 256  # that are added one after another; rounding grows with this


class Fold(StrEnum):
    sum = "sum"
    mul = "mul"
    max = "max"
    min = "min"
    peak = "peak"  # a faster max that may drop a NaN, for callers that read the values again
    moments = "moments"  # two sums: of the values, and of their squares
    comoments = "comoments"  # of pairs (x, y), four sums: of x, x * x, y and x * y

    @property
    def identity(self) -> float:
        return {"mul": 1.0, "max": -math.inf, "peak": -math.inf, "min": math.inf}.get(self, 0.0)

    def start(self, f: Function, type_: Type) -> Value:
        """The identity, or the nearest that an integer type has."""
        limit = math.inf if type_.is_float else 2 ** (type_.bits - 1)
        return f.constant(min(max(self.identity, -limit), limit - 1), type_)

    @property
    def accumulators(self) -> int:
        return {"moments": 2, "comoments": 4}.get(self, 1)

    def accumulate(self, terms: Sequence[Vec], totals: list[Variable]) -> None:
        x = terms[0]
        totals[0].value = self.combine(totals[0].value, x)
        if self.accumulators > 1:
            totals[1].value = fma(x, x, totals[1].value)
        if self == Fold.comoments:
            totals[2].value += terms[1]
            totals[3].value = fma(x, terms[1], totals[3].value)

    def combine(self, total: Vec, term: Vec) -> Vec:
        if total.type.is_float:
            return _COMBINE.get(self, Value.__add__)(total, term)
        if self == Fold.sum and total.type.bits < 64:  # which is chosen only if the sum fits
            return total + term
        return integers.FORMULAS["add" if self == Fold.sum else self](total, term)


_COMBINE: dict[Fold, Callable[[Vec, Vec], Vec]] = {
    Fold.mul: Value.__mul__,
    Fold.max: maths.maximum,
    Fold.min: maths.minimum,
    Fold.peak: at_least,
}


def fold_row(
    f: Function,
    fold: Fold,
    count: Value,
    lanes: int,
    load: Callable[[Span], Vec | Sequence[Vec]],
    element: Type = F32,
) -> list[Value]:
    """Folds a row into a scalar for each accumulator, in an order that only `count` decides."""
    unroll = 1 if lanes == 1 else _UNROLL // 2 if fold == Fold.comoments else _UNROLL
    chunk = _TERMS_PER_LANE * lanes * unroll

    def start(width: int) -> list[Variable]:
        return [f.variable(fold.start(f, element.times(width))) for _ in range(fold.accumulators)]

    totals = start(lanes)
    with f.loop(count, step=chunk) as first:
        by_width = {width: start(width) for width in (lanes * unroll, lanes)}
        for span in spans(f, at_most(first + chunk, count), lanes, unroll, first):
            terms = [x] if isinstance(x := load(span), Value) else x
            if span.may_overlap and fold not in (Fold.max, Fold.min, Fold.peak):
                terms = [where(span.fresh_lanes(), term, fold.identity) for term in terms]
            fold.accumulate(terms, by_width[span.lanes])
        for subtotals in by_width.values():
            for total, subtotal in zip(totals, subtotals, strict=True):
                total.value = fold.combine(total.value, folded_to(fold, subtotal.value, lanes))
    return [folded_to(fold, total.value, 1)[0] for total in totals]


def pivot_sample(count: Value, lanes: int) -> Value:
    """How many of a row's first elements its pivot is the mean of. They fill whole vectors."""
    stretch = PIVOT_SAMPLE * lanes
    return (count + (stretch - 1)) // stretch * lanes


def folded_to(fold: Fold, vector: Vec, lanes: int) -> Vec:
    """Folds the two halves of `vector` together, until it has `lanes` lanes."""
    while vector.lanes > lanes:
        half = vector.lanes // 2
        vector = fold.combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector
