"""Recurrent layers in both notations. Their options decide which tensors there are."""

import re

from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.draft import Draft
from primd.schemas.notation.tokens import integer
from primd.schemas.ops.rnn import LONG_DIRECTIONS, directions_of, gates_of

# The labels of verbose lines, in their order.
LABELS = {
    **{name: name for name in ("src_layer", "src_layer_attention", "src_iter", "src_iter_c")},
    "weights_layer": "wei_layer",
    "weights_iter": "wei_iter",
    "weights_peephole": "wei_peephole",
    "weights_projection": "wei_proj",
    **{name: name for name in ("bias", "lengths", "dst_layer", "dst_iter", "dst_iter_c")},
}
_FLOATS = re.compile(r"(f32|bf16|f16)(f32)?")
_BYTES = re.compile(r"(f32|[su]8)([su]8)(f32|[su]8)(f32|[su]8)")
# Over the gates and the output channels. A projection has no gates.
_PER_OC_MASKS = {"weights_layer": 0b11000, "weights_iter": 0b11000, "weights_projection": 0b1000}


def from_benchdnn(draft: Draft, options: dict[str, str]) -> None:
    _set_cell(draft, options.get("alg", "vanilla_rnn"), options.get("direction", "left2right"))
    is_plain = draft.options["alg"] == "vanilla_rnn"
    _set_activation(draft, options.get("activation", "relu" if is_plain else "undef"))
    sizes, alg = draft.options["sizes"], draft.options["alg"]
    sizes |= {name: n for name in ("l", "t", "mb") if (n := integer(options.get(name, "0")))}
    tags = options.get("tag", "any:any:any").split(":")
    if len(tags) != 3:
        raise InvalidArgument("write --tag as SRC:WEIGHTS:DST, such as tnc:ldigo:tnc")
    tag_of = {
        "src_layer": tags[0],
        "weights_layer": tags[1],
        "weights_iter": tags[1],
        "dst_layer": tags[2],
    }
    present = {
        "src_layer_attention": alg.endswith("augru"),
        **dict.fromkeys(("src_iter_c", "dst_iter_c"), alg == "vanilla_lstm"),
        "weights_peephole": _is_true(options, "with-peephole"),
        "weights_projection": _is_true(options, "with-projection"),
    }
    for name, dtype in _dtypes(options.get("cfg", "f32")).items():
        if present.get(name, True):
            draft.lay_out(name, dtype, tag_of.get(name, ""))
    _add_dims(draft)
    scaling = dict.fromkeys(("weights_layer", "weights_iter"), options.get("scaling", ""))
    _quantize(draft, scaling | {"weights_projection": options.get("scaling-proj", "")})
    if _is_true(options, "skip-nonlinear"):
        draft.assumed.append("the activations are not linear, in spite of --skip-nonlinear")
    if not _is_true(options, "trivial-strides", "true"):
        draft.assumed.append("the tensors are dense, in spite of --trivial-strides")
    _note_flags(draft, options.pop("flags", ""), options.get("prop", "").upper().startswith("BWD"))


def from_line(draft: Draft, words: dict[str, str], *, is_backward: bool) -> None:
    """The descriptors have been read. It removes the words that it reads."""
    _set_cell(draft, words.pop("alg", ""), words.pop("direction", "left2right"))
    _set_activation(draft, words.pop("activation", "undef"))
    alg, lacks_c = draft.options["alg"], words.pop("src_iter_c", "") == "none"
    implied = ["src_layer_attention"] * alg.endswith("augru")
    if alg == "vanilla_lstm":
        implied += ["dst_iter_c", *["src_iter_c"] * ("src_iter" in draft.mds and not lacks_c)]
    for name in ("src_layer", "weights_layer", "weights_iter", *implied):
        draft.mds.setdefault(name, {})
    _add_dims(draft)
    if words.pop("rnn_data_qparams", None) is not None:
        _quantize(draft, {})
    _note_flags(draft, words.pop("flags", ""), is_backward)


def _set_cell(draft: Draft, alg: str, direction: str) -> None:
    short = {long: name for name, long in LONG_DIRECTIONS.items()}
    draft.options |= {
        "alg": alg.lower(),
        "direction": short.get(direction.lower(), direction.lower()),
    }


