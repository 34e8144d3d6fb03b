from collections.abc import Mapping

from primd.engine.ir.expression import apply
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import formulas
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.prelu import PreluSpec


def infer(spec: PreluSpec, args: Signature) -> PreluSpec:
    src = args.source("src", spec.src)
    args.source("weights", spec.weights)
    args.slopes("weights", src.dims)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec


def plan(build: Builder[PreluSpec]) -> None:
    build.write(apply("prelu", build.chain.source("src"), build.chain.source("weights")))


def reference(problem: Problem[PreluSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    sources = (Estimate.of_input(problem, name, x) for name in ("src", "weights"))
    return {"dst": formulas.binary("prelu", *sources)}


def summarize(problem: Problem[PreluSpec]) -> Summary:
    shape = f"{format_dims(problem['src'].dims)}:{format_dims(problem['weights'].dims)}"
    return Summary(shape, {"src": "data", "weights": "wei", "dst": "dst"})


KIND = Kind(infer, {"jit": plan}, reference, summarize)
