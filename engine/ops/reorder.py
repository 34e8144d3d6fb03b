from collections.abc import Mapping

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.reorder import ReorderSpec


class Relayout(ReorderSpec):
    """A copy that no request asked for, so that the passes may do away with it as with a view."""


def infer(spec: ReorderSpec, args: Signature) -> ReorderSpec:
    src = args.source("src", spec.src)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec


def plan(build: Builder[ReorderSpec]) -> None:
    build.write(build.chain.source("src"))


def reference(problem: Problem[ReorderSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    return {"dst": Estimate.of_operand(problem, "src", x)}


def summarize(problem: Problem[ReorderSpec]) -> Summary:
    return Summary(format_dims(problem["src"].dims), propagation="undef")


KIND = Kind(infer, {"jit": plan}, reference, summarize)
