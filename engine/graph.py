"""The graph kind. Its plan is its nodes' plans, in order, after the passes have rewritten them."""

import math
from collections.abc import Mapping

from primd.engine import passes
from primd.engine.cancellation import checkpoint
from primd.engine.importers import spec
from primd.engine.ir.expression import load, scalar
from primd.engine.ir.graph import Graph, Node, Value
from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.ir.verbose import Summary
from primd.engine.layout.buffers import Buffer, Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.ops import STEP_KINDS
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import stepwise as reference
from primd.engine.reference.estimate import Estimate
from primd.schemas.errors import Refusal
from primd.schemas.ops.graph import GraphSpec

_SECONDS_PER_STEP = 1e-3


def plan(build: Builder[GraphSpec]) -> None:
    checkpoint(len(build.problem.steps) * _SECONDS_PER_STEP)
    graph = Graph(build.problem, {name: x.buffer for name, x in build.tensors.items()})
    try:
        passes.rewrite(graph, build, fuse=build.spec.fuse)
        for node in graph.nodes():
            _nest(build, node)
    finally:
        graph.clear()
    build.notes += graph.notes


def _nest(build: Builder[GraphSpec], node: Node) -> None:
    """Values are scratch, which linking reuses by liveness."""
    try:
        for value, md, _ in node.writes.values():
            value.buffer = value.buffer or build.temporary(md).buffer
    except Refusal as refusal:
        raise node.blame(refusal) from None
    _fill_gaps(build, node)
    problem, values = node.as_primitive()
    build.nest(problem, {name: _buffer(x) for name, x in values.items()}, node.blame)


def _buffer(value: Value) -> Buffer:
    assert value.buffer is not None, "a value is read before it is written"
    return value.buffer


def _fill_gaps(build: Builder[GraphSpec], node: Node) -> None:
    """With zeros, or `dst.in`'s elements. An output of the graph comes with its gaps filled."""
    for argument, (value, md, is_piece) in node.writes.items():
        around = node.reads.get(ADDEND) if argument == "dst" else None
        if md.has_gaps and not is_piece and (around or not value.is_output):
            flat = Memory.dense((math.prod(md.shape),), md.dtype)
            filling = load(Tensor(_buffer(around.value), flat)) if around else scalar(0)
            build.stream(Tensor(_buffer(value), flat), filling)


class _Graph(Kind[GraphSpec]):
    def expected(
        self, problem: Problem[GraphSpec], payloads: Mapping[str, Array]
    ) -> dict[str, Estimate]:
        return reference.expected(
            problem, payloads, lambda step, x: STEP_KINDS[step.spec.kind].expected(step, x)
        )

    def operations(self, problem: Problem[GraphSpec]) -> int:
        return sum(STEP_KINDS[step.spec.kind].operations(step) for step, _ in problem.steps)


def _summarize(problem: Problem[GraphSpec]) -> Summary:
    return Summary(f"{len(problem.steps)}steps", {}, propagation="undef", has_line=False)


KIND = _Graph(spec.infer, {"jit": plan}, lambda *_: {}, _summarize)
