"""Post-ops, quantization and the other attributes, which both notations write nearly alike."""

import math
import re

from primd.schemas.algorithms import BINARY_ALGS
from primd.schemas.base import F32_MAX, suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation.directions import gradients_of
from primd.schemas.notation.draft import Draft, Json
from primd.schemas.notation.policies import operand_mask, quantization_mask
from primd.schemas.notation.tokens import bounded, dims, extended_real, integer, real
from primd.schemas.post_ops import MAX_POST_OPS

_FLAGS = {"G": "use_global_stats", "C": "use_scale", "H": "use_shift", "M": "rms"}
_FORMER_NAMES = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu", "srelu": "soft_relu"}
_DEFAULT_DTYPES = {"scales": "f32", "zero_points": "s32"}
# The + of 1e+10 divides nothing. The earliest attributes were divided by ; and _.
_NEXT_POST_OP = re.compile(r"\+(?![0-9])|;")
_NEXT_ARGUMENT = re.compile(r"\+(?![0-9])|;|_(?=src|wei|dst)")
_GROUPS = re.compile(r"[0-9]++x[0-9x]++")
_MODES = {"mx": "mx", "dynamic_mx": "mx", "dynamic_fp": "dynamic_fp"}
_VALUE = re.compile(r"[-+.0-9*]")


def add(draft: Draft, name: str, value: str) -> bool:
    """False if `name` is no attribute."""
    value = bounded(value).strip("'\";")
    match name.removeprefix("attr-").replace("-", "_"):
        case "post_ops":
            _add_post_ops(draft, value)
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
    """A normalization's."""
    flags = flags.replace("R", "") if "A" in flags else flags  # which has the relu too
    for flag in dict.fromkeys(flags.replace("S", "CH")):
        if flag in _FLAGS:
            draft.options[_FLAGS[flag]] = True
        elif flag in "RA":
            _add_post_ops(draft, "add:f32:per_tensor+relu" if flag == "A" else "relu")
            if flag == "A" and is_backward:  # its gradient is laid out as src's is
                draft.mds["post_op.0.src1"] = dict(draft.mds["src"])
        else:
            raise InvalidArgument(f"there is no flag {brief(flag)}; use G, C, H, M, R or A")


def add_direction(draft: Draft, direction: str, flags: str, alg: str) -> None:
    """Makes it a backward pass. The `flags` have been added, and `alg` is as it was spelled."""
    if draft.kind == "shuffle" and draft.mds["src"].get("dtype") in ("s32", "s8", "u8"):
        _invert_shuffle(draft)
        return
    inputs = [name for name in draft.mds if not name.startswith("dst")]
    inputs += [name for name in ("scale", "shift") if draft.options.get(f"use_{name}")]
    gradients = gradients_of(direction, inputs)
    if not gradients:
        raise InvalidArgument(f"this {draft.kind} has no gradient for {direction}; use another")
    draft.options["gradients"] = gradients + ["post_op.0.src1"] * ("A" in flags)
    if draft.kind == "eltwise" and alg.lower().removesuffix("_for_bwd").endswith("_dst"):
        draft.options["use_dst"] = True


def _invert_shuffle(draft: Draft) -> None:
    """Integers have no gradient, but oneDNN's backward shuffle only moves them."""
    dims, axis, size = (
        draft.dims["src"],
        draft.options.get("axis", 1),
        draft.options.get("group_size", 0),
    )
    if -len(dims) <= axis < len(dims) and 0 < size <= dims[axis] and dims[axis] % size == 0:
        draft.options["group_size"] = dims[axis] // size
    draft.assumed.append("it is the inverse shuffle, so diff_dst is src, and diff_src is dst")


