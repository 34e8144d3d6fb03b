"""benchdnn's command line."""

import itertools
import math
import re
import shlex

from schemas.base import suggestion
from schemas.errors import InvalidArgument, OverLimit, Unsupported, brief
from schemas.notation.draft import Draft, Json, eltwise_function
from schemas.notation.tokens import integer, real

_MAX_ALTERNATIVES = 256
_WEIGHTED = "dir dt cfg stag wtag dtag strides bia-dt mb"
_CONVERTING = "sdt ddt stag dtag strides"
# Each driver's kind, and the options that it has.
_DRIVERS = {
    "binary": ("binary", f"{_CONVERTING} alg"),
    "bnorm": ("batch_normalization", "dir dt tag strides flags mb"),
    "concat": ("concat", "sdt ddt stag dtag axis"),
    "conv": ("convolution", f"{_WEIGHTED} alg"),
    "deconv": ("deconvolution", f"{_WEIGHTED} alg"),
    "eltwise": ("eltwise", "dir dt tag alg alpha beta mb"),
    "gnorm": ("group_normalization", "dir dt tag flags mb"),
    "ip": ("inner_product", _WEIGHTED),
    "lnorm": ("layer_normalization", "dir dt tag flags stat-tag ss-dt"),
    "lrn": ("lrn", "dir dt tag alg mb"),
    "matmul": ("matmul", "dt cfg stag wtag dtag strides bia-dt bia-mask runtime-dims-masks"),
    "pool": ("pooling", "dir dt cfg tag alg mb"),
    "prelu": ("prelu", "dir sdt stag"),
    "reduction": ("reduction", f"{_CONVERTING} alg p eps"),
    "reorder": ("reorder", f"{_CONVERTING} runtime-dim-mask"),
    "resampling": ("resampling", "dir sdt ddt tag alg mb"),
    "shuffle": ("shuffle", "dir dt tag axis group"),
    "softmax": ("softmax", f"dir {_CONVERTING} alg axis mb"),
    "sum": ("sum", "sdt ddt stag dtag scales"),
}
_ATTRIBUTES = ("attr-post-ops", "attr-scales", "attr-zero-points")
_OTHER_DRIVERS = ("rnn", "graph", "brgemm", "sdpa", "self", "zeropad")
_UNSUPPORTED = ("batch", "attr-dropout", "attr-rounding-mode", "attr-oscale", "oflag", "encoding")
# These steer the harness, or permit shortcuts that primd does not take.
_IGNORED = """allow-enum-tags-only attr-acc-mode attr-deterministic attr-fpmath attr-same-pd-check
    attr-scratchpad buffer-prefix canonical check-ref-impl cold-cache cpu-isa-hints cross-engine
    ctx-exe ctx-init debug-check-ws engine execution-mode fast-ref fast-ref-gpu fix-times-per-prb
    global-impl global-skip-impl impl inplace match max-ms-per-prb mem-check memory-kind mode
    mode-modifier num-streams perf-template repeats-per-prb reset skip-impl start stream-kind
    summary verbose""".split()  # noqa: SIM905
_ALGS = {
    "binary": "add",
    "lrn": "across",
    "pooling": "max",
    "reduction": "sum",
    "resampling": "nearest",
    "softmax": "softmax",
}
_SHORT_ALGS = {"avg_np": "avg_exclude_padding", "avg_p": "avg_include_padding"}
_SHORT_ALGS |= {"across": "across_channels", "within": "within_channel"}
_DEFAULTS: dict[str, Json] = {
    **{f"{kind}_normalization": {"epsilon": 1 / 16} for kind in ("batch", "group", "layer")},
    "concat": {"axis": 1},
    "lrn": {"alpha": 1 / 8192, "beta": 0.75, "k": 1},
    "reduction": {"p": 1},
    "shuffle": {"axis": 1, "group_size": 1},
    "softmax": {"axis": 1},
}


def read(text: str) -> tuple[Json, list[str]]:
    """The first problem's spec, and every problem as a string of its own if there are several."""
    driver, options, shapes = _arguments(text)
    choices = {name: value.split(",") for name, value in options.items()}
    count = len(shapes) * math.prod(map(len, choices.values()))
    if count > _MAX_ALTERNATIVES:
        raise OverLimit(f"the commas list {count} problems, over {_MAX_ALTERNATIVES}; list fewer")
    every = [
        (dict(zip(choices, values, strict=True)), shape)
        for shape in shapes
        for values in itertools.product(*choices.values())
    ]
    strings = [
        shlex.join([f"--{driver}", *(f"--{k}={v}" for k, v in given.items()), shape])
        for given, shape in every
    ]
    return _spec(_DRIVERS[driver][0], *every[0]), strings if count > 1 else []


