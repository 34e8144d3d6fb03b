"""Post-ops, such as relu+add:f32:per_oc, which both notations write nearly alike."""

import math
import re

from primd.schemas.algorithms import BINARY_ALGS
from primd.schemas.base import F32_MAX
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation.draft import Draft, Json
from primd.schemas.notation.policies import operand_mask
from primd.schemas.notation.tokens import extended_real, integer, real
from primd.schemas.post_ops import MAX_POST_OPS

_FORMER_NAMES = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu", "srelu": "soft_relu"}
# The + of 1e+10 separates nothing. The earliest lines had ; between post-ops.
_SEPARATOR = re.compile(r"\+(?![0-9])|;")


def eltwise_function(draft: Draft, name: str, alpha: float, beta: float) -> Json:
    """A spec's alg, alpha and beta. `name` may be from an earlier release of oneDNN."""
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


def add(draft: Draft, text: str) -> None:
    for entry in filter(None, _SEPARATOR.split(text)):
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
    """As many fields as `form` has. Those that `text` leaves out are empty."""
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
    """Adds an operand to the last post-op, and returns the operand's name."""
    if tag == "grouped":
        raise Unsupported("a post-op's grouped operand is not supported; give it a tag")
    name = f"post_op.{len(draft.post_ops) - 1}.{role}"
    draft.broadcast(name, operand_mask(draft, role, policy or "0"))
    draft.lay_out(name, dtype, tag, strides)
    return name
