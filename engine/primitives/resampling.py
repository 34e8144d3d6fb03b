from collections.abc import Mapping

import numpy as np

from engine.core.cancellation import checkpoint
from engine.core.dtypes import Array, DType
from engine.core.geometry import spatial_dims
from engine.core.memory import Memory
from engine.core.plan import Constant, Tensor
from engine.core.problem import Problem
from engine.core.signature import Signature
from engine.core.space import Space
from engine.core.tags import Tag
from engine.core.verbose import Summary
from engine.injectors.expression import RESULT, Expr, apply, load
from engine.kernels.gather import gather
from engine.primitives.builder import Builder
from engine.primitives.kind import Kind
from engine.reference.estimate import Estimate, of_sum
from schemas.errors import InvalidArgument
from schemas.ops.resampling import ResamplingSpec

_CHUNK = 1 << 16  # outputs whose entries are worked out together, in 64-bit integers


def infer(spec: ResamplingSpec, args: Signature) -> ResamplingSpec:
    src = args.source("src", spec.src)
    extents = spatial_dims("resampling", src)
    given = spec.dst and spec.dst.seen_dims
    if not given or len(given) != src.rank:
        message = f"resampling needs dst's {src.rank} dims, to know the new size; give them"
        raise InvalidArgument(message, field="dst.dims")
    if (0 in extents and 0 not in given) or max(extents) >= 2**31:
        message = f"src {list(src.dims)} cannot be resampled; spatial dims go from 1 to 2**31 - 1"
        raise InvalidArgument(message, field="src.dims")
    args.result("dst", spec.dst, (*src.dims[:2], *given[2:]), src.dtype)
    return spec


def plan(build: Builder[ResamplingSpec]) -> None:
    """One spatial dim at a time. The last goes first, so that the largest pass moves whole rows."""
    value = (
        build.real("src") if build.problem.is_quantized("src") else build.unblocked(build["src"])
    )
    wanted = build["dst"].md.dims
    changing = [d for d in range(len(wanted) - 1, 1, -1) if value.md.dims[d] != wanted[d]]
    changing.sort(key=lambda dim: wanted[dim] > value.md.dims[dim])  # but shrink before growing
    if not changing:
        build.write(load(value))
        return
    tag = Tag(value.md.order)
    dtype = value.md.dtype if build.spec.alg == "nearest" else DType.f32
    for dim in changing[:-1]:
        dims = (*value.md.dims[:dim], wanted[dim], *value.md.dims[dim + 1 :])
        resized = build.temporary(Memory.dense(dims, dtype, tag))
        _resize(build, value, resized, dim, RESULT)
        value = resized
    with build.unblocked_output() as dst:
        _resize(build, value, dst, changing[-1], build.chain.finish(RESULT).over(build.unblocked))


def _resize(
    build: Builder[ResamplingSpec], src: Tensor, dst: Tensor, dim: int, finish: Expr
) -> None:
    rank, before, after = src.md.rank, src.md.dims[dim], dst.md.dims[dim]

    dims = tuple(after if d == dim else 1 for d in range(rank + 1))
    tables = {
        name: Tensor(Constant(table), Memory.dense(dims, DType.of(table.dtype)))
        for name, table in _tables(build, before, after).items()
    }
    x = load(src.expanded(rank).permuted(*range(dim), rank, *range(dim + 1, rank), dim))
    lookups = {0: "low"}
    if build.spec.alg == "linear":
        x = apply("add_scaled", x * load(tables["low_share"]), x, load(tables["high_share"]))
        lookups[2] = "high"
    expr = finish.over(lambda tensor: tensor.expanded(rank)).given(x)
    space = Space.of(
        (*dst.md.dims, before), {"dst": dst.expanded(rank), **tables, **expr.named_tensors()}
    )
    build.add(gather(build.machine, space, expr, lookups))


def _tables(build: Builder[ResamplingSpec], before: int, after: int) -> dict[str, Array]:
    """For each output along a dim, the inputs that it reads and their weights."""
    entries = _nearest if build.spec.alg == "nearest" else _neighbours
    dtypes = {name: x.dtype for name, x in entries(np.arange(0), before, after).items()}
    build.machine.budget.spend(4 * len(dtypes) * after, "its tables of indices")
    tables = {name: np.empty(after, dtype) for name, dtype in dtypes.items()}
    for start in range(0, after, _CHUNK):
        checkpoint()
        outputs = np.arange(start, min(start + _CHUNK, after))
        centers = (2 * outputs + 1) * before  # in units of 1 / (2 * after), so exact
        for name, values in entries(centers, before, after).items():
            tables[name][start : start + _CHUNK] = values
    return tables


def _nearest(centers: Array, before: int, after: int) -> dict[str, Array]:
    return {"low": (centers // (2 * after)).astype(np.int32)}


def _neighbours(centers: Array, before: int, after: int) -> dict[str, Array]:
    low, part = np.divmod(np.clip(centers - after, 0, 2 * after * (before - 1)), 2 * after)
    # On a sample, both halves read it: a weight of 0 on an infinite neighbour would give NaN.
    share = np.where(part > 0, part / (2 * after), 0.5)
    return {
        "low": low.astype(np.int32),
        "high": (low + (part > 0)).astype(np.int32),
        "low_share": (1 - share).astype(np.float32),
        "high_share": share.astype(np.float32),
    }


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
        return {"dst": (src.in_f32() if problem.is_quantized("src") else src).moved(resized)}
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