def _arguments(text: str) -> tuple[str, dict[str, str], list[str]]:
    try:
        words = shlex.split(
            re.sub(r"\\\r?\n|^[\s\ufeff`$]+|[\s`]+$", " ", text.rpartition("__REPRO:")[2])
        )
    except ValueError as error:
        raise InvalidArgument(f"the problem cannot be split into words: {error}") from None
    words = words[bool(words) and words[0].removesuffix(".exe").endswith("benchdnn") :]
    flags = [word[2:].partition("=") for word in words if word.startswith("--")]
    for name, _, _ in flags:
        if name in (*_OTHER_DRIVERS, *_UNSUPPORTED):
            raise Unsupported(
                f"--{name} is not supported; give one forward problem of: {', '.join(_DRIVERS)}"
            )
    drivers = [name for name, _, _ in flags if name in _DRIVERS] or ["conv"]  # benchdnn's default
    if len(set(drivers)) > 1:
        raise InvalidArgument(f"found --{drivers[0]} and --{drivers[-1]}; give one driver")
    known, options = (*_DRIVERS[drivers[0]][1].split(), *_ATTRIBUTES), {}
    for name, equals, value in flags:
        if (option := name.replace("_", "-")) in known:
            options[option] = value
        elif option not in (*_IGNORED, *_DRIVERS):
            hint = suggestion(option, known if equals else _DRIVERS)
            raise InvalidArgument(
                f"there is no option {brief('--' + name)} for --{drivers[0]}; {hint}"
            )
    shapes = [word for word in words if not re.match(r"--|-v[0-9]", word)]
    if not shapes:
        raise InvalidArgument(
            "the problem has no shape; end it with one, as in --matmul 16x32:32x64"
        )
    return drivers[0], options, shapes


def _spec(kind: str, options: dict[str, str], shape: str) -> Json:
    direction = options.get("dir", "FWD_B").upper()
    if direction not in ("FWD_B", "FWD_D", "FWD_I"):
        raise Unsupported(
            f"--dir={brief(direction)} is not a forward pass; use FWD_B, FWD_D or FWD_I"
        )
    draft = Draft(kind, shape)
    draft.options = _DEFAULTS.get(kind, {}) | draft.options
    if batch := integer(options.get("mb", "0")):
        draft.dims |= {name: [batch, *draft.dims[name][1:]] for name in ("src", "dst")}
    if kind == "sum":
        counts = (len(options.get(name, "").split(":")) for name in ("sdt", "stag", "scales"))
        draft.set_sources(max(*counts, 1 if "sdt" in options else 2))
    _lay_out(draft, options)
    bias = options.get("bia-dt", "undef")
    bias = "f32" if bias == "undef" and direction == "FWD_B" and "bias" in draft.dims else bias
    if bias != "undef":
        draft.lay_out("bias", bias)
        draft.masks |= {"bias": integer(options.get("bia-mask", "2"))} if kind == "matmul" else {}
    _set_options(draft, options)
    draft.set_flags(options.get("flags", ""))
    draft.add_post_ops(options.get("attr-post-ops", ""))
    draft.add_quantization("scales", options.get("attr-scales", ""))
    draft.add_quantization("zero_points", options.get("attr-zero-points", ""))
    return draft.spec()


def _lay_out(draft: Draft, options: dict[str, str]) -> None:
    sources = [
        name
        for name in draft.dims
        if name.startswith("src") and (name != "src" or draft.kind != "sum")
    ]
    sources += ["weights"] * (draft.kind == "prelu")
    every = [*sources, *["weights"] * (draft.kind != "prelu" and "weights" in draft.dims), "dst"]
    if "cfg" in options:
        options["dt"] = ":".join(
            re.findall(r"bf16|[fsu][0-9]+", options["cfg"]) or [options["cfg"]]
        )
    fields: dict[str, dict[str, str]] = {name: {} for name in every}
    for option, field, names in (
        *(("dt", "dtype", every), ("sdt", "dtype", sources), ("ddt", "dtype", ["dst"])),
        *(("tag", "tag", every), ("stag", "tag", sources), ("wtag", "tag", ["weights"])),
        *(("dtag", "tag", ["dst"]), ("strides", "strides", every)),
    ):
        values = options[option].split(":") if option in options else []
        if len(values) > len(names) or 1 < len(values) < len(names):
            raise InvalidArgument(
                f"--{option} has {len(values)} parts; give 1, or one for each of {', '.join(names)}"
            )
        for name, value in zip(names, itertools.cycle(values)):
            fields[name][field] = value
    if draft.kind == "prelu":
        fields["dst"] = fields["src"]
    for name, given in fields.items():
        draft.lay_out(name, **given)


def _set_options(draft: Draft, options: dict[str, str]) -> None:
    kind, into = draft.kind, draft.options
    if kind == "eltwise":
        alpha, beta = (real(options.get(name, "0")) for name in ("alpha", "beta"))
        into |= eltwise_function(options.get("alg", "relu"), alpha, beta)
    elif kind in _ALGS:
        alg = options.get("alg", _ALGS[kind]).lower().removeprefix("binary_")
        into["alg"] = _SHORT_ALGS.get(alg, alg)
    elif options.get("alg", "direct").lower().rpartition("_")[2] not in (
        "direct",
        "auto",
        "wino",
        "winograd",
    ):
        raise InvalidArgument(
            f"there is no --alg={brief(options['alg'])}; use DIRECT, AUTO or WINO"
        )
    into |= {name: real(options[name]) for name in ("p", "eps") if name in options}
    into |= {
        to: integer(options[name])
        for name, to in (("axis", "axis"), ("group", "group_size"))
        if name in options
    }
    if "scales" in options:
        scales, count = options["scales"].split(":"), len(draft.mds) - 1
        into["coefficients"] = [
            real(scale) for scale in (scales * count if len(scales) == 1 else scales)
        ]
