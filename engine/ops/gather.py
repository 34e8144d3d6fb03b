from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.gather import gather
from primd.engine.ir.expression import RESULT
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering.lookups import checked_indices, index_fault, require_elements
from primd.engine.reference.estimate import Estimate
from primd.schemas.base import MAX_RANK
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.gather import GatherElementsSpec, GatherSpec


def infer(spec: GatherSpec, args: Signature) -> GatherSpec:
    src, indices = args.source("src", spec.src), args.indices("indices", spec.indices)
    axis = checked_axis(spec.axis, src.rank)
    dims = (*src.dims[:axis], *indices.dims, *src.dims[axis + 1 :])
    if len(dims) > MAX_RANK:
        message = f"dst would have {len(dims)} dims, over {MAX_RANK}; flatten the indices"
        raise InvalidArgument(message, field="indices.dims")
    require_elements(src, axis, indices.count)
    args.result("dst", spec.dst, dims, src.dtype)
    return spec.model_copy(update={"axis": axis})


def plan(build: Builder[GatherSpec]) -> None:
    axis, extent = build.spec.axis, build["src"].md.dims[build.spec.axis]
    indices = build.unblocked(build["indices"])
    rank = build["dst"].md.rank

    def axis_last(tensor: Tensor) -> Tensor:
        """The axis moves to the end, and dims of 1 take the indices' place."""
        tensor = build.unblocked(tensor)
        tensor = tensor.permuted(*(d for d in range(tensor.md.rank) if d != axis), axis)
        return tensor.expanded(axis, indices.md.rank)

    source = build.chain.source("src").map_tensors(axis_last)
    finish = build.chain.finish(RESULT).map_tensors(lambda t: build.unblocked(t).expanded(rank))
    expr = finish.with_result(source)
    dims_after = rank + 1 - axis - indices.md.rank  # in the space, after those of the indices
    with build.unblocked_output() as dst:
        tensors = {
            "dst": dst.expanded(rank),
            "indices": indices.expanded(indices.md.rank, dims_after).expanded(0, axis),
            "fault": index_fault(build, extent, rank + 1),
            **expr.named_tensors(),
        }
        lookups = dict.fromkeys(expr.operands_of(source), "indices")
        build.add(gather(build.machine, Space.of((*dst.md.dims, extent), tensors), expr, lookups))


def reference(problem: Problem[GatherSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    axis = problem.spec.axis
    indices = checked_indices(x["indices"], problem["src"].dims[axis])
    take = partial(np.take, indices=indices, axis=axis)
    return {"dst": Estimate.of_operand(problem, "src", x).rearranged(take)}


def summarize(problem: Problem[GatherSpec | GatherElementsSpec]) -> Summary:
    return Summary(
        f"{format_dims(problem['src'].dims)}:{format_dims(problem['indices'].dims)}",
        {"src": "src", "indices": "indices", "dst": "dst"},
        f"axis:{problem.spec.axis}",
        "undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize)
