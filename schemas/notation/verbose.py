"""From a verbose line's fields to a spec."""

import re

from schemas.errors import InvalidArgument, Unsupported, brief
from schemas.notation.draft import Draft, Json, eltwise_function
from schemas.notation.lines import Entry
from schemas.notation.shapes import READERS
from schemas.notation.tokens import dims, integer, real

_LABELS = {"src": "src", "data": "src", "in": "src", "wei": "weights", "bia": "bias"}
_LABELS |= {"dst": "dst", "out": "dst", "indices": "indices"}
# Since v1.0: src_f32::blocked:ab:f0, then src:f32::blocked:ab:8x1:f0.
# Before: fsrc:nchw, in:f32_nchw.
_MD = re.compile(
    r"([a-z_]+?)[:_](undef|bf16|[a-z][0-9]\w*):(\w*):(\w+):(\w*):(?:([0-9x*]*):)?(?:f[0-9]+)?(?::[a-z0-9.]+)*(?:_mask([0-9]+))?"
)
_EARLY_MD = re.compile(r"\b(?:f([a-z]+):|(in|out):([a-z0-9]+)_)(\w+)(?=[ ,]|$)")
_OPTIONS = {"axis": "axis", "group": "group_size", "group_size": "group_size"}
_ASSUMED: dict[str, Json] = {
    **{f"{kind}_normalization": {"epsilon": 1e-5} for kind in ("batch", "group", "layer")},
    "concat": {"axis": 1},
    "lrn": {"alpha": 1e-4, "k": 1},
    "softmax": {"axis": 1},
}


def kind_of(entry: Entry) -> str:
    return "softmax" if entry.kind == "logsoftmax" else entry.kind.removesuffix("_v2")


def read(entry: Entry) -> tuple[Json, list[str]]:
    """The spec, and what the line does not say and so had to be assumed."""
    kind = kind_of(entry)
    if kind not in READERS:
        raise Unsupported(f"primd has no {brief(kind)}; it has: {', '.join(sorted(READERS))}")
    if not entry.propagation.startswith(("forward", "undef")):
        raise Unsupported(
            f"{brief(entry.propagation)} is not a forward pass, and primd runs only those"
        )
    draft = Draft(kind, entry.shape)
    rest = _read_descriptors(draft, entry.details)
    words = dict(word.partition(":")[::2] for word in re.split("[ ,]+", _spaced(rest)) if word)
    _read_auxiliary(draft, words, entry)
    _read_attributes(draft, words)
    for key, value in words.items():
        _read_addition(draft, key, value)
    for option, value in _ASSUMED.get(kind, {}).items():
        if option not in draft.options:
            draft.options[option] = value
            draft.assumed.append(f"{option} is {value}")
    return draft.spec(), draft.assumed


def _spaced(text: str) -> str:
    """The earliest attributes ended in semicolons."""
    return re.sub(r";(?=(oscale|scales|zero_points|post_ops|scratchpad_mode):)|(?<=');", " ", text)


def _read_descriptors(draft: Draft, details: str) -> str:
    """Returns the rest of the details."""
    field, _, rest = details.partition(",")
    found = [m.groups("") for m in _MD.finditer(field)]
    if not found:
        found = [
            (a or b, dtype, "", "blocked", tag, "", "")
            for a, b, dtype, tag in _EARLY_MD.findall(field)
        ]
        draft.assumed += ["the tensors are f32"] * any(not md[1] for md in found)
    found = [md for md in found if md[0] in _LABELS and "undef" not in (md[1], md[3], md[4])]
    sources = sum(_LABELS[md[0]] == "src" for md in found)
    if draft.kind == "sum":
        draft.set_sources(
            sources
            if sources > 1
            else min(integer(x[1]), 1024)
            if (x := re.search(r"num:(\d+)", rest))
            else 1
        )
        draft.mds |= {name: {} for name in draft.dims if name.startswith("src.")}
    pattern = {"binary": "src{}", "concat": "src.{}", "sum": "src.{}"}.get(draft.kind, "src")
    for index, (label, dtype, properties, form, tag, strides, mask) in enumerate(found):
        name = pattern.format(index) if _LABELS[label] == "src" else _LABELS[label]
        if form not in ("blocked", "any") or tag in ("blocked", "wino_fmt") or "*" in strides:
            draft.assumed.append(f"{name} is row-major, in the place of a private layout")
            tag = strides = ""
        if "0" in properties and f"{name}.o" not in rest:
            draft.assumed.append(f"{name} starts at offset 0")
        for each in (name, "dst") if label == "data" else (name,):
            draft.lay_out(each, dtype, tag.removesuffix("_s8s8"), strides)
        if name == "bias" and draft.kind == "matmul":
            draft.masks["bias"] = integer(mask) if mask else 1 << len(draft.dims["dst"]) >> 1
    return rest


