from collections.abc import Mapping

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.layout.dtypes import Array
from primd.engine.ops import gather
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering import lookups
from primd.engine.reference.estimate import Estimate
from primd.schemas.ops.gather import GatherElementsSpec


def infer(spec: GatherElementsSpec, args: Signature) -> GatherElementsSpec:
    src, indices = args.source("src", spec.src), args.indices("indices", spec.indices)
    axis = checked_axis(spec.axis, src.rank)
    lookups.require_within("indices", indices, src, axis)
    lookups.require_elements(src, axis, indices.count)
    args.result("dst", spec.dst, indices.dims, src.dtype)
    return spec.model_copy(update={"axis": axis})


def plan(build: Builder[GatherElementsSpec]) -> None:
    lookups.write_elements(build, build.spec.axis, build.unblocked(build["indices"]), checked=True)


def reference(problem: Problem[GatherElementsSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    axis = problem.spec.axis
    where = list(np.indices(problem["dst"].dims, sparse=True))
    where[axis] = lookups.checked_indices(x["indices"], problem["src"].dims[axis])
    return {"dst": Estimate.of_operand(problem, "src", x).rearranged(lambda y: y[tuple(where)])}


KIND = Kind(infer, {"jit": plan}, reference, gather.summarize)
