from collections.abc import Mapping

from engine.core.dtypes import Array
from engine.core.problem import Problem
from engine.core.signature import Signature
from engine.core.verbose import Summary, crossed
from engine.primitives.builder import Builder
from engine.primitives.kind import Kind
from engine.reference.estimate import Estimate
from schemas.ops.reorder import ReorderSpec


def infer(spec: ReorderSpec, args: Signature) -> ReorderSpec:
    src = args.source("src", spec.src)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec


def plan(build: Builder[ReorderSpec]) -> None:
    build.write(build.chain.source("src"))


def reference(problem: Problem[ReorderSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    return {"dst": Estimate.of_operand(problem, "src", x)}


def summarize(problem: Problem[ReorderSpec]) -> Summary:
    return Summary(crossed(problem["src"].dims), propagation="undef")


KIND = Kind(infer, {"jit": plan}, reference, summarize)