def _read_auxiliary(draft: Draft, words: dict[str, str], entry: Entry) -> None:
    kind, options, alg = draft.kind, draft.options, words.get("alg", "")
    reals = {
        name: real(words[name]) for name in ("alpha", "beta", "k", "p", "eps") if name in words
    }
    options |= {option: integer(words[name]) for name, option in _OPTIONS.items() if name in words}
    if kind == "eltwise":
        options |= eltwise_function(alg, reals.get("alpha", 0), reals.get("beta", 0))
        draft.assumed += ["alpha and beta are 0"] * ("alpha" not in reals)
    elif kind.endswith("normalization"):
        options |= {"epsilon": reals["eps"]} if "eps" in reals else {}
        flags = words.get("flags", "")
        if flags.isdecimal():  # a bit mask, at first
            flags = "".join(flag for bit, flag in enumerate("GSR") if integer(flags) >> bit & 1)
        draft.set_flags(flags)
    elif kind == "softmax":
        logarithm = alg == "softmax_log" or "logsoftmax" in (alg, entry.kind)
        options["alg"] = "logsoftmax" if logarithm else "softmax"
        options["inf_as_zero"] = "inf_as_zero" in words or alg.endswith("inf_as_zero")
    elif kind == "sum":
        given = words.get("coefficients")
        options |= {"coefficients": list(map(real, given.split(":")))} if given else {}
        draft.assumed += ["the coefficients are 1"] * (not given)
    elif kind in ("binary", "lrn", "pooling", "reduction", "resampling"):
        options |= reals | {
            "alg": {"pooling_avg": "avg_exclude_padding"}.get(alg, alg.removeprefix("binary_"))
        }
        if "ceil_mode" in words:
            options |= {"ceil_mode": True, "padding_r": dims(words.get("padding_r", ""))}
        elif any(options.get("padding_r", ())):
            draft.assumed.append(f"padding_r is {options['padding_r']}, the least that gives dst")


def _read_attributes(draft: Draft, words: dict[str, str]) -> None:
    for name, value in words.items():
        attribute = name.removeprefix("attr-").replace("-", "_")
        if attribute == "post_ops":
            draft.add_post_ops(value)
        elif attribute in ("scales", "zero_points", "oscale"):
            if attribute == "oscale":  # it scaled the product, as a scale on a factor does now
                owner = "wei" if "weights" in draft.dims else "src"
                policy = (
                    "per_oc"
                    if owner == "wei" and not value.startswith("0")
                    else value.partition(":")[0]
                )
                attribute, value = "scales", f"{owner}:{policy.strip(';')}"
            draft.add_quantization(attribute, value)
            draft.assumed.append(f"the values of the {attribute.replace('_', ' ')} are any")
        elif attribute in ("dropout", "rounding_mode"):
            raise Unsupported(f"{name} is not supported; remove it")


def _read_addition(draft: Draft, key: str, value: str) -> None:
    """What primd's own lines add, such as src.offset:2 or post_op.0.src2.mask:3."""
    name, _, field = key.rpartition(".")
    if not name:
        return
    if name not in draft.mds:
        raise InvalidArgument(f"{brief(key)} names no argument of this line; remove it")
    md = draft.mds[name]
    if field == "mask":
        draft.masks[name], md["dtype"] = integer(value), "f32"
    elif field in ("strides", "parent", "origin"):
        md[field] = dims(value)
        if field == "strides":
            md.pop("tag", None)
    else:
        md[field] = integer(value) if field == "offset" else value
