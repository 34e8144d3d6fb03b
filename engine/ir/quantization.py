"""The shape rules of scales and zero points."""

import math
from collections.abc import Mapping

from primd.engine.layout.broadcast import dims_of_mask, mask_of_dims
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.schemas.errors import InvalidArgument, Unsupported
from primd.schemas.ops.base import Spec
from primd.schemas.quantization import Quantization

COMPUTED_SCALES = "scales.dst"  # an output, if its mode is not "given"
_SCALES = (DType.f32, DType.bf16, DType.f16, DType.f8_e4m3, DType.f8_e5m2, DType.e8m0)
_ZERO_POINTS = (DType.s32, DType.s8, DType.u8, DType.s4, DType.u4)


def checked(
    argument: str, entry: Quantization, owner: Memory, rank: int, sent: Memory | None
) -> tuple[Quantization, Memory]:
    """The canonical entry, and the descriptor of its values.

    The mask counts the last `rank` dims of `owner`, which are those that the spec gave.
    """
    if entry.mode != "given" and argument != COMPUTED_SCALES:
        message = f"only dst's scales can be computed; remove the mode of {argument}"
        raise InvalidArgument(message, field=f"{argument}.mode")
    if len(entry.groups) > rank:
        message = f"{argument} has {len(entry.groups)} groups for {rank} dims; give fewer"
        raise InvalidArgument(message, field=f"{argument}.groups")
    dims = (1,) * (owner.rank - rank) + dims_of_mask(entry.mask, owner.dims[-rank:], argument)
    sizes = group_sizes(entry, owner.rank)
    for dim, (extent, size) in enumerate(zip(owner.dims, sizes, strict=True)):
        if size > 1 and extent % size:
            raise InvalidArgument(
                f"{argument} has groups of {size} along dim {dim} of {list(owner.dims)}; use a "
                f"size that divides {extent}, or pad the tensor",
                field=f"{argument}.groups",
            )
    counts = tuple(
        n if size == 1 or n == 1 else n // size for n, size in zip(dims, sizes, strict=True)
    )
    groups = [1 if size == 1 or n == 1 else size for n, size in zip(counts, sizes, strict=True)]
    while len(groups) > 2 and groups[0] == 1:  # oneDNN writes two
        del groups[0]
    dtype, usual = _dtype(argument, entry, sent)
    canonical = {
        "mask": mask_of_dims(counts),
        "groups": tuple(groups) if max(groups) > 1 else (),
        "dtype": None if dtype == usual else str(dtype),
    }
    return entry.model_copy(update=canonical), Memory.dense((math.prod(counts),), dtype)


def group_sizes(entry: Quantization, rank: int) -> Dims:
    """One size for each dim. The entry's are those of the last dims."""
    return (1,) * (rank - len(entry.groups)) + entry.groups


def _dtype(argument: str, entry: Quantization, sent: Memory | None) -> tuple[DType, DType]:
    """The dtype that is declared, or else sent; and the default, which a canonical spec omits."""
    choices: tuple[DType, ...] = _SCALES if argument.startswith("scales.") else _ZERO_POINTS
    usual = DType.e8m0 if entry.mode == "mx" else choices[0]
    if entry.dtype is None:
        return sent.dtype if sent and sent.dtype in choices else usual, usual
    choices = (DType.e8m0,) if entry.mode == "mx" else choices
    if entry.dtype not in choices:
        message = f"{argument} cannot be {entry.dtype}; use one of: {', '.join(choices)}"
        raise InvalidArgument(message, field=f"{argument}.dtype")
    return DType(entry.dtype), usual


def check_computed_scales(spec: Spec, outputs: Mapping[str, Memory]) -> None:
    if COMPUTED_SCALES not in outputs or spec.kind == "graph":
        return
    field, dst = f"{COMPUTED_SCALES}.mode", outputs["dst"].dtype
    if spec.kind not in ("inner_product", "matmul", "reorder"):
        raise Unsupported(f"a {spec.kind} computes no scales; follow it by a reorder", field=field)
    if "dst" in spec.zero_points:
        message = "computed scales go with no zero point; remove that of dst"
        raise Unsupported(message, field="zero_points.dst")
    if dst.bits > 8 or dst in (DType.boolean, DType.e8m0):
        message = f"scales are computed for a dst of 8 or 4 bits, not {dst}; name such a dtype"
        raise Unsupported(message, field="dst.dtype")
