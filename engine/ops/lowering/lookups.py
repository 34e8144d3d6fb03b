"""What the kinds that take or give indices share."""

import math
from functools import partial
from typing import Any

import numpy as np

from primd.engine.cpu.kernels.counting import count_into
from primd.engine.cpu.kernels.gather import gather
from primd.engine.ir.expression import RESULT, Expr, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder
from primd.schemas.errors import InvalidArgument


def require_elements(src: Memory, axis: int, lookups: int) -> None:
    if src.dims[axis] == 0 and lookups:
        message = f"axis {axis} of src is empty, so every index is out of range; send none"
        raise InvalidArgument(message, field="indices")


def require_within(name: str, md: Memory, src: Memory, axis: int) -> None:
    pairs = enumerate(zip(md.dims, src.dims, strict=False))
    if md.rank != src.rank or any(n > most for dim, (n, most) in pairs if dim != axis):
        raise InvalidArgument(
            f"{name} {list(md.dims)} do not suit src {list(src.dims)}; give as many dims, and "
            f"none larger than src's but along axis {axis}",
            field=f"{name}.dims",
        )


def index_fault(build: Builder[Any], extent: int, rank: int) -> Tensor:
    """The operand in which a kernel reports an index that is out of range."""
    slot = build.fault(partial(_out_of_range, extent))
    return Tensor(slot, Memory.dense((1,) * rank, DType.s32))


def checked_indices(values: Array, extent: int) -> Array:
    """For the reference: refuses an index that is out of range, as the kernels do."""
    indices = values.astype(np.int64)
    for index in indices[(indices < -extent) | (indices >= extent)][:1]:
        raise _out_of_range(extent, index)
    return indices


def _out_of_range(extent: int, index: int) -> InvalidArgument:
    message = (
        f"index {index} is out of range for an axis of {extent}; use {-extent} to {extent - 1}"
    )
    return InvalidArgument(message, field="indices")


def positions(build: Builder[Any], dims: Dims) -> Expr:
    """Each element's place in a row-major tensor of these dims."""
    is_long = math.prod(dims) > 2**31
    counted = build.temporary(Memory.dense(dims, DType.s64 if is_long else DType.s32))
    build.add(count_into(build.machine, counted))
    return load(counted)


def as_table(tensor: Tensor, axis: int) -> Tensor:
    """The axis moves to a new last dim, and leaves a dim of 1 behind."""
    rank = tensor.md.rank
    return tensor.expanded(rank).permuted(*range(axis), rank, *range(axis + 1, rank), axis)


def write_elements(build: Builder[Any], axis: int, indices: Tensor, *, checked: bool) -> None:
    """dst = src at `indices` along `axis`, through the post-ops."""
    rank, extent = indices.md.rank, build["src"].md.dims[axis]
    source = build.chain.source("src").map_tensors(lambda t: as_table(build.unblocked(t), axis))
    finish = build.chain.finish(RESULT).map_tensors(lambda t: build.unblocked(t).expanded(rank))
    expr = finish.with_result(source)
    with build.unblocked_output() as dst:
        tensors = {"dst": dst.expanded(rank), "indices": indices.expanded(rank)}
        tensors |= {"fault": index_fault(build, extent, rank + 1)} if checked else {}
        space = Space.of((*dst.md.dims, extent), tensors | expr.named_tensors())
        lookups = dict.fromkeys(expr.operands_of(source), "indices")
        build.add(gather(build.machine, space, expr, lookups))
