from collections.abc import Mapping

from engine.core.broadcast import broadcast_together
from engine.core.dtypes import Array
from engine.core.problem import Problem
from engine.core.signature import Signature
from engine.core.verbose import Summary, crossed
from engine.injectors.expression import apply
from engine.primitives.builder import Builder
from engine.primitives.kind import Kind
from engine.reference import formulas
from engine.reference.estimate import Estimate
from schemas.ops.binary import BinarySpec


def _sources(spec: BinarySpec) -> tuple[str, ...]:
    return ("src0", "src1", "src2") if spec.alg == "select" else ("src0", "src1")


def infer(spec: BinarySpec, args: Signature) -> BinarySpec:
    sources = {name: args.source(name, getattr(spec, name)) for name in _sources(spec)}
    dims = broadcast_together({name: md.dims for name, md in sources.items()})
    for name in sources:
        args.broadcast(name, dims)
    args.result("dst", spec.dst, dims, sources["src0"].dtype)
    return spec


def plan(build: Builder[BinarySpec]) -> None:
    build.write(apply(build.spec.alg, *map(build.chain.source, _sources(build.spec))))


def reference(problem: Problem[BinarySpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    sources = (Estimate.of_operand(problem, name, x) for name in _sources(problem.spec))
    return {"dst": formulas.binary(problem.spec.alg, *sources)}


def summarize(problem: Problem[BinarySpec]) -> Summary:
    sources = _sources(problem.spec)
    return Summary(
        ":".join(crossed(problem[name].dims) for name in sources),
        dict.fromkeys(sources, "src") | {"dst": "dst"},
        f"alg:binary_{problem.spec.alg}",
        "undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize)
