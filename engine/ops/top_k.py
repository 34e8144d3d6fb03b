import math
from collections.abc import Mapping

import numpy as np

from primd.engine.cpu.kernels.selection import select
from primd.engine.ir.expression import load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.axes import with_size
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering import lookups
from primd.engine.reference.estimate import Estimate, Integers
from primd.schemas.errors import InvalidArgument, Unsupported
from primd.schemas.ops.top_k import TopKSpec


def infer(spec: TopKSpec, args: Signature) -> TopKSpec:
    src = args.source("src", spec.src)
    axis = checked_axis(spec.axis, src.rank)
    if spec.k > src.dims[axis]:
        message = f"k is {spec.k} but axis {axis} of src has {src.dims[axis]}; ask for fewer"
        raise InvalidArgument(message, field="k")
    dims = with_size(src.dims, axis, spec.k)
    args.result("dst", spec.dst, dims, src.dtype)
    indices = args.result("dst_indices", spec.dst_indices, dims, DType.s32)
    if indices.dtype not in (DType.s32, DType.s64) or src.dims[axis] > indices.dtype.limits[1]:
        message = f"dst_indices are {indices.dtype}; make them s32, or s64 for a longer axis"
        raise InvalidArgument(message, field="dst_indices.dtype")
    for field in ("scales", "zero_points"):
        if "dst_indices" in getattr(spec, field):
            raise Unsupported("indices cannot be quantized", field=f"{field}.dst_indices")
    return spec.model_copy(update={"axis": axis})


def plan(build: Builder[TopKSpec]) -> None:
    spec, output = build.spec, build["dst_indices"]
    src = build.chain.at_precision(build.chain.source("src")).map_tensors(build.unblocked)
    plain = Memory.dense(output.md.dims, output.md.dtype)
    indices = build.temporary(plain) if output.md.is_blocked else output
    length = build["src"].md.dims[spec.axis]
    build.add(select(build.machine, src, spec.axis, length, indices, smallest=spec.alg == "min"))
    if indices is not output:
        build.stream(output, load(indices))
    lookups.write_elements(build, spec.axis, indices, checked=False)


def reference(problem: Problem[TopKSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src = problem.spec, Estimate.of_operand(problem, "src", x)
    is_nan, sign = np.isnan(src.value), 1 if spec.alg == "min" else -1
    order = np.lexsort((sign * np.where(is_nan, 0, src.value), sign * is_nan), spec.axis)
    best = np.take(order, np.arange(spec.k), spec.axis)
    # Where dequantizing rounds, close values may change places.
    margin = np.nan_to_num(src.error, posinf=0).max(spec.axis, keepdims=True, initial=0)
    values = np.take_along_axis(src.value, best, spec.axis)
    indices = Integers.saturated(best)
    return {
        "dst": type(src)(values, np.zeros_like(values) + margin),
        "dst_indices": Integers(indices.value, indices.error + np.where(margin > 0, np.inf, 0)),
    }


def summarize(problem: Problem[TopKSpec]) -> Summary:
    return Summary(
        f"{format_dims(problem['src'].dims)}:{format_dims(problem['dst'].dims)}",
        {name: name for name in ("src", "dst", "dst_indices")},
        f"alg:top_k_{problem.spec.alg} axis:{problem.spec.axis} k:{problem.spec.k}",
        "undef",
    )


def _intensity(problem: Problem[TopKSpec]) -> float:
    return problem["src"].count / max(problem["dst"].count, 1) + math.log2(problem.spec.k + 1)


KIND = Kind(infer, {"jit": plan}, reference, summarize, _intensity)
