"""From a descriptor as it was spelled to a checked `Memory`."""

import math

from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag, parse_tag
from primd.schemas.descriptor import Descriptor, View
from primd.schemas.errors import InvalidArgument, OverLimit

# Offsets in bytes, and sums of a few, then stay far inside a kernel's 64-bit integers.
_ADDRESSABLE = 2**56


def resolve(md: Descriptor, dims: Dims, dtype: DType) -> Memory:
    """`md` as a `Memory`, with `dims` and `dtype` for those that it leaves out."""
    memory = _parent(md, md.dims or dims, DType(md.dtype or dtype))
    for extents in (memory.parent, memory.shape):
        if math.prod(max(n, 1) for n in extents) > _ADDRESSABLE:
            message = f"dims {list(memory.parent)} span over 2**56 elements; use a smaller tensor"
            raise OverLimit(message, field="dims")
    return _viewed(memory, md.view) if md.view else memory


def dims_of_payload(md: Descriptor, shape: Dims) -> Dims:
    """The dims that, under `md`'s plain tag, give a buffer of this `shape`."""
    tag = parse_tag(md.tag, len(shape)) if md.tag and md.tag.isalpha() else None
    if md.strides is not None or md.offset or (md.tag and tag is None):
        raise InvalidArgument(
            "dims cannot be told from a tensor's shape under strides or blocks; give them",
            field="dims",
        )
    return tuple(shape[tag.order.index(d)] for d in range(len(shape))) if tag else shape


def _parent(md: Descriptor, dims: Dims, dtype: DType) -> Memory:
    if md.strides is not None:
        _require_rank("strides", md.strides, dims)
        return Memory.strided(dims, dtype, md.strides, md.offset)
    tag = Tag.row_major(len(dims)) if md.tag is None else parse_tag(md.tag, len(dims))
    dense = Memory.dense(dims, dtype, tag)
    if not md.offset:
        return dense
    if tag.blocks:
        raise InvalidArgument(
            f"offset {md.offset} does not go with the blocked tag {md.tag!r}; use a view",
            field="offset",
        )
    return Memory.strided(dims, dtype, dense.strides, md.offset)


def _viewed(parent: Memory, view: View) -> Memory:
    offsets = view.offsets or (0,) * parent.rank
    _require_rank("view.dims", view.dims, parent.dims)
    _require_rank("view.offsets", offsets, parent.dims)
    for dim, (start, count, extent) in enumerate(zip(offsets, view.dims, parent.dims, strict=True)):
        if start + count > extent:
            raise InvalidArgument(
                f"the view takes {start}:{start + count} of dim {dim}, but the parent ends at "
                f"{extent}; shrink the view or its offsets",
                field="view",
            )
    return parent.view(view.dims, offsets)


def _require_rank(field: str, found: Dims, dims: Dims) -> None:
    if len(found) != len(dims):
        raise InvalidArgument(
            f"{field} has {len(found)} entries but dims has {len(dims)}; give one for each dim",
            field=field,
        )
