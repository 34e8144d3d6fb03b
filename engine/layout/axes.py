"""Dims that follow from others by a change along some axes."""

from collections.abc import Collection

from primd.engine.layout.dtypes import Dims


def with_size(dims: Dims, axis: int, size: int) -> Dims:
    return (*dims[:axis], size, *dims[axis + 1 :])


def reduced(dims: Dims, axes: Collection[int]) -> Dims:
    """With size 1 on `axes`, as a reduction over them leaves it."""
    return tuple(1 if axis in axes else n for axis, n in enumerate(dims))


def only_along(dims: Dims, axes: Collection[int]) -> Dims:
    """With size 1 on every other axis: the dims of an operand that varies along just `axes`."""
    return tuple(n if axis in axes else 1 for axis, n in enumerate(dims))
