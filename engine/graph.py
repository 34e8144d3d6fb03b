"""The kinds that are made of steps: a graph, and a primitive's backward pass.

Their plan is their nodes' plans, in order, after the passes have rewritten them.
"""

from collections.abc import Mapping
from typing import Any

from primd.engine.importers import spec
from primd.engine.ir import backward
from primd.engine.ir.plan_lines import Nested
from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary
from primd.engine.layout.dtypes import Array
from primd.engine.ops import KINDS, kind_of_step
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import stepwise as reference
from primd.engine.reference.estimate import Estimate
from primd.engine.template import Template


class _OfSteps(Kind[Any]):
    def expected(self, problem: Problem[Any], payloads: Mapping[str, Array]) -> dict[str, Estimate]:
        return reference.expected(
            problem, payloads, lambda step, x: kind_of_step(step.spec).expected(step, x)
        )

    def operations(self, problem: Problem[Any]) -> int:
        return sum(kind_of_step(step.spec).operations(step) for step, *_ in problem.steps)


def _plan(build: Builder[Any]) -> None:
    Template(build).plan(build)


def _plan_backward(build: Builder[Any]) -> None:
    _plan(build)
    build.nested, build.notes = Nested(), []  # as in oneDNN, it logs one line


def _summarize(problem: Problem[Any]) -> Summary:
    return Summary(f"{len(problem.steps)}steps", {}, propagation="undef", has_line=False)


def _summarize_backward(problem: Problem[Any]) -> Summary:
    return backward.summarize(problem, KINDS[problem.spec.kind].summarize)


KIND = _OfSteps(spec.infer, {"jit": _plan}, lambda *_: {}, _summarize)
BACKWARD = _OfSteps(lambda x, _: x, {"jit": _plan_backward}, lambda *_: {}, _summarize_backward)
