from collections.abc import Mapping

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.axes import only_along
from primd.engine.layout.dtypes import Array, DType
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering import lookups
from primd.engine.reference.estimate import Estimate, Integers
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.iota import IotaSpec


def infer(spec: IotaSpec, args: Signature) -> IotaSpec:
    if not (dims := spec.dst.seen_dims):
        raise InvalidArgument("iota has no input to take dims from; give them", field="dst.dims")
    args.result("dst", spec.dst, dims, DType.s32)
    return spec.model_copy(update={"axis": checked_axis(spec.axis, len(dims))})


def plan(build: Builder[IotaSpec]) -> None:
    build.write(lookups.positions(build, only_along(build["dst"].md.dims, [build.spec.axis])))


def reference(problem: Problem[IotaSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    dims = problem["dst"].dims
    indices = np.indices(dims, sparse=True)[problem.spec.axis]
    return {"dst": Integers.saturated(np.broadcast_to(indices, dims))}


def summarize(problem: Problem[IotaSpec]) -> Summary:
    shape = format_dims(problem["dst"].dims)
    return Summary(shape, {"dst": "dst"}, f"axis:{problem.spec.axis}", "undef")


KIND = Kind(infer, {"jit": plan}, reference, summarize)
