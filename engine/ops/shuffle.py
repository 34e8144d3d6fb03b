from collections.abc import Mapping

from primd.engine.ir.expression import RESULT
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.shuffle import ShuffleSpec


def infer(spec: ShuffleSpec, args: Signature) -> ShuffleSpec:
    src = args.source("src", spec.src)
    axis = checked_axis(spec.axis, src.rank)
    if src.dims[axis] % spec.group_size:
        message = f"{spec.group_size} does not divide the axis of {src.dims[axis]}; use a divisor"
        raise InvalidArgument(message, field="group_size")
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec.model_copy(update={"axis": axis})


def plan(build: Builder[ShuffleSpec]) -> None:
    """The axis, read as a matrix of groups, is transposed."""
    axis, size, dims = build.spec.axis, build.spec.group_size, build["src"].md.dims

    def transposed(tensor: Tensor) -> Tensor:
        order = (*range(axis), axis + 1, axis, *range(axis + 2, len(dims) + 1))
        return build.unblocked(tensor).split_axis(axis, dims[axis] // size).permuted(*order)

    finish = build.chain.finish(RESULT).map_tensors(
        lambda t: build.unblocked(t).split_axis(axis, size)
    )
    expr = finish.with_result(build.chain.source("src").map_tensors(transposed))
    with build.unblocked_output() as dst:
        build.stream(dst.split_axis(axis, size), expr)


def reference(problem: Problem[ShuffleSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    axis, size = problem.spec.axis, problem.spec.group_size
    order = sorted(range(problem["src"].dims[axis]), key=lambda index: index % size)
    return {
        "dst": Estimate.of_operand(problem, "src", x).rearranged(
            lambda part: part.take(order, axis)
        )
    }


def summarize(problem: Problem[ShuffleSpec]) -> Summary:
    auxiliary = f"axis:{problem.spec.axis} group:{problem.spec.group_size}"
    return Summary(format_dims(problem["src"].dims), auxiliary=auxiliary)


KIND = Kind(infer, {"jit": plan}, reference, summarize)
