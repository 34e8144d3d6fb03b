"""From a verbose line's fields to a spec."""

import re

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation import attributes, depthwise, descriptors, post_ops, rnn
from primd.schemas.notation.directions import DIRECTIONS, make_backward
from primd.schemas.notation.draft import Draft, Json, abridged
from primd.schemas.notation.lines import Entry
from primd.schemas.notation.shapes import READERS
from primd.schemas.notation.tokens import bounded, dims, extended_real, integer, real

_INTEGERS = {
    **dict.fromkeys(("concat", "cumulative", "gather", "gather_elements"), (("axis", "axis"),)),
    **dict.fromkeys(("iota", "scatter", "softmax", "top_k"), (("axis", "axis"),)),
    "shuffle": (("axis", "axis"), ("group", "group_size"), ("group_size", "group_size")),
}
_REALS = {
    **{f"{kind}_normalization": (("eps", "epsilon"),) for kind in ("batch", "group", "layer")},
    "lrn": (("alpha", "alpha"), ("beta", "beta"), ("k", "k")),
    "reduction": (("p", "p"), ("eps", "eps")),
}
_ASSUMED: dict[str, Json] = {
    **{f"{kind}_normalization": {"epsilon": 1e-5} for kind in ("batch", "group", "layer")},
    "concat": {"axis": 1},
    "lrn": {"alpha": 1e-4, "k": 1},
    "softmax": {"axis": 1},
}
_HAS_ALG = (
    *("binary", "convolution", "cumulative", "deconvolution", "lrn", "pad"),
    *("pooling", "reduction", "resampling", "scatter", "softmax", "top_k"),
)
_EXTENSION_FIELDS = ("mask", "dtype", "tag", "strides", "offset", "parent", "origin")
# The earliest attributes ended in semicolons, and a wrapped line may have lost a space.
_NEXT_WORD = re.compile(
    r";(?=(?:oscale|scales|zero_points|post_ops|scratchpad_mode):)|(?<=');"
    r"|(?<=[a-z0-9])(?=attr-|alpha:|beta:|axis:)"
)


def kind_of(entry: Entry) -> str:
    return "softmax" if entry.kind == "logsoftmax" else entry.kind.removesuffix("_v2")


def read(entry: Entry) -> tuple[Json, list[str]]:
    """The spec, and what the line does not say and so had to be assumed."""
    kind = "matmul" if entry.kind == "gemm_api" else kind_of(entry)
    if kind not in READERS:
        raise Unsupported(f"primd has no {brief(kind)}; it has: {', '.join(sorted(READERS))}")
    is_backward = entry.propagation in DIRECTIONS
    if not is_backward and not entry.propagation.startswith(("forward", "undef")):
        hint = suggestion(entry.propagation, ("forward_inference", *DIRECTIONS))
        raise Unsupported(f"there is no direction {brief(entry.propagation)}; {hint}")
    draft = Draft(kind, entry.shape)
    field, _, rest = entry.details.partition(",")
    descriptors.read(draft, field, rest)
    words = _words(rest)  # each step below removes those that it reads
    if entry.kind == "logsoftmax":
        words["alg"] = "logsoftmax"
    if entry.kind == "gemm_api":
        _read_leading_dims(draft, words)
    alg = words.get("alg", "")
    if kind == "rnn":
        rnn.from_line(draft, words, is_backward=is_backward)
    _read_options(draft, words)
    draft.complete_dims()
    flags = _flags(words.pop("flags", "")) if kind.endswith("normalization") else ""
    attributes.add_flags(draft, flags, is_backward=is_backward)
    if is_backward and "gradients" in words:  # primd's own, where the direction does not tell
        draft.options["gradients"] = words.pop("gradients").split("+")
    elif is_backward:
        make_backward(draft, entry.propagation, flags, alg)
    second = depthwise.take(draft, words)
    for name in ("oscale", "attr-oscale"):
        if name in words:
            _read_output_scale(draft, words.pop(name))
    for name, value in words.items():
        if not (attributes.add(draft, name, value) or _read_extension(draft, name, value)):
            draft.assumed.append(f"{brief(f'{name}:{value}')} is not known, and is ignored")
    spec = depthwise.graph(draft, second) if second else draft.spec()
    return spec, abridged(draft.assumed)


def _words(text: str) -> dict[str, str]:
    words: dict[str, str] = {}
    spaced = map(bounded, text.replace(",", " ").split())
    for word in (word for joined in spaced for word in _NEXT_WORD.split(joined) if word):
        name, _, value = word.partition(":")
        if words.setdefault(name, value) != value:
            raise InvalidArgument(f"the line has {brief(name)} twice; remove one")
    words.pop("num", None)  # it counts the descriptors
    return words


