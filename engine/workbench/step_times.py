"""Where a graph's time goes, and how near each step comes to what the machine can do."""

import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from primd.engine.catalog import kind_of
from primd.engine.engine import Engine
from primd.engine.ir.plan_lines import Choice
from primd.engine.layout.dtypes import Array
from primd.engine.ops import kind_of_step
from primd.engine.primitive import Primitive
from primd.engine.workbench.ceilings import fma_loop, plain_copy
from primd.engine.workbench.explain import bytes_touched

_PEAK_OPERATIONS = 10**8
_LEAST_COPY, _MOST_COPY = 1 << 16, 1 << 26  # bytes read and written
_LEAST_RUNS = 3
_MOST_CLOCKS = 1 << 22  # readings, over all the runs


def step_times(
    engine: Engine, primitive: Primitive, inputs: Mapping[str, Array], max_ms: float
) -> dict[str, Any]:
    """A step's peak is FMAs alone, or a copy of as many bytes: whichever would take longer."""
    count, is_graph = len(primitive.program.kernels), primitive.problem.spec.kind == "graph"
    steps = primitive.lines.steps if is_graph else [(primitive.lines.choice, 0, count)]
    clocks = _clocks(primitive, inputs, max_ms)
    milliseconds = [float(np.median(clocks[:, b] - clocks[:, a])) / 1e6 for _, a, b in steps]
    flops_per_ms = _PEAK_OPERATIONS / _best_ms(fma_loop(engine, _PEAK_OPERATIONS))
    copy_rate = cache(lambda size: size / _best_ms(plain_copy(engine, size // 2)))
    total = sum(milliseconds) or 1

    def row(choice: Choice, taken: float) -> dict[str, Any]:
        problem = choice.problem
        kind = kind_of_step(problem.spec) if is_graph else kind_of(problem)
        flops, size = kind.operations(problem), bytes_touched(problem)
        # A copy of about as many bytes runs in the same level of cache.
        copied = min(max(1 << size.bit_length(), _LEAST_COPY), _MOST_COPY)
        least = {"compute": flops / flops_per_ms, "memory": size / copy_rate(copied)}
        bound = max(least, key=least.__getitem__)
        return {
            "kind": problem.spec.kind + " gradient" * bool(problem.spec.gradients),
            "impl": choice.impl,
            "shape": choice.summarize(problem).shape,
            "fused": "+".join(getattr(op, "alg", op.kind) for op in problem.spec.post_ops),
            "median_ms": taken,
            "share": taken / total,
            "flops": flops,
            "bytes": size,
            "peak_share": least[bound] / taken if taken else 0.0,
            "bound": bound,
        }

    return {
        "steps": [row(step[0], taken) for step, taken in zip(steps, milliseconds, strict=True)],
        "peak": {"gflops": flops_per_ms / 1e6, "gb_per_second": copy_rate(_MOST_COPY) / 1e6},
    }


def _clocks(primitive: Primitive, inputs: Mapping[str, Array], max_ms: float) -> Array:
    """For each run, the nanoseconds before each launch and after the last."""
    arrays, width = primitive.arguments(inputs), len(primitive.program.kernels) + 1
    runs: list[Array] = []
    deadline = time.perf_counter() + max_ms / 1e3
    while len(runs) < 2 or (time.perf_counter() < deadline and len(runs) * width < _MOST_CLOCKS):
        primitive.restart(arrays)
        runs.append(np.zeros(width, np.int64))
        primitive.program.run(arrays, runs[-1])
    return np.array(runs[1:])


def _best_ms(run: Callable[[], None]) -> float:
    times, deadline = list[float](), time.perf_counter() + 0.005
    while len(times) < _LEAST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return min(times)
