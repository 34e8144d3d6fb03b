"""The graph kind. Its plan is its nodes' plans, in order, after the passes have rewritten them."""

from collections.abc import Mapping

from primd.engine.importers import spec
from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary
from primd.engine.layout.dtypes import Array
from primd.engine.ops import STEP_KINDS
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import stepwise as reference
from primd.engine.reference.estimate import Estimate
from primd.engine.template import Template
from primd.schemas.ops.graph import GraphSpec


def plan(build: Builder[GraphSpec]) -> None:
    Template(build).plan(build)


class _Graph(Kind[GraphSpec]):
    def expected(
        self, problem: Problem[GraphSpec], payloads: Mapping[str, Array]
    ) -> dict[str, Estimate]:
        return reference.expected(
            problem, payloads, lambda step, x: STEP_KINDS[step.spec.kind].expected(step, x)
        )

    def operations(self, problem: Problem[GraphSpec]) -> int:
        return sum(STEP_KINDS[step.spec.kind].operations(step) for step, *_ in problem.steps)


def _summarize(problem: Problem[GraphSpec]) -> Summary:
    return Summary(f"{len(problem.steps)}steps", {}, propagation="undef", has_line=False)


KIND = _Graph(spec.infer, {"jit": plan}, lambda *_: {}, _summarize)
