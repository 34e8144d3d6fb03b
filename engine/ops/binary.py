from collections.abc import Mapping

from primd.engine.ir.expression import apply
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.broadcast import broadcast_together
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import formulas
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.binary import BinarySpec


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
        ":".join(format_dims(problem[name].dims) for name in sources),
        dict.fromkeys(sources, "src") | {"dst": "dst"},
        f"alg:binary_{problem.spec.alg}",
        "undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize)