def _set_activation(draft: Draft, activation: str) -> None:
    if activation.lower() == "undef":
        return
    if draft.options["alg"] == "vanilla_rnn":
        draft.options["activation"] = activation.lower()
    else:
        draft.assumed.append(f"the activation {brief(activation)} is only for a vanilla rnn")


def _is_true(options: dict[str, str], name: str, default: str = "false") -> bool:
    if (word := options.get(name, default).lower()) not in ("true", "false", "1", "0"):
        raise InvalidArgument(f"--{name} is {brief(word)}; use true or false")
    return word in ("true", "1")


def _dtypes(configuration: str) -> dict[str, str]:
    dtypes = {name: "f32" for name in LABELS if name != "lengths"}
    if found := _BYTES.fullmatch(configuration):
        states = dict(
            zip(("src_iter", "src_layer", "dst_iter", "dst_layer"), found.groups(), strict=True)
        )
        return dtypes | states | dict.fromkeys(_PER_OC_MASKS, "s8")
    if not (found := _FLOATS.fullmatch(configuration)):
        raise InvalidArgument(
            f"--cfg={brief(configuration)} is not known; use f32, bf16 or u8u8u8u8"
        )
    in_f32 = ["weights_peephole", "weights_projection"]
    in_f32 += ["src_iter_c", "dst_iter_c", "bias"] if found[2] else []
    return {name: "f32" if name in in_f32 else found[1] for name in dtypes}


def _add_dims(draft: Draft) -> None:
    sizes, alg = draft.options.pop("sizes"), draft.options["alg"]
    steps, batch, hidden, outputs = (sizes[name] for name in ("t", "mb", "dhc", "dic"))
    if outputs != hidden and "weights_projection" not in draft.mds:
        message = f"dic{outputs} differs from dhc{hidden}, which needs a projection"
        raise InvalidArgument(message, field="weights_projection")
    direction, gates = draft.options["direction"], gates_of(alg)
    stack = [sizes["l"], directions_of(direction)]
    dims = {
        "src_layer": [steps, batch, sizes["slc"]],
        "src_layer_attention": [steps, batch, 1],
        "src_iter": [*stack, batch, sizes["sic"]],
        "weights_layer": [*stack, sizes["slc"], gates, hidden],
        "weights_iter": [*stack, sizes["sic"], gates, hidden],
        "weights_peephole": [*stack, 3, hidden],
        "weights_projection": [*stack, hidden, outputs],
        "bias": [*stack, gates + alg.startswith("lbr"), hidden],
        "lengths": [batch],
        "dst_layer": [steps, batch, outputs * (2 if direction == "concat" else 1)],
        "dst_iter": [*stack, batch, outputs],
        **{name: [*stack, batch, hidden] for name in ("src_iter_c", "dst_iter_c")},
    }
    draft.dims |= {name: dims[name] for name in draft.mds if name in dims}


def _quantize(draft: Draft, scaling: dict[str, str]) -> None:
    """oneDNN has one scale and one shift for all the 8-bit data."""
    scales, zero_points = draft.quantization["scales"], draft.quantization["zero_points"]
    for name, md in draft.mds.items():
        policy = scaling.get(name, "").lower()
        if policy not in ("", "none", "common", "per_tensor", "per_oc"):
            raise InvalidArgument(f"there is no scaling {brief(policy)}; use common or per_oc")
        if md.get("dtype") in ("u8", "s8"):
            scales[name] = _PER_OC_MASKS[name] if policy == "per_oc" else 0
            zero_points |= {name: 0} if md["dtype"] == "u8" else {}
    if scales:
        draft.assumed.append("the scales are inputs, and are the reciprocals of oneDNN's")
    elif any(policy.lower() not in ("", "none") for policy in scaling.values()):
        draft.assumed.append("there are no scales, as --scaling is only for 8-bit weights")


def _note_flags(draft: Draft, flags: str, is_backward: bool) -> None:
    if flags not in ("", "O", "undef"):
        raise InvalidArgument(f"there is no flag {brief(flags)} for an rnn; use O")
    if is_backward and flags != "O":
        draft.assumed.append("the gradients of the weights start from 0, as with the flag O")