def eltwise_function(draft: Draft, name: str, alpha: float, beta: float) -> Json:
    """Also under the names that earlier releases of oneDNN had."""
    alg = name.lower().removeprefix("eltwise_").removesuffix("_for_bwd")
    alg = alg.removesuffix("_dst").removesuffix("_use")
    alg = _FORMER_NAMES.get(alg, alg)
    if alg in ("bounded_relu", "brelu"):
        alg, alpha, beta = "clip", 0.0, alpha
    elif alg == "logsigmoid":
        alg, alpha = "soft_relu", -1.0
    elif alg == "soft_relu" and alpha == 0:  # it once had no alpha
        alpha = 1.0
        draft.assumed.append("soft_relu's alpha is 1, in the place of 0")
    if alg in ("clip", "clip_v2") and (math.isinf(alpha) or math.isinf(beta)):
        if (alpha, beta) == (0, math.inf):
            return {"alg": "relu"}
        alpha, beta = (min(max(bound, -F32_MAX), F32_MAX) for bound in (alpha, beta))
        draft.assumed.append(f"{alg}'s infinite bound is the largest finite f32")
    return {"alg": alg, "alpha": alpha, "beta": beta}


def _add_post_ops(draft: Draft, text: str) -> None:
    for entry in filter(None, _NEXT_POST_OP.split(text)):
        if len(draft.post_ops) >= MAX_POST_OPS:
            raise InvalidArgument(f"there are over {MAX_POST_OPS} post-ops; give fewer")
        name, _, rest = entry.partition(":")
        alg = name.lower().removeprefix("binary_")
        if alg == "sum":
            scale, zero_point, dtype = _fields(rest, "SCALE:ZERO_POINT:DT")
            op = {"kind": "sum", "scale": real(scale or "1")}
            op["zero_point"] = integer(zero_point or "0")
            draft.post_ops.append(op | ({"dtype": dtype} if dtype not in ("", "undef") else {}))
        elif alg == "prelu":
            _add_prelu(draft, *_fields(rest, "MASK"))
        elif alg in BINARY_ALGS:
            _add_binary(draft, alg, rest)
        elif alg.startswith("dw"):
            raise Unsupported("give one depthwise post-op, like dw:k3s1p1; use a graph for more")
        else:
            alpha, beta, scale = _fields(rest, "ALPHA:BETA:SCALE")
            parameters = extended_real(alpha or "0"), extended_real(beta or "0")
            draft.post_ops.append({"kind": "eltwise", **eltwise_function(draft, name, *parameters)})
            if real(scale or "1") != 1:
                draft.post_ops.append({"kind": "eltwise", "alg": "linear", "alpha": real(scale)})


def _fields(text: str, form: str, separator: str = ":") -> list[str]:
    """One for each of `form`'s, and empty where left out."""
    count = form.count(separator) + 1
    fields = text.split(separator, count)
    if any(fields[count:]):
        raise InvalidArgument(f"a post-op has too many fields in {brief(text)}; give {form}")
    return (fields + [""] * count)[:count]


def _add_prelu(draft: Draft, policy: str) -> None:
    draft.post_ops.append({"kind": "prelu"})
    name = _add_operand(draft, "weights", "f32", policy)
    extents = draft.dims[name]
    if math.prod(extents[1:2]) > 1 and math.prod(extents[2:]) > 1:
        draft.assumed.append(f"{name} is not channels-last, as oneDNN's would be")


def _add_binary(draft: Draft, alg: str, text: str) -> None:
    draft.post_ops.append({"kind": "binary", "alg": alg})
    first, _, second = text.partition(":")
    condition = ""
    if alg == "select" and "." in first:  # benchdnn's spelling
        operand, condition = _fields(first, "DT.MASK.TAG.STRIDES", "."), second
    else:
        operand = _fields(text, "DT:MASK:TAG:STRIDES")
    _add_operand(draft, "src1", *operand)
    if alg == "select":
        _add_operand(draft, "src2", "s8", *_fields(condition or "per_tensor", "MASK.TAG", "."))


def _add_operand(
    draft: Draft, role: str, dtype: str, policy: str, tag: str = "", strides: str = ""
) -> str:
    """Of the last post-op. Returns its name."""
    if tag == "grouped":
        raise Unsupported("a post-op's grouped operand is not supported; give it a tag")
    name = f"post_op.{len(draft.post_ops) - 1}.{role}"
    draft.broadcast(name, operand_mask(draft, role, policy or "0"))
    draft.lay_out(name, dtype, tag, strides)
    return name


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
