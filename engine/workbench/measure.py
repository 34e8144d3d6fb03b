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
from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.ir.quantization import COMPUTED_SCALES
from primd.engine.ir.sizes import needs_sizes
from primd.engine.layout.buffers import Buffer, Constant
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.limits import Limits
from primd.engine.ops.builder import Builder
from primd.engine.primitive import Primitive
from primd.engine.reference.estimate import distance
from primd.engine.reference.layouts import logical
from primd.engine.reference.rounding import as_numbers
from primd.engine.template import Template
from primd.engine.workbench.samples import roles_of, sample_inputs
from primd.engine.workbench.step_times import step_times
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


def is_weights(role: str) -> bool:
    """Or their scales or zero points: what a service would bind."""
    return role.removeprefix("scales.").removeprefix("zero_points.").startswith("weights")


class Trial:
    """A problem with generated inputs, and its weights bound as they would be in service."""

    def __init__(
        self, engine: Engine, problem: Problem[Any], constants: Mapping[str, Constant]
    ) -> None:
        engine.check(problem)
        input_bytes(problem, engine.limits)
        self._engine, self._inputs, self._constants = (
            engine,
            sample_inputs(problem),
            dict(constants),
        )
        roles = roles_of(problem)
        for name in list(self._inputs):
            if is_weights(roles.get(name, name)):
                self._constants[name] = Constant(
                    self._inputs.pop(name), f"sample {problem.id} {name}"
                )
        keys = {name: constant.key for name, constant in self._constants.items()}
        self._problem = describe({**problem.document, "constants": keys}, {}, engine.limits)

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
            return self._engine.build(self._problem, self._constants, {"chain": _plan_steps})
        if not self._problem.spec.post_ops:
            raise InvalidArgument("there are no post-ops to compare; add some", field="post_ops")
        return self._engine.build(self._problem, self._constants, {"chain": _plan_chain})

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


def _plan_steps(build: Builder[Any]) -> None:
    Template(build, fuse=False).plan(build)


def _plan_chain(build: Builder[Any]) -> None:
    """The primitive without its post-ops, and then each as a primitive, with f32 in between."""
    problem, dst = build.problem, build["dst"]
    between = Memory.dense(
        dst.md.dims, DType.f32, dst.md.layout if isinstance(dst.md.layout, Tag) else None
    )
    dst_quantization = ("scales.dst", "zero_points.dst")
    step = {**problem.document, "post_ops": []}
    for field in ("scales", "zero_points"):
        step[field] = {name: mask for name, mask in step.get(field, {}).items() if name != "dst"}
    buffers = {
        name: tensor.buffer
        for name, tensor in build.tensors.items()
        if not name.startswith("post_op.") and name not in (ADDEND, *dst_quantization)
    }
    for index, op in enumerate(problem.document["post_ops"]):
        value = build.temporary(between)
        _nest(build, {**step, "dst": between.to_json()}, {**buffers, "dst": value.buffer})
        prefix = f"post_op.{index}."
        buffers = {
            n.removeprefix(prefix): t.buffer
            for n, t in build.tensors.items()
            if n.startswith(prefix)
        }
        step = _as_binary(build, op, buffers) if op["kind"] == "sum" else dict(op)
        source = "src0" if step["kind"] == "binary" else "src"
        step[source], buffers[source] = between.to_json(), value.buffer
    if dst.md.dtype.is_sent_as_bytes or COMPUTED_SCALES in problem.outputs:  # only a reorder can
        value = build.temporary(between)
        _nest(build, {**step, "dst": between.to_json()}, {**buffers, "dst": value.buffer})
        step, buffers = {"kind": "reorder", "src": between.to_json()}, {"src": value.buffer}
    for name in filter(build.tensors.__contains__, dst_quantization):
        field = name.removesuffix(".dst")
        step[field] = {**step.get(field, {}), "dst": problem.document[field]["dst"]}
        buffers[name] = build[name].buffer
    _nest(build, {**step, "dst": dst.md.to_json()}, {**buffers, "dst": dst.buffer})


def _nest(build: Builder[Any], spec: dict[str, Any], buffers: Mapping[str, Buffer]) -> None:
    build.nest(describe({**spec, "constants": {}}, {}, build.planner.limits), buffers)


def _as_binary(build: Builder[Any], op: dict[str, Any], buffers: dict[str, Any]) -> dict[str, Any]:
    """A sum post-op is an add whose second source is quantized."""
    step = {
        "kind": "binary",
        "alg": "add",
        "src1": build[ADDEND].read_as(op.get("dtype")).md.to_json(),
    }
    buffers["src1"] = build[ADDEND].buffer
    if build[ADDEND].md.dtype.is_sent_as_bytes:
        addend = build.temporary(Memory.dense(build[ADDEND].md.dims))
        build.reorder(build[ADDEND], addend)
        step["src1"], buffers["src1"] = addend.md.to_json(), addend.buffer
    for field, option, dtype in (
        ("scales", "scale", np.float32),
        ("zero_points", "zero_point", np.int32),
    ):
        if option in op:
            step[field] = {"src1": 0}
            buffers[f"{field}.src1"] = Constant(
                np.array([op[option]], dtype), f"{option} {op[option]}"
            )
    return step
