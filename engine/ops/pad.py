import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from primd.engine.cpu.runtime.budget import LAUNCH_BYTES
from primd.engine.ir.expression import RESULT, Expr, integer, load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, Dims
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate, Integers
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.pad import PadSpec


class _Run(NamedTuple):
    """Along one axis, indices of dst from `start` that read src from `first`, by `step`."""

    start: int
    length: int
    first: int
    step: int


def infer(spec: PadSpec, args: Signature) -> PadSpec:
    src = args.source("src", spec.src)
    before, after = spec.padding_l, spec.padding_r or spec.padding_l
    for field, widths in (("padding_l", before), ("padding_r", after)):
        if len(widths) != src.rank:
            message = f"{field} has {len(widths)} entries for {src.rank} dims; give one for each"
            raise InvalidArgument(message, field=field)
    dims = tuple(map(sum, zip(before, src.dims, after, strict=True)))
    if spec.alg != "constant" and any(n == 0 != m for n, m in zip(src.dims, dims, strict=True)):
        message = f"src {list(src.dims)} has nothing for {spec.alg} to repeat; use constant"
        raise InvalidArgument(message, field="src.dims")
    if spec.alg == "constant" and args.has("value", spec.value):
        if args.operand("value", spec.value).count != 1:
            raise InvalidArgument("value has several elements, or none; give one", field="value")
        args.broadcast("value", dims)
    args.result("dst", spec.dst, dims, src.dtype)
    return spec.model_copy(update={"padding_r": None if after == before else after})


def plan(build: Builder[PadSpec]) -> None:
    spec, extents, dims = build.spec, build["src"].md.dims, build["dst"].md.dims
    src = build.chain.source("src").map_tensors(build.unblocked)
    finish = build.chain.finish(RESULT)

    def write(starts: Dims, lengths: Dims, value: Expr) -> None:
        def part(tensor: Tensor) -> Tensor:
            for axis, span in enumerate(zip(starts, lengths, strict=True)):
                tensor = tensor.slice_unless_broadcast(axis, *span)
            return tensor

        if 0 not in lengths:
            build.stream(part(build["dst"]), finish.map_tensors(part).with_result(value))

    if spec.alg != "constant":
        count = math.prod(map(_most_runs, itertools.repeat(spec.alg), extents, dims))
        build.machine.budget.check_room(count * LAUNCH_BYTES, "the pieces of its border")
        by_axis = map(partial(_runs, spec.alg), extents, spec.padding_l, dims)
        for runs in itertools.product(*by_axis):
            starts, lengths, *_ = zip(*runs, strict=True)
            write(starts, lengths, src.map_tensors(partial(_read_along, runs)))
        return
    value = load(build["value"]) if "value" in build.tensors else integer(0)
    write(spec.padding_l, extents, src)
    for axis, (before, extent) in enumerate(zip(spec.padding_l, extents, strict=True)):
        for start, stop in ((0, before), (before + extent, dims[axis])):
            starts = (*spec.padding_l[:axis], start, *[0] * len(dims[axis + 1 :]))
            write(starts, (*extents[:axis], stop - start, *dims[axis + 1 :]), value)


def _most_runs(alg: str, extent: int, padded: int) -> int:
    if padded == extent:
        return 1
    return 3 if alg == "edge" or extent == 1 else padded // (extent - 1) + 2


def _runs(alg: str, extent: int, before: int, padded: int) -> list[_Run]:
    if alg == "edge" or extent == 1 or padded == extent:
        end = before + extent
        left = [_Run(0, before, 0, 0)] if before else []
        right = [_Run(end, padded - end, extent - 1, 0)] if padded > end else []
        return [*left, _Run(before, extent, 0, 1), *right]
    runs, start = [], 0
    period = extent if alg == "wrap" else 2 * extent - 2
    while start < padded:
        phase = (start - before) % period
        if phase < extent:
            runs.append(_Run(start, min(extent - phase, padded - start), phase, 1))
        else:
            runs.append(_Run(start, min(period - phase, padded - start), period - phase, -1))
        start += runs[-1].length
    return runs


def _read_along(runs: tuple[_Run, ...], tensor: Tensor) -> Tensor:
    pairs = list(zip(runs, tensor.md.strides, strict=True))
    return tensor.restrided(
        tuple(run.length for run in runs),
        tuple(run.step * stride for run, stride in pairs),
        sum(run.first * stride for run, stride in pairs),
    )


def reference(problem: Problem[PadSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, src = problem.spec, Estimate.of_operand(problem, "src", x)
    widths = list(zip(spec.padding_l, spec.padding_r or spec.padding_l, strict=True))
    if spec.alg != "constant" and problem["dst"].count:
        return {"dst": src.rearranged(lambda part: np.pad(part, widths, spec.alg))}
    value = (
        Estimate.of_operand(problem, "value", x) if "value" in x else Integers.exact(np.zeros(1))
    )
    if not (isinstance(src, Integers) and isinstance(value, Integers)):
        src, value = src.as_floats(), value.as_floats()
    padded = (
        np.pad(part, widths, constant_values=fill.flat[0])
        for part, fill in zip(src, value, strict=True)
    )
    return {"dst": type(src)(*padded)}


def summarize(problem: Problem[PadSpec]) -> Summary:
    spec = problem.spec
    names = ("src", "value", "dst") if "value" in problem.inputs else ("src", "dst")
    return Summary(
        f"{format_dims(problem['src'].dims)}:{format_dims(problem['dst'].dims)}",
        {name: name for name in names},
        f"alg:pad_{spec.alg} padding_l:{format_dims(spec.padding_l)}",
        "undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize)
