"""Broadcast masks, and oneDNN's names for them."""

from primd.engine.layout.dtypes import Dims
from primd.schemas.errors import InvalidArgument


def dims_of_mask(mask: int, dims: Dims, field: str) -> Dims:
    if mask >> len(dims):
        raise InvalidArgument(
            f"mask {mask} has a bit past the tensor's {len(dims)} dims; "
            f"use 0 to {2 ** len(dims) - 1}",
            field=field,
        )
    return tuple(n if mask >> dim & 1 else 1 for dim, n in enumerate(dims))


def mask_of_dims(dims: Dims) -> int:
    return sum(1 << dim for dim, n in enumerate(dims) if n != 1)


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
    """The name of the way that `operand` broadcasts to `dst`, whose dims of 1 match either way."""
    rank = len(dst)
    everything, last = (1 << rank) - 1, 1 << (rank - 1)
    names = [("scalar", 0), ("no_broadcast", everything), ("per_oc", 2), ("per_mb", 1)]
    if rank > 2:
        names += [("spatial", 3), ("batch", everything - 1), ("per_mb_spatial", everything - 2)]
        names += [("per_w", last), ("per_mb_w", last + 1)]
    if rank > 3:
        names += [("per_hw", last + last // 2)]
    mask = mask_of_dims(operand)
    matches = (name for name, bits in names if bits & mask_of_dims(dst) == mask)
    return next(matches, "shared_axes")
