"""A Hypothesis strategy of valid specs for each kind."""

from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.schemas.algorithms import BINARY_ALGS
from primd.schemas.ops.rnn import directions_of, gates_of
from tests.strategies import (
    EXTENTS,
    broadcast_descriptors,
    descriptors,
    dtypes,
    eltwise_options,
    finished,
    shapes,
)


@st.composite
def eltwise(draw):
    src = draw(descriptors(draw(shapes())))
    return draw(finished({"kind": "eltwise", "src": src, **draw(eltwise_options())}))


@st.composite
def binary(draw):
    dims, alg = draw(shapes()), draw(st.sampled_from(BINARY_ALGS))
    spec = {"kind": "binary", "alg": alg}
    for index in range(3 if alg == "select" else 2):
        trailing = dims[draw(st.integers(0, len(dims) - 1)) :]
        spec[f"src{index}"] = draw(descriptors(dims) | broadcast_descriptors(trailing))
    return draw(finished(spec))


@st.composite
def prelu(draw):
    dims = draw(shapes())
    weights = draw(broadcast_descriptors(dims))
    return draw(finished({"kind": "prelu", "src": draw(descriptors(dims)), "weights": weights}))


@st.composite
def reorder(draw):
    return draw(finished({"kind": "reorder", "src": draw(descriptors(draw(shapes(most=5))))}))


@st.composite
def matmul(draw):
    batch = draw(shapes(0, 2, limit=8))
    m, k, n = (draw(st.sampled_from((*EXTENTS, 1, 0))) for _ in range(3))
    src, weights = ([b if draw(st.booleans()) else 1 for b in batch] for _ in range(2))
    weights = [*weights[draw(st.integers(0, len(batch))) :], k, n]
    bias = [extent if draw(st.booleans()) else 1 for extent in (m, n)]
    spec = {"kind": "matmul", **draw(factors([*src, m, k], weights, bias))}
    return draw(finished(spec))


@st.composite
def sum_(draw):
    srcs = draw(st.lists(descriptors(draw(shapes())), min_size=1, max_size=4))
    coefficients = [draw(st.sampled_from([1, 1, -0.5, 0, 3])) for _ in srcs]
    return draw(finished({"kind": "sum", "srcs": srcs, "coefficients": coefficients}))


@st.composite
def pieces(draw):
    dims = draw(shapes(limit=600))
    axis = draw(st.integers(-len(dims), len(dims) - 1))
    sizes = draw(st.lists(st.sampled_from([1, 0, 2, 3, 8, 17]), min_size=1, max_size=3))
    at = axis % len(dims)
    return axis, sizes, *([*dims[:at], n, *dims[at + 1 :]] for n in (sum(sizes), *sizes))


@st.composite
def concat(draw):
    axis, _, _, *parts = draw(pieces())
    return draw(
        finished({"kind": "concat", "axis": axis, "srcs": [draw(descriptors(p)) for p in parts]})
    )


@st.composite
def split(draw):
    axis, sizes, whole, *parts = draw(pieces())
    dsts = [draw(descriptors(part, output=True)) for part in parts]
    masks = st.dictionaries(st.sampled_from(["src", "dst.0"]), st.integers(0, 2 ** len(whole) - 1))
    spec = {"kind": "split", "axis": axis, "sizes": sizes, "dsts": dsts, "scales": draw(masks)}
    return {**spec, "src": draw(descriptors(whole))}


@st.composite
def gather(draw):
    dims = draw(shapes(most=3, limit=600, empty=False))
    indices = descriptors(draw(shapes(most=2, limit=40)), dtype=INDEX_DTYPES)
    spec = {"kind": "gather", "src": draw(descriptors(dims)), "indices": draw(indices)}
    return draw(finished({**spec, "axis": draw(st.integers(-1, len(dims) - 1))}))


INDEX_DTYPES = st.sampled_from(["s32", "s32", "s64", "u8"])


