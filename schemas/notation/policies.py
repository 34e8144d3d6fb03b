"""benchdnn's names for masks. What a name means depends on the driver and the argument."""

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.draft import Draft
from primd.schemas.notation.tokens import integer

_MASKS = {
    "common": 0,
    "host_scalar": 0,
    "per_oc": 0b10,
    "per_ocic": 0b11,
    "per_dim_0": 0b1,
    "per_dim_1": 0b10,
    "per_dim_01": 0b11,
    "per_dim_2": 0b100,
    "per_dim_3": 0b1000,
    "per_tensor": -1,
}


def operand_mask(draft: Draft, role: str, policy: str) -> int:
    """Of a post-op's operand, over dst's dims."""
    if (draft.kind, role, policy.lower()) == ("layer_normalization", "src1", "per_oc"):
        return 1 << len(draft.dims["dst"]) - 1
    return _usual_mask(policy)


def quantization_mask(draft: Draft, name: str, policy: str) -> int:
    """Of an argument's scales or zero points, over its own dims."""
    rank = len(draft.dims.get(name, ()))
    special: dict[str, int] = {}
    if draft.kind == "matmul" and rank >= 2:
        last = 1 << rank - 1
        special = {"per_oc": last, "per_dim_1": last, "per_ocic": last | last >> 1}
    elif name == "weights" and "src" in draft.dims:
        is_grouped = rank > len(draft.dims["src"])
        special = {"per_oc": 0b11, "per_ocic": 0b111} if is_grouped else {"per_oc": 0b1}
    mask = special.get(policy.lower()) or _usual_mask(policy)
    return draft.clip_mask(f"the quantization of {name}", mask, rank)


def _usual_mask(policy: str) -> int:
    name = policy.lower()
    if name in _MASKS:
        return _MASKS[name]
    if not name.removeprefix("-").isdecimal():
        raise InvalidArgument(f"{brief(policy)} is no mask or policy; {suggestion(name, _MASKS)}")
    return integer(name)
