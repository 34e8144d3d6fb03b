from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.gather import gather
from primd.engine.cpu.kernels.resampling_table import (
    fill_table,
    table_layout,
    table_rows,
)
from primd.engine.ir.expression import RESULT, Expr, apply, load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary
from primd.engine.layout.axes import only_along, with_size
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.geometry import spatial_dims
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder, precomputed
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering.lookups import as_table
from primd.engine.reference.estimate import Estimate, of_sum
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.resampling import ResamplingSpec

_MAX_KEPT_OUTPUTS = 1 << 21  # along one dim, for its table to be made once and kept
_PART_OUTPUTS = 1 << 16  # a longer table is made during each call, this many outputs at a time


def infer(spec: ResamplingSpec, args: Signature) -> ResamplingSpec:
    src = args.source("src", spec.src)
    extents = spatial_dims("resampling", src)
    given = spec.dst and spec.dst.seen_dims
    if not given or len(given) != src.rank:
        message = f"resampling needs dst's {src.rank} dims, to know the new size; give them"
        raise InvalidArgument(message, field="dst.dims")
    if (0 in extents and 0 not in given) or max(*extents, *given[2:]) >= 2**31:
        message = (
            f"{list(src.dims)} cannot become {list(given)}; spatial dims go from 1 to 2**31 - 1"
        )
        raise InvalidArgument(message, field="src.dims")
    args.result("dst", spec.dst, (*src.dims[:2], *given[2:]), src.dtype)
    return spec


def plan(build: Builder[ResamplingSpec]) -> None:
    """One spatial dim at a time. The innermost goes first, so the largest step copies long rows."""
    is_quantized = build.problem.is_quantized("src")
    value = build.dequantized("src") if is_quantized else build.unblocked(build["src"])
    wanted = build["dst"].md.dims
    changing = [d for d in range(len(wanted) - 1, 1, -1) if value.md.dims[d] != wanted[d]]
    changing.sort(key=lambda dim: wanted[dim] > value.md.dims[dim])  # but shrink before growing
    if not changing:
        build.write(load(value))
        return
    tag = Tag(value.md.order)
    dtype = value.md.dtype if build.spec.alg == "nearest" else DType.f32
    for dim in changing[:-1]:
        dims = with_size(value.md.dims, dim, wanted[dim])
        resized = build.temporary(Memory.dense(dims, dtype, tag))
        _resize(build, value, resized, dim, RESULT)
        value = resized
    with build.unblocked_output() as dst:
        finish = build.chain.finish(RESULT).map_tensors(build.unblocked)
        _resize(build, value, dst, changing[-1], finish)


def _resize(
    build: Builder[ResamplingSpec], src: Tensor, dst: Tensor, dim: int, finish: Expr
) -> None:
    alg, before, after = build.spec.alg, src.md.dims[dim], dst.md.dims[dim]
    step = after if after <= _MAX_KEPT_OUTPUTS else _PART_OUTPUTS
    for first in range(0, after, step):
        count = min(step, after - first)
        md = table_layout(alg, count)
        table = build.temporary(md)
        filling = fill_table(build.machine, alg, table, before, after, first)
        if count == after:
            build.machine.budget.spend(md.nbytes, "its tables of indices")
            table = precomputed(f"{alg} {before} {after}", [], [filling], table)
        else:
            build.add(filling)
        part = partial(Tensor.slice_unless_broadcast, axis=dim, start=first, count=count)
        _read_by_table(build, src, part(dst), dim, table, finish.map_tensors(part))


def _read_by_table(
    build: Builder[ResamplingSpec], src: Tensor, dst: Tensor, dim: int, table: Tensor, finish: Expr
) -> None:
    rank = src.md.rank
    rows = table_rows(build.spec.alg, table, (*only_along(dst.md.dims, [dim]), 1))
    by_index = as_table(src, dim)
    samples = {"low": load(by_index)}
    x = samples["low"]
    if build.spec.alg == "linear":
        low, high = (load(rows[name].read_as(DType.f32)) for name in ("low_share", "high_share"))
        samples["high"] = load(by_index)
        x = apply("add_scaled", x * low, samples["high"], high)
    expr = finish.map_tensors(lambda tensor: tensor.expanded(rank)).with_result(x)
    lookups = {operand: row for row, part in samples.items() for operand in expr.operands_of(part)}
    tensors = {"dst": dst.expanded(rank), **rows, **expr.named_tensors()}
    space = Space.of((*dst.md.dims, src.md.dims[dim]), tensors)
    build.add(gather(build.machine, space, expr, lookups))


def reference(problem: Problem[ResamplingSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    def resized(values: Array) -> Array:
        for dim, after in list(enumerate(problem["dst"].dims))[2:]:
            before = values.shape[dim]
            position = (np.arange(after) + 0.5) * before / after
            if problem.spec.alg == "nearest":
                values = values.take(np.floor(position).astype(int), dim)
                continue
            position = np.clip(position - 0.5, 0, before - 1)
            low, high = (values.take(f(position).astype(int), dim) for f in (np.floor, np.ceil))
            share = (position % 1).reshape(-1, *[1] * (values.ndim - dim - 1))
            values = np.where(share > 0, (1 - share) * low + share * high, low)
        return values

    if problem["dst"].count == 0:
        return {"dst": Estimate.exact(np.zeros(problem["dst"].dims))}
    if problem.spec.alg == "nearest":
        src = Estimate.of_operand(problem, "src", x)
        return {
            "dst": (src.as_floats() if problem.is_quantized("src") else src).rearranged(resized)
        }
    return {"dst": of_sum(resized(x["src"]), resized(np.abs(x["src"])))}


def summarize(problem: Problem[ResamplingSpec]) -> Summary:
    src, dst = problem["src"].dims, problem["dst"].dims
    sizes = (
        f"i{x}{i}o{x}{o}" for x, i, o in zip("dhw"[5 - len(src) :], src[2:], dst[2:], strict=True)
    )
    return Summary(
        "_".join([f"mb{src[0]}ic{src[1]}", *sizes]), auxiliary=f"alg:resampling_{problem.spec.alg}"
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize)
