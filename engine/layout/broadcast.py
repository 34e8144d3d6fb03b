"""Broadcast masks, and oneDNN's names for them. Bit i says that an operand varies along axis i."""

from collections.abc import Iterable

from primd.engine.layout.axes import only_along
from primd.engine.layout.dtypes import Dims
from primd.schemas.errors import InvalidArgument


def axes_of_mask(mask: int) -> list[int]:
    return [axis for axis in range(mask.bit_length()) if mask >> axis & 1]


def mask_of_axes(axes: Iterable[int]) -> int:
    return sum(1 << axis for axis in set(axes))


def dims_of_mask(mask: int, dims: Dims, field: str) -> Dims:
    """The dims of an operand that varies as `mask` says: mask 2 of [8, 3, 5] is [1, 3, 1]."""
    if mask >> len(dims):
        raise InvalidArgument(
            f"mask {mask} has a bit past the tensor's {len(dims)} dims; "
            f"use 0 to {2 ** len(dims) - 1}",
            field=field,
        )
    return only_along(dims, axes_of_mask(mask))


def mask_of_dims(dims: Dims) -> int:
    return mask_of_axes(axis for axis, n in enumerate(dims) if n != 1)


def broadcast_together(named: dict[str, Dims], part: str = "") -> Dims:
    """NumPy's rule, with an error that names the first argument that does not fit."""
    rank = max(map(len, named.values()))
    result = [1] * rank
    for position, (name, dims) in enumerate(named.items()):
        for dim, n in enumerate(dims, rank - len(dims)):
            if n != 1 and result[dim] not in (1, n):
                earlier = " and ".join(f"{k} {list(v)}" for k, v in list(named.items())[:position])
                raise InvalidArgument(
                    f"{name} {part}{list(dims)} cannot broadcast with {earlier}: aligned on the "
                    f"right, {n} meets {result[dim]}; make them equal, or one of them 1",
                    field=name,
                )
            result[dim] = result[dim] if n == 1 else n
    return tuple(result)


def strategy(operand: Dims, dst: Dims) -> str:
    """oneDNN's name for the way that `operand` broadcasts to `dst`, such as "per_oc".

    Axes on which dst has size 1 fit any name, and the first name that fits is taken.
    """
    rank = len(dst)
    every, n, c, h, w = set(range(rank)), 0, 1, rank - 2, rank - 1
    varying = {"scalar": set(), "no_broadcast": every, "per_oc": {c}, "per_mb": {n}}
    if rank > 2:
        varying |= {"spatial": {n, c}, "batch": every - {n}, "per_mb_spatial": every - {c}}
        varying |= {"per_w": {w}, "per_mb_w": {n, w}}
    if rank > 3:
        varying |= {"per_hw": {h, w}}
    mask, dst_mask = mask_of_dims(operand), mask_of_dims(dst)
    matches = (name for name, axes in varying.items() if mask_of_axes(axes) & dst_mask == mask)
    return next(matches, "shared_axes")
