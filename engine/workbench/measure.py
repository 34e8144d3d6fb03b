"""Timing on generated data: one primitive, or its fused form against the chain that it replaces."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from primd.engine.catalog import describe
from primd.engine.engine import Engine
from primd.engine.ir.problem import Problem
from primd.engine.ir.sizes import needs_sizes
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.engine.primitive import Primitive
from primd.engine.reference.estimate import distance
from primd.engine.reference.layouts import logical
from primd.engine.reference.rounding import as_numbers
from primd.engine.workbench.samples import sample_inputs, split_weights
from primd.engine.workbench.step_times import step_times
from primd.engine.workbench.unfused import plan_chain, plan_steps
from primd.schemas.errors import InvalidArgument

_MAX_RUNS = 100_000
_TURN_SECONDS = 0.005
_SPREAD = (10, 90)  # percentiles
_LEAST_ROUNDS = 4  # with fewer, the spread itself is not known
Rounds = list[list[float]]  # the milliseconds of each run, for each of a primitive's turns


@dataclass(frozen=True)
class Timing:
    min_ms: float
    median_ms: float
    runs: int
    impl: str
    low_ms: float
    high_ms: float


@dataclass(frozen=True)
class Comparison:
    fused: Timing
    chained: Timing
    speedup: float
    max_abs_diff: float
    speedup_low: float
    speedup_high: float
    within_spread: bool


def input_bytes(problem: Problem[Any], limits: Limits) -> int:
    """Refuses a problem whose inputs are too large to generate."""
    if problem.dim_names:
        raise needs_sizes(problem)
    size = sum(md.nbytes for md in problem.free_inputs.values())
    limits.check("max_output_bytes", size, "bytes of input to generate")
    return size + sum(md.nbytes for md in problem.state.values())


def with_constants(
    problem: Problem[Any], constants: Mapping[str, Constant], limits: Limits
) -> Problem[Any]:
    keys = {name: constant.key for name, constant in constants.items()}
    return describe({**problem.document, "constants": keys}, {}, limits)


class Trial:
    """A problem with generated inputs, and its weights bound as they would be in service."""

    def __init__(
        self, engine: Engine, problem: Problem[Any], constants: Mapping[str, Constant]
    ) -> None:
        engine.check(problem)
        input_bytes(problem, engine.limits)
        self._inputs, weights = split_weights(problem, sample_inputs(problem))
        self._engine, self._constants = engine, {**constants, **weights}
        self._problem = with_constants(problem, self._constants, engine.limits)

    def as_given(self) -> Primitive:
        return self._engine.build(self._problem, self._constants)

    def fused(self) -> Primitive:
        return self._graph(fuse=True) if self._problem.spec.kind == "graph" else self.as_given()

    def _graph(self, *, fuse: bool) -> Primitive:
        problem = describe({**self._problem.document, "fuse": fuse}, {}, self._engine.limits)
        return self._engine.build(problem, self._constants)

    def chained(self) -> Primitive:
        if self._problem.spec.kind == "graph":
            return self._graph(fuse=False)
        if self._problem.forward:
            return self._engine.build(self._problem, self._constants, {"chain": plan_steps})
        if not self._problem.spec.post_ops:
            raise InvalidArgument("there are no post-ops to compare; add some", field="post_ops")
        return self._engine.build(self._problem, self._constants, {"chain": plan_chain})

    def benchmark(self, primitive: Primitive, max_ms: float) -> Timing:
        return _timing(primitive, self.times(primitive, max_ms))

    def times(self, primitive: Primitive, max_ms: float) -> list[float]:
        (rounds,) = _timed([primitive], [primitive.arguments(self._inputs)], max_ms)
        return list(chain(*rounds))

    def by_step(self, primitive: Primitive, max_ms: float) -> dict[str, Any]:
        return step_times(self._engine, primitive, self._inputs, max_ms)

    def lines(self, primitive: Primitive) -> list[str]:
        return primitive.execute(self._inputs, lines=True).lines

    def compare(self, fused: Primitive, chained: Primitive, max_ms: float) -> Comparison:
        arguments = [primitive.arguments(self._inputs) for primitive in (fused, chained)]
        own, other = _timed([fused, chained], arguments, max_ms)
        first, second = _timing(fused, list(chain(*own))), _timing(chained, list(chain(*other)))
        outputs, other_outputs = (x.execute(self._inputs).outputs for x in (fused, chained))
        difference = max(
            largest_difference(fused.problem[name], output, other_outputs[name])
            for name, output in outputs.items()
        )
        speedup = second.median_ms / first.median_ms
        ratios = [
            statistics.median(b) / statistics.median(a) for a, b in zip(own, other, strict=True)
        ]
        low, *_, high = sorted([speedup, *np.percentile(ratios, _SPREAD).tolist()])
        is_noise = low <= 1 <= high or len(ratios) < _LEAST_ROUNDS
        return Comparison(first, second, speedup, difference, low, high, is_noise)


def _timed(
    primitives: Sequence[Primitive], arguments: Sequence[list[Array]], max_ms: float
) -> list[Rounds]:
    """The primitives take turns, to meet the same noise. The cold first round is dropped."""
    times: list[Rounds] = [[] for _ in primitives]
    deadline, runs = time.perf_counter() + max_ms / 1e3, 0
    turn = min(_TURN_SECONDS, max_ms / 2e4)
    while not runs or (time.perf_counter() < deadline and runs < _MAX_RUNS):
        for primitive, arrays, rounds in zip(primitives, arguments, times, strict=True):
            rounds.append(taken := [])
            now = begun = time.perf_counter()
            while now - begun < turn or now == begun:
                start = now
                if primitive.writes_in_place:
                    primitive.restart(arrays)
                    start = time.perf_counter()
                primitive.program.run(arrays)
                now = time.perf_counter()
                taken.append(1e3 * (now - start))
        runs += len(times[0][-1])
    return [rounds[1:] or rounds for rounds in times]


def _timing(primitive: Primitive, times: list[float]) -> Timing:
    low, high = np.percentile(times, _SPREAD).tolist()
    return Timing(min(times), statistics.median(times), len(times), primitive.impl, low, high)


def largest_difference(md: Memory, first: Array, second: Array) -> float:
    """Between the elements of two buffers that `md` describes."""
    a, b = (np.atleast_1d(logical(md, payload)) for payload in (first, second))
    with np.errstate(all="ignore"):
        differ = a != b
        return float(distance(as_numbers(a[differ]), as_numbers(b[differ])).max(initial=0))
