from collections.abc import Mapping

import numpy as np

from primd.engine.cpu.injectors.precision import integer_bound
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.scan import scan
from primd.engine.ir.expression import INTEGER_RESULT, RESULT
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate, Integers, is_integer, of_products, of_sum
from primd.schemas.ops.cumulative import CumulativeSpec


def infer(spec: CumulativeSpec, args: Signature) -> CumulativeSpec:
    src = args.source("src", spec.src)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec.model_copy(update={"axis": checked_axis(spec.axis, src.rank)})


def plan(build: Builder[CumulativeSpec]) -> None:
    spec = build.spec

    def in_order(tensor: Tensor) -> Tensor:
        tensor = build.unblocked(tensor)
        return tensor.reversed(spec.axis) if spec.reverse else tensor

    src = build.chain.at_precision(build.chain.source("src")).map_tensors(in_order)
    result = RESULT if integer_bound(src) is None else INTEGER_RESULT
    finish = build.chain.finish(result).map_tensors(in_order)
    with build.unblocked_output() as dst:
        fold, dst = Fold(spec.alg), in_order(dst)
        build.add(scan(build.machine, src, spec.axis, fold, dst, finish, spec.exclusive))


def reference(problem: Problem[CumulativeSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec = problem.spec

    def running(function: np.ufunc, values: Array) -> Array:
        lines = np.moveaxis(values, spec.axis, 0)[:: -1 if spec.reverse else 1]
        start = np.full((1, *lines.shape[1:]), function.identity, lines.dtype)
        totals = function.accumulate(np.concatenate([start, lines]))
        totals = totals[:-1] if spec.exclusive else totals[1:]
        return np.moveaxis(totals[:: -1 if spec.reverse else 1], 0, spec.axis)

    if is_integer(problem, "src"):
        function = np.add if spec.alg == "sum" else np.multiply
        return {"dst": Integers.of_fold(function, x["src"], running)}
    src = Estimate.of_input(problem, "src", x).value
    if spec.alg == "mul":
        return {"dst": of_products(src, running)}
    return {"dst": of_sum(running(np.add, src), running(np.add, np.abs(src)))}


def summarize(problem: Problem[CumulativeSpec]) -> Summary:
    spec = problem.spec
    flags = "".join(f" {name}:1" for name in ("exclusive", "reverse") if getattr(spec, name))
    auxiliary = f"alg:cumulative_{spec.alg} axis:{spec.axis}{flags}"
    return Summary(format_dims(problem["src"].dims), auxiliary=auxiliary, propagation="undef")


KIND = Kind(infer, {"jit": plan}, reference, summarize)
