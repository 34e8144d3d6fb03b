from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine.cpu.injectors.precision import integer_bound
from primd.engine.cpu.kernels.scatter import scatter
from primd.engine.ir.expression import Expr, load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering import lookups
from primd.engine.reference.estimate import Estimate, Integers, of_products, of_sum
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.scatter import ScatterSpec

_FUNCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class ScatterInPlace(ScatterSpec):
    """What a pass makes of a scatter into a state, whose src and dst are then one buffer."""

    in_place: bool = True  # so that it shares no plan with a scatter that copies


def infer(spec: ScatterSpec, args: Signature) -> ScatterSpec:
    src, updates = args.source("src", spec.src), args.source("updates", spec.updates)
    axis = checked_axis(spec.axis, src.rank)
    lookups.require_within("updates", updates, src, axis)
    indices = args.indices("indices", spec.indices)
    pairs = zip(indices.dims, updates.dims, strict=False)
    if indices.rank != updates.rank or any(n not in (1, full) for n, full in pairs):
        raise InvalidArgument(
            f"indices {list(indices.dims)} do not suit updates {list(updates.dims)}; give each "
            "of their dims, or 1",
            field="indices.dims",
        )
    lookups.require_elements(src, axis, updates.count)
    args.result("dst", spec.dst, src.dims, src.dtype)
    return spec.model_copy(update={"axis": axis})


def plan(build: Builder[ScatterSpec]) -> None:
    """src is copied, and the copy is updated. That is dst itself, unless dst would round it."""
    problem, dst = build.problem, build["dst"]
    src, updates = (build.chain.at_precision(build.chain.source(x)) for x in ("src", "updates"))
    are_integers = integer_bound(src) is not None and integer_bound(updates) is not None
    accumulates = build.spec.alg in ("add", "mul")
    dtype = DType.s64 if are_integers else DType.f64 if accumulates else problem.floats
    is_direct = updates_dst_directly(problem)
    copy = dst if is_direct else build.temporary(Memory.dense(dst.md.dims, dtype))
    if not isinstance(build.spec, ScatterInPlace):
        build.stream(copy, src)
    if problem["updates"].count:
        indices, updates = build.unblocked(build["indices"]), updates.map_tensors(build.unblocked)
        update(
            build, copy, indices, updates, problem["updates"].dims, build.spec.axis, build.spec.alg
        )
    if not is_direct:
        build.write(load(copy))


def updates_dst_directly(problem: Problem[ScatterSpec]) -> bool:
    spec, dst, updates = problem.spec, problem["dst"], problem["updates"].dtype
    if spec.post_ops or spec.scales or spec.zero_points or spec.alg in ("add", "mul"):
        return False
    rounds_once = not (dst.dtype.is_integer or updates.is_integer or problem.is_wide)
    is_alike = updates == dst.dtype or (rounds_once and spec.alg == "assign")
    return is_alike and problem["src"].dtype == dst.dtype and not dst.is_blocked


def update(
    build: Builder[Any],
    dst: Tensor,
    indices: Tensor,
    updates: Expr,
    dims: Dims,
    axis: int,
    alg: str,
) -> None:
    """In place. `dims` are those of `updates`."""
    rank, extent = len(dims), dst.md.dims[axis]
    along_rows = {"indices": indices, **updates.named_tensors()}
    tensors = {name: tensor.expanded(rank) for name, tensor in along_rows.items()}
    tensors["dst"] = lookups.as_table(dst, axis)
    tensors["fault"] = lookups.index_fault(build, extent, rank + 1)
    space = Space.of((*dims, extent), tensors)
    others = space.in_memory_order("dst", (dim for dim in range(rank) if dim != axis))
    space = space.merged([*(space.mergeable_axes(others) or [[]]), [axis], [rank]])
    build.add(scatter(build.machine, space, alg, updates))


def reference(problem: Problem[ScatterSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    alg, axis, dims = problem.spec.alg, problem.spec.axis, problem["updates"].dims
    places = list(np.indices(dims, sparse=True))
    indices = np.broadcast_to(x["indices"], dims)
    places[axis] = lookups.checked_indices(indices, problem["src"].dims[axis])
    where = tuple(np.broadcast_arrays(*places))
    src, updates = (Estimate.of_operand(problem, name, x) for name in ("src", "updates"))
    are_integers = isinstance(src, Integers) and isinstance(updates, Integers)
    if not are_integers:
        src, updates = src.as_floats(), updates.as_floats()

    def applied(function: np.ufunc | None, old: Array, new: Array) -> Array:
        result = old.copy()
        if function is None:
            result[where] = new  # in row-major order, so the last of equal indices wins
        else:
            function.at(result, where, new)
        return result

    def folded(function: np.ufunc, values: Array) -> Array:
        old, new = np.split(values, [src.value.size])
        return applied(function, old.reshape(src.value.shape), new.reshape(dims))

    if alg not in ("add", "mul"):
        error = applied(None if alg == "assign" else np.maximum, src.error, updates.error)
        return {"dst": type(src)(applied(_FUNCTIONS.get(alg), src.value, updates.value), error)}
    terms = np.concatenate([src.value.ravel(), updates.value.ravel()])
    if are_integers:
        return {"dst": Integers.of_fold(_FUNCTIONS[alg], terms, folded)}
    if alg == "mul":
        return {"dst": of_products(terms, folded)}
    return {"dst": of_sum(folded(np.add, terms), folded(np.add, np.abs(terms)))}


def summarize(problem: Problem[ScatterSpec]) -> Summary:
    names = ("src", "indices", "updates")
    return Summary(
        ":".join(format_dims(problem[name].dims) for name in names),
        {name: name for name in (*names, "dst")},
        f"alg:scatter_{problem.spec.alg} axis:{problem.spec.axis}",
        "undef",
    )


def _intensity(problem: Problem[ScatterSpec]) -> float:
    return 1 + problem["updates"].count / max(problem["dst"].count, 1)


KIND = Kind(infer, {"jit": plan}, reference, summarize, _intensity)
