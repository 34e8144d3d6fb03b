from collections.abc import Mapping

from primd.engine.ir.expression import apply_eltwise
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims, format_number
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference import formulas
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.eltwise import EltwiseSpec


def infer(spec: EltwiseSpec, args: Signature) -> EltwiseSpec:
    src = args.source("src", spec.src)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec.canonical()


def plan(build: Builder[EltwiseSpec]) -> None:
    build.write(apply_eltwise(build.chain.source("src"), build.spec.alg, *build.spec.parameters))


def reference(problem: Problem[EltwiseSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    src = Estimate.of_operand(problem, "src", x)
    return {"dst": formulas.eltwise(src, problem.spec.alg, *problem.spec.parameters)}


def summarize(problem: Problem[EltwiseSpec]) -> Summary:
    alpha, beta = map(format_number, problem.spec.parameters)
    auxiliary = f"alg:eltwise_{problem.spec.alg} alpha:{alpha} beta:{beta}"
    return Summary(format_dims(problem["src"].dims), auxiliary=auxiliary)


KIND = Kind(infer, {"jit": plan}, reference, summarize)
