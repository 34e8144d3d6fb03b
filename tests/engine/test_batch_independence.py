"""A row's bits do not depend on the size of its batch, or on its place in it."""

import numpy as np
import pytest

from primd.engine.catalog import describe
from primd.engine.ops import KINDS
from primd.engine.workbench.samples import sample_inputs
from tests.harness import create

B = "batch"
GELU = {"post_ops": [{"kind": "eltwise", "alg": "gelu_erf"}]}


def channels_last(*dims, dtype="f32"):
    return {"dims": [B, *dims], "tag": "axb", "dtype": dtype}


def images(*dims):
    return [[B, *dims], channels_last(*dims)]


def conv(src, weights, **more):
    return {"src": src, "weights": weights, "padding_l": 1, **more}


SPECS = {
    "attention": [
        {"query": [B, 4, n, 20], "key": [B, 2, 300, 20], "value": [B, 2, 300, 9]} for n in (1, 30)
    ],
    "matmul": [
        *({"src": [B, k], "weights": [k, n], **GELU} for k, n in [(1101, 77), (70, 1), (3, 2)]),
        {"src": [B, 1101], "weights": {"dims": [1101, 70], "tag": "ba"}},
        {"src": [B, 70_000], "weights": [70_000, 5]},
        {
            "src": [B, 1, 600],
            "weights": {"dims": [600, 40], "dtype": "s8"},
            "scales": {"weights": 2},
        },
        {"src": [B, 2, 90], "weights": [B, 90, 33], "dst": {"tag": "acb"}},
    ],
    "inner_product": [{"src": x, "weights": [19, 67, 3, 3]} for x in images(67, 3, 3)],
    "convolution": [
        *(conv(x, [21, 70, 3, 3], **GELU) for x in images(70, 5, 6)),
        *(conv(channels_last(70, n, n), [21, 70, 3, 3], alg="winograd") for n in (5, 13)),
        conv(channels_last(40, 3, 3), [3, 40, 3, 3]),
        conv(channels_last(24, 5, 5), [24, 4, 3, 3], groups=6),
        conv(channels_last(24, 5, 9), [24, 1, 3, 3], groups=24),
        conv(
            channels_last(9, 4, 4, dtype="s8"),
            {"dims": [5, 9, 3, 3], "dtype": "s8"},
            scales={"src": 0},
        ),
    ],
    "deconvolution": [conv(channels_last(20, 5), [n, 20, 16], strides=8) for n in (1, 9)],
    "pooling": [
        {"src": x, "alg": "avg_exclude_padding", "kernel": kernel}
        for x in (*images(3, 20, 20), channels_last(700, 20, 20))
        for kernel in (3, 20)
    ],
    "reduction": [
        {"src": [B, *dims], "alg": "sum", "axes": axes}
        for dims, axes in [
            ([5], [1]),
            ([9000], [1]),
            ([300, 2], [1]),
            ([300, 500], [1]),
            ([20, 3, 70], [1, 3]),
        ]
    ],
    "softmax": [
        {"src": [B, *dims], "axis": 1} for dims in ([5], [1000], [70_000], [300, 2], [300, 400])
    ],
    "layer_normalization": [{"src": [B, *dims]} for dims in ([3], [2, 770], [70_000])],
    "group_normalization": [{"src": x, "groups": n} for x in images(64, 19, 19) for n in (1, 8)],
    # Without given statistics, the batch is part of the formula.
    "batch_normalization": [{"src": x, "use_global_stats": True} for x in images(5, 3, 3)],
    "lrn": [
        {"src": x, "alg": alg, "local_size": 5, "alpha": 0.5, "beta": 0.75, "k": 2}
        for x in images(9, 2, 2)
        for alg in ("across_channels", "within_channel")
    ],
    "rnn": [
        {
            "alg": alg,
            "src_layer": {"dims": [3, B, 70], "tag": "bac"},
            "weights_layer": [1, 1, 70, gates, 300],
            "weights_iter": [1, 1, 300, gates, 300],
            "dst_layer": {"tag": "bac"},
            **{name: {"tag": "cabd"} for name in ("dst_iter", "dst_iter_c")[: gates - 2]},
        }
        for alg, gates in (("gru", 3), ("lstm", 4))
    ],
    "resampling": [{"src": x, "alg": "linear", "dst": [B, 3, 7, 5]} for x in images(3, 2, 9)],
    "eltwise": [{"src": [B, 3], "alg": alg} for alg in ("gelu_tanh", "exp", "log")],
    "binary": [{"src0": [B, 3], "src1": [1, 3], "alg": "div", **GELU}],
    "prelu": [{"src": [B, 3], "weights": [1, 3]}],
    "sum": [{"srcs": [[B, 3]] * 3, "coefficients": [0.3, 1, 7.1]}],
    "reorder": [{"src": [B, 5, 3], "dst": {"tag": "acb", "dtype": "bf16"}, "scales": {"src": 0}}],
    "concat": [{"srcs": [[B, 1], [B, 2]], "axis": 1, **GELU}],
    "split": [{"src": [B, 3], "axis": 1, "sizes": [1, 2], "scales": {"src": 0}}],
    "shuffle": [{"src": [B, 6], "axis": 1, "group_size": 2, **GELU}],
    "gather_elements": [{"src": [B, 9], "indices": {"dims": [B, 4], "dtype": "s32"}, "axis": 1}],
    "scatter": [{"src": [B, 3], "indices": [B, 40], "updates": [B, 40], "axis": 1, "alg": "add"}],
    "top_k": [{"src": [B, 70], "k": 3, **GELU}],
    "cumulative": [{"src": [B, *dims], "axis": 1} for dims in ([300], [30, 20])],
    "pad": [{"src": [B, 5], "alg": "reflect", "padding_l": [0, 2], **GELU}],
    "iota": [{"dst": {"dims": [B, 5], "dtype": "f32"}, **GELU}],
    "gather": [{"src": [9, 3], "indices": {"dims": [B], "dtype": "s32"}, **GELU}],
}
CASES = [
    pytest.param({"kind": kind, **spec}, id=f"{kind}-{i}")
    for kind, specs in SPECS.items()
    for i, spec in enumerate(specs)
]


