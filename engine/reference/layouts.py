"""Between a buffer and its logical elements, by NumPy's reshapes and strides."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.schemas.wire import as_bytes


def logical(md: Memory, payload: Array) -> Array:
    """The elements that `md` describes, in an array of its dims."""
    return _selected(md, _elements(md, payload))


def _elements(md: Memory, payload: Array) -> Array:
    flat = payload.reshape(-1)
    if md.dtype.bits == 4:
        flat = np.stack([flat & 15, flat >> 4], axis=1).reshape(-1)[: math.prod(md.shape)]
    return flat.view(md.dtype.element) if md.dtype.is_sent_as_bytes else flat


def _selected(md: Memory, flat: Array) -> Array:
    parent = _parent(md, flat)
    return parent[tuple(slice(at, at + n) for at, n in zip(md.origin, md.dims, strict=True))]


def laid_out(md: Memory, values: Array, around: Array | None = None) -> Array:
    """The buffer that holds `values`; its gaps come from `around`, and its padding is zero."""
    size = math.prod(md.shape)
    places = np.arange(size)
    buffer = np.zeros(size, values.dtype)
    if around is not None:
        kept = _parent(md, places) if isinstance(md.layout, Tag) else places
        buffer[kept] = _elements(md, around)[kept]
    buffer[_selected(md, places)] = values
    return (as_bytes(buffer) if md.dtype.is_sent_as_bytes else buffer).reshape(md.wire_shape)


def _parent(md: Memory, flat: Array) -> Array:
    tag = md.layout
    if 0 in md.parent:
        return np.empty(md.parent, flat.dtype)
    if not isinstance(tag, Tag):
        words = flat.view(f"u{flat.itemsize}")  # as_strided does not know bf16
        strides = [stride * flat.itemsize for stride in tag]
        return as_strided(words[md.offset :], md.parent, strides, writeable=False).view(flat.dtype)
    owners = [*tag.order, *(dim for dim, _ in tag.blocks)]
    digits = flat.reshape(md.shape).transpose(np.argsort(owners, kind="stable"))
    return digits.reshape(md.padded)[tuple(map(slice, md.parent))]
