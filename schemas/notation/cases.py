"""From one of benchdnn's cases to a spec, with benchdnn's defaults."""

import itertools
import re

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation import attributes, depthwise, post_ops, rnn, sdpa
from primd.schemas.notation.command import Case
from primd.schemas.notation.directions import OF_BENCHDNN, make_backward
from primd.schemas.notation.draft import Draft, Json
from primd.schemas.notation.drivers import ATTRIBUTES, DRIVERS, UNSUPPORTED
from primd.schemas.notation.tokens import extended_real, integer, real

_DEFAULTS: dict[str, Json] = {
    **{f"{kind}_normalization": {"epsilon": 1 / 16} for kind in ("batch", "group", "layer")},
    "concat": {"axis": 1},
    "lrn": {"alpha": 1 / 8192, "beta": 0.75, "k": 1},
    "reduction": {"p": 1},
    "shuffle": {"axis": 1, "group_size": 1},
    "softmax": {"axis": 1},
}
_DEFAULT_ALGS = {
    "binary": "add",
    "lrn": "across",
    "pooling": "max",
    "reduction": "sum",
    "resampling": "nearest",
    "softmax": "softmax",
}
_CONFIGURED_DTYPE = re.compile(r"bf16|f[48]_e[0-9]m[0-9]|[fsu][0-9]{1,2}")
_UNSET_TAGS = ("", "any", "undef", "abx")


def read(case: Case) -> tuple[Json, list[str]]:
    """The spec, and where it departs from the case."""
    options = {name: value for name, value in case.options.items() if value}
    _refuse_unsupported(options)
    draft, direction = Draft(DRIVERS[case.driver].kind, case.shape), _direction(options)
    draft.options = _DEFAULTS.get(draft.kind, {}) | draft.options
    if draft.kind == "rnn":
        rnn.from_benchdnn(draft, options)
    else:
        _describe(draft, options)
    flags = options.get("flags", "")
    attributes.add_flags(draft, flags, is_backward=bool(direction))
    if direction:
        make_backward(draft, direction, flags, options.get("alg", ""))
    second = depthwise.take(draft, options)
    for name in (*ATTRIBUTES, "runtime_dims_masks", "runtime-dim-mask"):
        if name in options:
            attributes.add(draft, name, options[name])
    if options.get("inplace", "false").lower() not in ("false", "0"):
        draft.assumed.append("dst is a buffer of its own, in spite of --inplace")
    return depthwise.graph(draft, second) if second else draft.spec(), draft.assumed


def _describe(draft: Draft, options: dict[str, str]) -> None:
    _set_options(draft, options)
    if batch := integer(options.get("mb", "0")):
        draft.dims |= {name: [batch, *draft.dims[name][1:]] for name in ("src", "dst")}
    _lay_out(draft, options)
    if draft.kind == "attention":
        sdpa.restate(draft, options)
    draft.complete_dims()
    _add_bias(draft, options)


def _direction(options: dict[str, str]) -> str | None:
    """A backward direction as a verbose line names it, or None for a forward pass."""
    given = options.get("dir", options.get("prop", "FWD_B")).upper()
    if given not in (choices := ("FWD_B", "FWD_D", "FWD_I", *OF_BENCHDNN)):
        raise InvalidArgument(f"there is no direction {brief(given)}; {suggestion(given, choices)}")
    return OF_BENCHDNN.get(given)


def _refuse_unsupported(options: dict[str, str]) -> None:
    for name in UNSUPPORTED:
        if name in options:
            raise Unsupported(f"--{name} is not supported; remove it")


def _set_options(draft: Draft, options: dict[str, str]) -> None:
    kind, into = draft.kind, draft.options
    if kind == "eltwise":
        alpha, beta = (extended_real(options.get(name, "0")) for name in ("alpha", "beta"))
        into |= post_ops.eltwise_function(draft, options.get("alg", "relu"), alpha, beta)
    elif alg := options.get("alg", _DEFAULT_ALGS.get(kind)):
        draft.set_alg(alg)
    into |= {name: real(options[name]) for name in ("p", "eps") if name in options}
    for name, option in (("axis", "axis"), ("group", "group_size")):
        if name in options:
            into[option] = integer(options[name])
    if "ss_dt" in options:
        into["scale_shift_dtype"] = options["ss_dt"]
    if "stat_tag" in options:
        draft.note_statistics_tag(options["stat_tag"])
    if kind == "sum":
        counts = (options.get(name, "").count(":") + 1 for name in ("sdt", "stag", "scales"))
        count = max(*counts, 1 if "sdt" in options else 2)
        draft.set_sources(count)
        if "scales" in options:
            scales = [real(scale) for scale in options["scales"].split(":")]
            into["coefficients"] = scales * count if len(scales) == 1 else scales


