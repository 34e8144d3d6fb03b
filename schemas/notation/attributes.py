"""A primitive's attributes and flags, which both notations write nearly alike."""

import re

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation import post_ops
from primd.schemas.notation.draft import Draft, Json
from primd.schemas.notation.policies import quantization_mask
from primd.schemas.notation.tokens import bounded, dims, real

_FLAGS = {"G": "use_global_stats", "C": "use_scale", "H": "use_shift", "M": "rms"}
_DEFAULT_DTYPES = {"scales": "f32", "zero_points": "s32"}
# The + of 1e+10 separates nothing. The earliest lines had ; or _ between arguments.
_NEXT_ARGUMENT = re.compile(r"\+(?![0-9])|;|_(?=src|wei|dst)")
_GROUPS = re.compile(r"[0-9]++x[0-9x]++")
_MODES = {"mx": "mx", "dynamic_mx": "mx", "dynamic_fp": "dynamic_fp"}
_VALUE = re.compile(r"[-+.0-9*]")


def add(draft: Draft, name: str, value: str) -> bool:
    """False if `name` is no attribute."""
    value = bounded(value).strip("'\";")
    match name.removeprefix("attr-").replace("-", "_"):
        case "post_ops":
            post_ops.add(draft, value)
        case "scales" | "zero_points" as field:
            for entry in filter(None, _NEXT_ARGUMENT.split(value)):
                _add_quantization(draft, field, entry)
        case "fpmath" | "fpmath_mode" | "acc_mode" | "acc":
            if value.lower().partition(":")[0] != "strict":
                draft.assumed.append(f"arithmetic is strict, in spite of {name} {brief(value)}")
        case "runtime_dims_masks" | "runtime_dim_mask":
            if value.strip("0:"):
                draft.assumed.append(f"all dims are fixed at creation, in spite of {name}")
        case "rounding_mode" if all(x.lower().endswith(":environment") for x in value.split("+")):
            pass  # the default
        case "dropout" if value in ("0", "0.0"):
            pass
        case "precomputed_reductions":
            draft.assumed.append(f"src's sums are computed from src, in spite of {name}")
        case "rounding_mode" | "dropout":
            raise Unsupported(f"{name} is not supported; remove it")
        case "scratchpad" | "scratchpad_mode" | "deterministic":
            pass  # primd owns its scratch, and is always deterministic
        case _:
            return False
    return True


def add_flags(draft: Draft, flags: str, *, is_backward: bool) -> None:
    """The flags of a normalization. R fuses a relu, and A an add and a relu."""
    flags = flags.replace("R", "") if "A" in flags else flags
    for flag in dict.fromkeys(flags.replace("S", "CH")):
        if flag in _FLAGS:
            draft.options[_FLAGS[flag]] = True
        elif flag in "RA":
            post_ops.add(draft, "add:f32:per_tensor+relu" if flag == "A" else "relu")
            if flag == "A" and is_backward:  # its gradient is laid out as src's is
                draft.mds["post_op.0.src1"] = dict(draft.mds["src"])
        else:
            raise InvalidArgument(f"there is no flag {brief(flag)}; use G, C, H, M, R or A")


def _add_quantization(draft: Draft, field: str, entry: str) -> None:
    """ARGUMENT:MASK, and then any of a value, a dtype, groups and a mode."""
    label, policy, *rest = entry.split(":", 6) if ":" in entry else (entry, "0")
    source = {"src": "src0"} if draft.kind == "binary" else {"src0": "src"}
    name = {"wei": "weights", **source}.get(
        label, label.replace("msrc", "src.").replace("wei_", "weights_")
    )
    if name not in draft.mds:
        hint = suggestion(label, (x.replace("weights", "wei") for x in draft.mds))
        raise InvalidArgument(f"{field} names {brief(label)}, which is no argument here; {hint}")
    if policy.lower() in _MODES:
        policy, rest = "per_tensor", [*rest, policy.lower()]
    given: Json = {"mask": quantization_mask(draft, name, policy)}
    note = f"the values of the {field.replace('_', ' ')} are any"
    for part in filter(None, rest):
        if part in ("*", "1x1", "host_scalar"):
            continue
        if part in _MODES:
            given["mode"] = _MODES[part]
        elif _GROUPS.fullmatch(part):
            is_vector = len(draft.dims.get(name, ())) == 1  # a line always has two groups
            given["groups"] = dims(part.removeprefix("1x") if is_vector else part)
        elif _VALUE.match(part):
            note = f"{field}.{name} is an input; send {real(part):.9g} for it"
        elif "dtype" in given:
            message = f"{brief(entry)} has several dtypes; give ARGUMENT:MASK:VALUE:DT"
            raise InvalidArgument(message)
        else:
            given["dtype"] = part
    draft.assumed += [note] * ("mode" not in given)
    if given.get("dtype") == _DEFAULT_DTYPES[field]:
        del given["dtype"]
    draft.quantization[field][name] = given if len(given) > 1 else given["mask"]