def sized(node, batch):
    if isinstance(node, dict):
        return {key: sized(value, batch) for key, value in node.items()}
    if isinstance(node, list):
        return [sized(value, batch) for value in node]
    return batch if node == B else node


def test_every_kind_is_tried():
    assert SPECS.keys() == KINDS.keys()


@pytest.mark.parametrize("spec", CASES)
def test_rows_have_the_bits_that_they_have_in_a_large_batch(engine, spec):
    large = describe(sized(spec, 21))
    inputs = sample_inputs(large)
    everything = create(engine, sized(spec, 21)).execute(inputs).outputs
    for start, batch in ((20, 1), (3, 2), (5, 6)):
        small, rows = describe(sized(spec, batch)), slice(start, start + batch)
        part = {n: x if small[n].dims == large[n].dims else x[rows] for n, x in inputs.items()}
        for name, found in create(engine, sized(spec, batch)).execute(part).outputs.items():
            np.testing.assert_array_equal(found.view("u1"), everything[name][rows].view("u1"))


@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_weights_give_the_same_bits_whether_sent_or_bound(each_isa, tag):
    spec = {"kind": "matmul", "src": [2, 1101], "weights": {"dims": [1101, 70], "tag": tag}}
    inputs = sample_inputs(describe(spec))
    sent = create(each_isa, spec).execute(inputs)
    bound = create(each_isa, spec, {"weights": inputs.pop("weights")}).execute(inputs)
    assert sent.outputs["dst"].tobytes() == bound.outputs["dst"].tobytes()
