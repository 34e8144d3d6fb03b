"""A graph after the passes: the primitives that remain, in order, and the buffers between them.

One that was made at traced sizes can be planned at any sizes at which the trace holds.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from primd.engine import passes
from primd.engine.cancellation import checkpoint
from primd.engine.cpu.runtime.nesting import Blame
from primd.engine.ir.expression import load, scalar
from primd.engine.ir.graph import Graph, Node, Value
from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.ir.substitution import Substitution, is_traced
from primd.engine.layout.buffers import Buffer, Scratch, Sizes, Tensor
from primd.engine.layout.memory import Memory
from primd.engine.ops import kind_of_step
from primd.engine.ops.builder import Builder, table
from primd.schemas.errors import Refusal

_SECONDS_PER_STEP = 1e-3


class _Gaps(NamedTuple):
    """A buffer to fill before a node writes a part of it: from another, or else with zeros."""

    flat: Memory
    buffer: Buffer
    filling: Buffer | None


class _Call(NamedTuple):
    problem: int  # an index into the template's distinct problems
    buffers: dict[str, Buffer]
    gaps: list[_Gaps]
    blame: Blame


class Template:
    def __init__(self, build: Builder[Any], *, fuse: bool = True) -> None:
        checkpoint(len(build.problem.steps) * _SECONDS_PER_STEP)
        self._problems: list[Problem[Any]] = []
        self._calls: list[_Call] = []
        places: dict[Hashable, int] = {}
        graph = Graph(build.problem, {name: x.buffer for name, x in build.tensors.items()})
        try:
            passes.rewrite(graph, build, fuse=fuse and getattr(build.spec, "fuse", True))
            for node in graph.nodes():
                self._add(node, places)
        finally:
            graph.clear()
        self._notes = list(dict.fromkeys(graph.notes))
        self._counts = Counter(call.problem for call in self._calls)
        self._has_traced_options = [is_traced(problem.spec) for problem in self._problems]

    def _add(self, node: Node, places: dict[Hashable, int]) -> None:
        """Values are scratch, which linking reuses by liveness."""
        for value, md, _ in node.writes.values():
            value.buffer = value.buffer or Scratch(md.nbytes)
        problem, values = node.as_primitive()
        place = places.setdefault(problem.structure, len(places))
        if place == len(self._problems):
            self._problems.append(problem)
        buffers = {name: _buffer(value) for name, value in values.items()}
        self._calls.append(_Call(place, buffers, _gaps(node), node.blame))

    def problems(self, substitution: Substitution) -> list[Problem[Any]]:
        """The distinct problems at these sizes, for `operations` and `plan`."""
        pairs = zip(self._problems, self._has_traced_options, strict=True)
        return [substitution.problem(problem, options_too=traced) for problem, traced in pairs]

    def operations(self, problems: list[Problem[Any]]) -> int:
        each = [kind_of_step(problem.spec).operations(problem) for problem in problems]
        return sum(each[place] * count for place, count in self._counts.items())

    def plan(
        self,
        build: Builder[Any],
        substitution: Substitution | None = None,
        problems: list[Problem[Any]] | None = None,
    ) -> None:
        """`substitution` and `problems` are for a template with traced sizes."""
        sized = _SizedBuffers(build, substitution)
        for place, buffers, gaps, blame in self._calls:
            try:
                buffers = {name: sized[buffer] for name, buffer in buffers.items()}
            except Refusal as refusal:
                raise blame(refusal) from None
            for flat, buffer, filling in gaps:
                md = substitution.memory(flat) if substitution else flat
                value = load(Tensor(sized[filling], md)) if filling else scalar(0)
                build.stream(Tensor(sized[buffer], md), value)
            build.nest((problems or self._problems)[place], buffers, blame)
        build.notes += self._notes


class _SizedBuffers(dict[Buffer, Buffer]):
    def __init__(self, build: Builder[Any], substitution: Substitution | None) -> None:
        self._limits, self._size = build.planner.limits, substitution.size if substitution else int

    def __missing__(self, buffer: Buffer) -> Buffer:
        sized = buffer
        if isinstance(buffer, Scratch):
            sized = Scratch(self._size(buffer.nbytes))
            self._limits.check("max_scratch_bytes", sized.nbytes, "bytes of scratch")
        elif isinstance(buffer, Sizes):
            values = np.array(list(map(self._size, buffer.values)), np.int64)
            sized = table(values.astype(buffer.dtype.numpy)).buffer
        self[buffer] = sized
        return sized


def _buffer(value: Value) -> Buffer:
    assert value.buffer is not None, "a value is read before it is written"
    return value.buffer


def _gaps(node: Node) -> list[_Gaps]:
    """The buffers to fill first. A graph's output is zeroed already, so needs only a `dst.in`."""
    gaps = []
    for argument, (value, md, is_piece) in node.writes.items():
        around = node.reads.get(ADDEND) if argument == "dst" else None
        is_zeroed = value.is_output and not value.is_state
        if md.has_gaps and not is_piece and (around or not is_zeroed):
            filling = _buffer(around.value) if around else None
            gaps.append(_Gaps(md.flat_payload, _buffer(value), filling))
    return gaps
