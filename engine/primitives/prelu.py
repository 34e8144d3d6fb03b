from collections.abc import Mapping

from engine.core.dtypes import Array
from engine.core.problem import Problem
from engine.core.signature import Signature
from engine.core.verbose import Summary, crossed
from engine.injectors.expression import apply
from engine.primitives.builder import Builder
from engine.primitives.kind import Kind
from engine.reference import formulas
from engine.reference.estimate import Estimate
from schemas.ops.prelu import PreluSpec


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
    shape = f"{crossed(problem['src'].dims)}:{crossed(problem['weights'].dims)}"
    return Summary(shape, {"src": "data", "weights": "wei", "dst": "dst"})


KIND = Kind(infer, {"jit": plan}, reference, summarize)
