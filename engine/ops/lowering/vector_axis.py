"""For kernels whose vectors must run along one axis, whichever way dst lies."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder


def lies_along(md: Memory, axis: int) -> bool:
    """Whether `md` is contiguous along `axis`, or a transpose would not help to make it so."""
    return not md.is_blocked and (md.dims[axis] < 4 or md.strides[axis] <= 1 or 1 not in md.strides)


@contextmanager
def written_along(build: Builder[Any], axis: int, finish: Expr) -> Iterator[tuple[Tensor, Expr]]:
    """Yields the tensor for the kernel to write, and the expression for it to apply.

    These are dst and `finish` if dst lies along `axis`. Otherwise the kernel writes its bare result
    to scratch, and a later launch applies `finish` as it transposes that into dst.
    """
    dst = build["dst"]
    full_sized = (tensor.md for tensor in (dst, *finish.tensors) if tensor.md.dims == dst.md.dims)
    if all(lies_along(md, axis) for md in full_sized):
        yield dst, finish.map_tensors(build.unblocked)
        return
    tag = Tag((*(dim for dim in range(dst.md.rank) if dim != axis), axis))
    build.notes.append(f"the result is made as {tag}, and takes its post-ops on the way into dst")
    is_integer = finish.takes_integer_result
    result = build.temporary(Memory.dense(dst.md.dims, DType.s32 if is_integer else DType.f32, tag))
    yield result, INTEGER_RESULT if is_integer else RESULT
    build.stream(dst, finish.with_result(load(result)))