def _lay_out(draft: Draft, options: dict[str, str]) -> None:
    if "cfg" in options:
        options = options | {"dt": _configured_dtypes(draft, options["cfg"])}
    names = [name for name in draft.mds if name not in ("dst", "src2")]
    sources = [name for name in names if name != "weights" or draft.kind == "prelu"]
    fields: dict[str, dict[str, str]] = {name: {} for name in (*names, "dst")}
    has_condition = draft.is_select or "src2" in draft.dims
    condition: dict[str, str] = {}
    for option, field, owners in (
        *(("dt", "dtype", list(fields)), ("sdt", "dtype", sources), ("ddt", "dtype", ["dst"])),
        *(("tag", "tag", list(fields)), ("stag", "tag", sources), ("wtag", "tag", ["weights"])),
        *(("dtag", "tag", ["dst"]), ("strides", "strides", list(fields))),
    ):
        values = options[option].split(":") if option in options else []
        if has_condition and owners[0] == "src0" and len(values) == len(owners) + 1:
            condition[field] = values.pop(2)
        if len(values) not in (0, 1, len(owners)):
            raise InvalidArgument(
                f"--{option} has {len(values)} parts; "
                f"give 1, or one for each of {', '.join(owners[:8])}"
            )
        for name, value in zip(owners, itertools.cycle(values)):
            fields[name][field] = value
    if has_condition:
        draft.dims.setdefault("src2", draft.dims["src0"])
        fields["src2"] = {"dtype": "s8", "tag": fields["src0"].get("tag", "")} | condition
    if draft.kind == "prelu":
        fields["dst"] = fields["src"]
    if draft.kind in ("concat", "sum") and options.get("dtag", "undef") == "undef":
        _deduce_dst(draft, fields)
    for name, given in fields.items():
        tag = given.get("tag", "")
        if given.get("strides") and tag not in _UNSET_TAGS and tag.islower():
            draft.assumed.append(f"{name} has its strides, in the place of the tag {brief(tag)}")
        draft.lay_out(name, **given)


def _configured_dtypes(draft: Draft, configuration: str) -> str:
    """The older --cfg=u8s8f32, as --dt spells it."""
    dtypes, *variant = re.split("(?<!f[48])_", configuration, maxsplit=1)
    found = _CONFIGURED_DTYPE.findall(dtypes[:24])
    if "".join(found) != dtypes:
        raise InvalidArgument(f"--cfg={brief(configuration)} is not known; use --dt=u8:s8:f32")
    if variant:
        draft.assumed.append(f"the variant {brief(variant[0])} of --cfg is ignored")
    return ":".join(found)


def _deduce_dst(draft: Draft, fields: dict[str, dict[str, str]]) -> None:
    """With no --dtag, benchdnn leaves dst to oneDNN, which gives it the first source's dtype."""
    deduced = fields["src.0"].get("dtype", "f32")
    if (dtype := fields["dst"].setdefault("dtype", deduced)) != deduced:
        draft.assumed.append(f"dst is {brief(dtype)}; benchdnn heeds --ddt only with a --dtag")


def _add_bias(draft: Draft, options: dict[str, str]) -> None:
    dtype = options.get("bia-dt", "undef")
    direction = options.get("dir", "FWD_B").upper()
    if "bias" in draft.dims and direction in ("FWD_B", "BWD_WB"):
        if dtype not in ("undef", "f32"):
            draft.assumed.append(
                f"bias is {brief(dtype)}; under --dir={direction} benchdnn's is f32"
            )
        draft.lay_out("bias", "f32" if dtype == "undef" else dtype)
    elif dtype != "undef":
        draft.lay_out("bias", dtype)
        if draft.kind == "matmul":
            draft.broadcast("bias", integer(options.get("bia_mask", "2")))
    elif "bia_mask" in options:
        draft.assumed.append("there is no bias, since --bia_mask has no --bia-dt")