def _read_options(draft: Draft, words: dict[str, str]) -> None:
    kind, options = draft.kind, draft.options
    for table, number in ((_INTEGERS, integer), (_REALS, real)):
        options |= {
            to: number(words.pop(name)) for name, to in table.get(kind, ()) if name in words
        }
    if kind in _HAS_ALG and "alg" in words:
        draft.set_alg(words.pop("alg"))
    if kind == "eltwise":
        draft.assumed += ["alpha and beta are 0"] * ("alpha" not in words)
        alpha, beta = (extended_real(words.pop(name, "0")) for name in ("alpha", "beta"))
        options |= post_ops.eltwise_function(draft, words.pop("alg", ""), alpha, beta)
    elif kind == "softmax" and "inf_as_zero" in words:
        options["inf_as_zero"] = words.pop("inf_as_zero") != "0"
    elif kind == "cumulative":
        options |= {name: words.pop(name, "0") != "0" for name in ("exclusive", "reverse")}
    elif kind == "pad":
        before = options["padding_l"] = dims(words.pop("padding_l", ""))
        extents = zip(draft.dims["dst"], draft.dims["src"], before, strict=False)
        options["padding_r"] = [padded - n - width for padded, n, width in extents]
        draft.dims["value"] = [1] * len(before)
    elif kind == "attention":
        if words.pop("score_post_ops", "0") != "0":
            raise Unsupported("this attention was fused from a graph's steps; give that graph")
        options["causal"] = words.pop("causal", "none")
        options |= {"scale": real(words.pop("scale"))} if "scale" in words else {}
    elif kind == "top_k":
        options["k"] = integer(words.pop("k", ""))
    elif kind == "sum" and "coefficients" in words:
        options["coefficients"] = list(map(real, words.pop("coefficients").split(":")))
    elif kind == "sum":
        draft.assumed.append("the coefficients are 1")
    elif kind == "pooling" and words.pop("ceil_mode", "0") != "0":
        options |= {"ceil_mode": True, "padding_r": dims(words.pop("padding_r", ""))}
    elif kind == "pooling" and max(options["padding_r"]) > 0:
        least = [max(n, 0) for n in options["padding_r"]]
        draft.assumed.append(f"padding_r is {least}, the least that gives dst")
    for option, value in _ASSUMED.get(kind, {}).items():
        if option not in options:
            options[option] = value
            draft.assumed.append(f"{option} is {value}")


def _flags(text: str) -> str:
    """As letters. The earliest lines gave a bit mask."""
    if not text.isdecimal():
        return text
    if (mask := integer(text)) >= 8:
        raise InvalidArgument(f"flags:{mask} has a bit that is not known; use G, C, H, M, R or A")
    return "".join(flag for bit, flag in enumerate("GSR") if mask >> bit & 1)


def _read_output_scale(draft: Draft, text: str) -> None:
    """The older oscale multiplied the product, and so is a scale on one of its factors."""
    mask, colon, value = text.strip(";").partition(":")
    owner = "wei" if "weights" in draft.dims else "src"
    policy = "per_oc" if owner == "wei" and mask != "0" else mask
    attributes.add(draft, "scales", f"{owner}:{policy}{colon}{value}")


def _read_extension(draft: Draft, key: str, value: str) -> bool:
    """What primd's own lines add, such as src.offset:2. False if `key` is no such thing."""
    name, _, field = key.rpartition(".")
    if not name or field not in _EXTENSION_FIELDS:
        return False
    if name not in draft.mds:
        raise InvalidArgument(f"{brief(key)} names no argument of this line; remove it")
    md = draft.mds[name]
    if field == "mask":
        draft.broadcast(name, integer(value))
        md["dtype"] = "f32"
    elif field in ("strides", "parent", "origin"):
        md[field] = dims(value)
    else:
        md[field] = integer(value) if field == "offset" else value
    if field in ("strides", "tag"):  # either replaces the other
        md.pop("tag" if field == "strides" else "strides", None)
    return True


def _read_leading_dims(draft: Draft, words: dict[str, str]) -> None:
    """A gemm's line has lda and ldb where its matrices are not dense, and never has ldc."""
    for word, name in (("lda", "src"), ("ldb", "weights")):
        if word in words:
            strides, md = [integer(words.pop(word)), 1], draft.mds[name]
            md["strides"] = strides[::-1] if md.pop("tag", "") == "ba" else strides
