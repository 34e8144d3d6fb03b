"""Graphs: a primitive whose plan is its steps' plans, after passes that rewrite the steps."""

from collections.abc import Mapping

from primd.engine.cancellation import checkpoint
from primd.engine.graph import constants, fusion, layouts, reference, views
from primd.engine.graph.dataflow import Dataflow
from primd.engine.graph.inference import infer
from primd.engine.graph.lowering import lower
from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary
from primd.engine.layout.dtypes import Array
from primd.engine.ops import KINDS
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.graph import GraphSpec

_SECONDS_PER_STEP = 0.02  # if it compiles a kernel
PASSES = (
    Dataflow.drop_unused,
    fusion.sums_as_adds,
    views.replace_copies,
    constants.run_once,
    constants.fold_batch_normalization,
    fusion.fuse_post_ops,
    layouts.reorder_inputs_once,
    layouts.keep_channels_last,
    views.concatenate_in_place,
)


def plan(build: Builder[GraphSpec]) -> None:
    checkpoint(len(build.problem.steps) * _SECONDS_PER_STEP)
    flow = Dataflow(build)
    for rewrite in PASSES if build.spec.fuse else ():
        rewrite(flow)
    lower(flow)


class _Graph(Kind[GraphSpec]):
    def expected(
        self, problem: Problem[GraphSpec], payloads: Mapping[str, Array]
    ) -> dict[str, Estimate]:
        return reference.expected(problem, payloads)

    def operations(self, problem: Problem[GraphSpec]) -> int:
        return sum(KINDS[step.spec.kind].operations(step) for step in problem.steps)


def _summarize(problem: Problem[GraphSpec]) -> Summary:
    return Summary(f"{len(problem.steps)}steps", {}, propagation="undef", has_line=False)


KIND = _Graph(infer, {"jit": plan}, lambda *_: {}, _summarize)