@st.composite
def along_an_axis(draw):
    """src's dims, an axis, and dims that are no larger on the others."""
    dims = draw(shapes(limit=600, empty=False))
    axis = draw(st.integers(0, len(dims) - 1))
    within = [draw(st.sampled_from([n, n, (n + 1) // 2])) for n in dims]
    within[axis] = draw(st.sampled_from([1, 3, 20, 0]))
    return dims, axis, within


@st.composite
def gather_elements(draw):
    dims, axis, within = draw(along_an_axis())
    spec = {"kind": "gather_elements", "axis": axis, "src": draw(descriptors(dims))}
    return draw(finished({**spec, "indices": draw(descriptors(within, dtype=INDEX_DTYPES))}))


@st.composite
def scatter(draw):
    dims, axis, within = draw(along_an_axis())
    indices = [n if draw(st.booleans()) else 1 for n in within]
    dtype = draw(st.sampled_from([dtypes, st.just(draw(dtypes))]))
    spec = {
        "kind": "scatter",
        "alg": draw(st.sampled_from(["assign", "add", "mul", "min", "max"])),
        "src": draw(descriptors(dims, dtype=dtype)),
        "indices": draw(descriptors(indices, dtype=INDEX_DTYPES)),
        "updates": draw(descriptors(within, dtype=dtype)),
    }
    return draw(finished({**spec, "axis": axis}))


@st.composite
def top_k(draw):
    dims, axis, _ = draw(along_an_axis())
    k = draw(st.integers(0, dims[axis]))
    kept = [*dims[:axis], k, *dims[axis + 1 :]]
    indices = draw(descriptors(kept, output=True, dtype=st.sampled_from(["s32", "s64"])))
    spec = {"kind": "top_k", "alg": draw(st.sampled_from(["max", "min"])), "axis": axis, "k": k}
    return draw(finished({**spec, "src": draw(descriptors(dims)), "dst_indices": indices}))


@st.composite
def cumulative(draw):
    dims = draw(shapes())
    spec = {flag: draw(st.booleans()) for flag in ("exclusive", "reverse")}
    spec |= {"alg": draw(st.sampled_from(["sum", "mul"])), "src": draw(descriptors(dims))}
    return draw(
        finished({"kind": "cumulative", "axis": draw(st.integers(-1, len(dims) - 1)), **spec})
    )


@st.composite
def iota(draw):
    dims = draw(shapes())
    return draw(
        finished({"kind": "iota", "dst": dims, "axis": draw(st.integers(-1, len(dims) - 1))})
    )


@st.composite
def pad(draw):
    alg = draw(st.sampled_from(["constant", "constant", "edge", "reflect", "wrap"]))
    dims = draw(shapes(most=2, limit=300, empty=alg == "constant"))
    spec = {"kind": "pad", "alg": alg, "src": draw(descriptors(dims))}
    for side in ("padding_l", "padding_r"):
        spec[side] = [draw(st.sampled_from([0, 0, 1, 5])) for _ in dims]
    if alg == "constant" and draw(st.booleans()):
        spec["value"] = draw(descriptors([1]))
    return draw(finished(spec))


@st.composite
def factors(draw, src, weights, bias):
    """Often both 8-bit, which takes the integer kernels."""
    dtype = draw(st.sampled_from([dtypes, st.sampled_from(["u8", "s8"])]))
    spec = {
        "src": draw(descriptors(src, dtype=dtype)),
        "weights": draw(descriptors(weights, dtype=dtype)),
    }
    return spec | ({"bias": draw(descriptors(bias))} if draw(st.booleans()) else {})


@st.composite
def windows(draw, pooling=False):
    """Extents, a kernel and the options, such that every window fits."""
    rows = []
    for _ in range(rank := draw(st.integers(1, 3))):
        kernel, stride = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 2, 3]))
        dilation = draw(st.sampled_from([1, 1, 2, 3]))
        reach = (kernel - 1) * dilation + 1
        before, after = (draw(st.integers(0, reach // 2 if pooling else reach)) for _ in range(2))
        after = draw(st.sampled_from([after] * 4 + [-1, -3]))
        least = max(reach - before - after, dilation - min(after, 0) if pooling else 1)
        rows.append(
            (least + draw(st.integers(0, 24 // rank**2)), kernel, stride, dilation, before, after)
        )
    extents, kernel, *options = map(list, zip(*rows, strict=True))
    return (
        extents,
        kernel,
        dict(zip(["strides", "dilations", "padding_l", "padding_r"], options, strict=True)),
    )


@st.composite
def convolution(draw, kind):
    extents, kernel, options = draw(windows())
    if kind == "deconvolution":
        extents = [
            n + a + max(b, 0)
            for n, a, b in zip(extents, options["padding_l"], options["padding_r"], strict=True)
        ]
        extents = extents if len(extents) < 3 else [min(n, 2) for n in extents]
        options |= {"padding_l": 0, "padding_r": 0} if len(extents) == 3 else {}
    elif len(extents) == 2 and draw(st.booleans()):
        kernel, extents = [3, 3], [n + 5 for n in extents]
        options |= {"alg": "winograd", "strides": 1, "dilations": 1}
    small = st.sampled_from([1, 2, 3, 8, 17])
    groups, ic, oc = draw(
        st.tuples(st.sampled_from([1, 1, 2]), small, small)
        | st.tuples(small, st.just(1), st.just(1))
        | st.tuples(small, *[st.integers(1, 8)] * 2)
        | st.tuples(st.just(1), st.sampled_from([16, 67]), st.integers(1, 4))
    )
    weights = [groups, oc, ic, *kernel] if draw(st.booleans()) else [groups * oc, ic, *kernel]
    arguments = draw(
        factors([draw(st.integers(1, 2)), groups * ic, *extents], weights, [groups * oc])
    )
    return draw(finished({"kind": kind, "groups": groups, **options, **arguments}))


@st.composite
def inner_product(draw):
    inner, (n, oc) = draw(shapes(most=3, limit=300)), draw(shapes(2, 2, limit=600))
    return draw(
        finished({"kind": "inner_product", **draw(factors([n, *inner], [oc, *inner], [oc]))})
    )


@st.composite
def pooling(draw):
    extents, kernel, options = draw(windows(pooling=True))
    if draw(st.sampled_from([False] * 4 + [True])):
        kernel, options = extents, {}
    alg = draw(st.sampled_from(["max", "avg_include_padding", "avg_exclude_padding"]))
    src = draw(descriptors([*draw(shapes(2, 2, limit=70)), *extents]))
    spec = {"kind": "pooling", "alg": alg, "src": src, "kernel": kernel, **options}
    ceil_mode = min(options.get("padding_r", [0])) >= 0 and draw(st.booleans())
    if options and alg != "avg_exclude_padding" and draw(st.sampled_from([False] * 3 + [True])):
        wider = [n + 7 for n in options["padding_l"]]
        spec |= {"allow_empty_windows": True, "padding_l": wider}
    return draw(finished({**spec, "ceil_mode": ceil_mode}))


@st.composite
def normalization(draw, kind):
    dims = draw(shapes(1 if kind == "layer" else 2))
    spec = {flag: draw(st.booleans()) for flag in ("use_global_stats", "use_scale", "use_shift")}
    spec["scale_shift_dtype"] = draw(st.sampled_from(["f32", "f32", "bf16", "f16"]))
    if kind == "layer":
        spec["rms"] = draw(st.booleans())
    if kind == "group":
        spec["groups"] = draw(st.sampled_from([g for g in range(1, 66) if dims[1] % g == 0]))
    return draw(finished({"kind": f"{kind}_normalization", "src": draw(descriptors(dims)), **spec}))


@st.composite
def softmax(draw):
    dims = draw(shapes())
    spec = {"kind": "softmax", "src": draw(descriptors(dims)), "inf_as_zero": draw(st.booleans())}
    alg, axis = (
        draw(st.sampled_from(["softmax", "logsoftmax"])),
        draw(st.integers(-1, len(dims) - 1)),
    )
    return draw(finished({**spec, "alg": alg, "axis": axis}))


@st.composite
def reduction(draw):
    norms = [f"norm_lp_{power}{floor}" for power in ("", "power_p_") for floor in ("max", "sum")]
    alg = draw(st.sampled_from(["sum", "mean", "max", "min", "mul", "argmax", "argmin", *norms]))
    dims = draw(shapes(empty=alg in ("sum", "mul")))
    axes = draw(st.lists(st.integers(0, len(dims) - 1), min_size=1, unique=True))
    spec = {"kind": "reduction", "alg": alg, "src": draw(descriptors(dims)), "axes": axes}
    p, eps = draw(st.sampled_from([(2, 0), (1, 0.5), (2.5, 3), (3, 0)]))
    return draw(finished({**spec, "p": p, "eps": eps}))


@st.composite
def resampling(draw):
    head, extents = draw(shapes(2, 2, limit=34)), draw(shapes(1, 3, limit=200, empty=False))
    dst = [*head, *draw(shapes(len(extents), len(extents), limit=200))]
    spec = {"kind": "resampling", "alg": draw(st.sampled_from(["nearest", "linear"])), "dst": dst}
    return draw(finished({**spec, "src": draw(descriptors([*head, *extents]))}))


@st.composite
def shuffle(draw):
    dims = draw(shapes())
    axis = draw(st.integers(-1, len(dims) - 1))
    size = draw(st.sampled_from([g for g in (2, 3, 4, 5, 8, 1) if dims[axis] % g == 0]))
    return draw(
        finished(
            {"kind": "shuffle", "src": draw(descriptors(dims)), "axis": axis, "group_size": size}
        )
    )


@st.composite
def lrn(draw):
    alg, size = (
        draw(st.sampled_from(["across_channels", "within_channel"])),
        draw(st.sampled_from([3, 5, 1])),
    )
    spec = {"kind": "lrn", "alg": alg, "local_size": size, "alpha": 0.5, "beta": 0.75, "k": 2}
    return draw(finished({**spec, "src": draw(descriptors(draw(shapes(2))))}))


@st.composite
def attention(draw):
    batch, key_heads, group = (draw(st.sampled_from([1, 2, 3])) for _ in range(3))
    queries = draw(st.sampled_from([1, 1, 2, 5, 9, 17, 70]))
    keys = draw(st.sampled_from([5, 1, 48, 51, 130, 300, 0]))
    depth, width = (draw(st.sampled_from([16, 1, 3, 8, 20, 64])) for _ in range(2))
    scores = [batch, key_heads * group, queries, keys]
    spec = {
        "kind": "attention",
        "query": draw(descriptors([*scores[:3], depth], dtype=FLOATS)),
        "key": draw(descriptors([batch, key_heads, keys, depth], dtype=FLOATS | dtypes)),
        "value": draw(descriptors([batch, key_heads, keys, width])),
        "causal": draw(st.sampled_from(["none", "top_left", "bottom_right"])),
        "scale": draw(st.sampled_from([None, 0.01, -0.5])),
    }
    if draw(st.booleans()):
        dims = [n if draw(st.booleans()) else 1 for n in scores][draw(st.integers(0, 3)) :]
        spec["mask"] = draw(descriptors(dims, dtype=FLOATS | st.just("bool")))
    if draw(st.booleans()):
        spec["lengths"] = draw(descriptors([batch], dtype=st.just("s32")))
    return draw(finished(spec))


@st.composite
def rnn(draw):
    alg = draw(st.sampled_from(RNN_ALGS))
    direction = draw(st.sampled_from(["left2right", "right2left", "concat", "sum"]))
    steps, batch, layers = (draw(st.sampled_from(n)) for n in ([3, 1], [2, 1, 7, 0], [1, 2]))
    hidden, width, other = (draw(st.sampled_from([5, 1, 8, 19])) for _ in range(3))
    is_lstm, has_lengths = alg == "vanilla_lstm", draw(st.sampled_from([False] * 4 + [True]))
    is_projected = is_lstm and draw(st.booleans())
    width = width if is_projected else hidden
    inputs = other if layers == 1 else width
    states = other if steps == 1 and not has_lengths and not alg.endswith("gru") else width
    stack, gates = [layers, directions_of(direction)], gates_of(alg)
    dims = {
        "src_layer": [steps, batch, inputs],
        "weights_layer": [*stack, inputs, gates, hidden],
        "weights_iter": [*stack, states, gates, hidden],
        **({"src_layer_attention": [steps, batch, 1]} if alg.endswith("augru") else {}),
        **({"weights_projection": [*stack, hidden, width]} if is_projected else {}),
    }
    optional = {
        "src_iter": [*stack, batch, states],
        "bias": [*stack, gates + alg.startswith("lbr"), hidden],
        **({"src_iter_c": [*stack, batch, hidden]} if is_lstm else {}),
        **({"weights_peephole": [*stack, 3, hidden]} if is_lstm else {}),
    }
    dims |= {name: each for name, each in optional.items() if draw(st.booleans())}
    spec = {"kind": "rnn", "alg": alg, "direction": direction}
    spec |= {name: draw(descriptors(each, dtype=FLOATS)) for name, each in dims.items()}
    if alg == "vanilla_rnn":
        spec["activation"] = draw(st.sampled_from(["tanh", "relu", "logistic"]))
    if has_lengths:
        spec["lengths"] = [batch]
    if draw(st.sampled_from([False] * 3 + [True])):
        matrices = [x for x in dims if x.startswith("weights") and x != "weights_peephole"]
        for name in matrices:
            spec[name]["dtype"] = "s8"
        spec["scales"] = {x: draw(st.sampled_from([0, 8, 11])) for x in matrices}
        if dtype := draw(st.sampled_from(["u8", "s8", None])):
            spec["src_layer"]["dtype"] = dtype
            spec["scales"]["src_layer"], spec["zero_points"] = 0, {"src_layer": 0}
    outputs = describe(spec).outputs.items()
    return spec | {x: draw(descriptors(md.dims, output=True, dtype=FLOATS)) for x, md in outputs}


RNN_ALGS = ("vanilla_lstm", "vanilla_rnn", "vanilla_gru", "lbr_gru", "vanilla_augru", "lbr_augru")
FLOATS = st.sampled_from(["f32", "bf16", "f16"])
SPECS = {
    "attention": attention(),
    **{kind: convolution(kind) for kind in ("convolution", "deconvolution")},
    **{f"{kind}_normalization": normalization(kind) for kind in ("batch", "group", "layer")},
    "inner_product": inner_product(),
    "lrn": lrn(),
    "pooling": pooling(),
    "reduction": reduction(),
    "resampling": resampling(),
    "rnn": rnn(),
    "shuffle": shuffle(),
    "softmax": softmax(),
    "concat": concat(),
    "gather": gather(),
    "gather_elements": gather_elements(),
    "scatter": scatter(),
    "top_k": top_k(),
    "cumulative": cumulative(),
    "iota": iota(),
    "pad": pad(),
    "split": split(),
    "sum": sum_(),
    "binary": binary(),
    "eltwise": eltwise(),
    "matmul": matmul(),
    "prelu": prelu(),
    "reorder": reorder(),
}
