"""Gradients beside those of PyTorch's autograd, in float64, and its recurrent layers as ONNX."""

import math
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import primd
from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from tests.graphs import weights
from tests.harness import check

IMAGE, ROWS = [2, 6, 9, 7], [3, 5, 19]
WINDOW = {"strides": [2, 1], "padding_l": [1, 2], "dilations": [1, 2], "groups": 2}
SCALED = {"use_scale": True, "use_shift": True, "epsilon": 1e-5}
POOL = {"src": IMAGE, "kernel": 3, "strides": 2, "padding_l": 1}
HEADS = {"query": [2, 4, 7, 8], "key": [2, 2, 7, 8], "value": [2, 2, 7, 5]}

# Each is a spec, and then the same in PyTorch: F is torch.nn.functional, and the rest its inputs.
PRIMITIVES = [
    ("matmul", {"src": ROWS, "weights": [1, 19, 4], "bias": [1, 1, 4]}, "src @ weights + bias"),
    (
        "matmul",
        {
            "src": [5, 19],
            "weights": [19, 4],
            "post_ops": [
                {"kind": "eltwise", "alg": "gelu_erf"},
                {"kind": "binary", "alg": "mul", "src1": [5, 1]},
            ],
        },
        "F.gelu(src @ weights) * x['post_op.1.src1']",
    ),
    (
        "inner_product",
        {"src": IMAGE, "weights": [5, *IMAGE[1:]], "bias": [5]},
        "F.linear(src.flatten(1), weights.flatten(1), bias)",
    ),
    (
        "convolution",
        {"src": IMAGE, "weights": [4, 3, 3, 2], "bias": [4], **WINDOW},
        "F.conv2d(src, weights, bias, (2, 1), (1, 2), (1, 2), 2)",
    ),
    (
        "convolution",
        {"src": IMAGE, "weights": [6, 1, 3, 3], "groups": 6},
        "F.conv2d(src, weights, groups=6)",
    ),
    (
        "deconvolution",
        {"src": IMAGE, "weights": [4, 6, 3, 2], "strides": 2},
        "F.conv_transpose2d(src, weights.transpose(0, 1), stride=2)",
    ),
    ("pooling", {"alg": "max", **POOL}, "F.max_pool2d(src, 3, 2, 1)"),
    ("pooling", {"alg": "avg_include_padding", **POOL}, "F.avg_pool2d(src, 3, 2, 1)"),
    (
        "pooling",
        {"alg": "avg_exclude_padding", **POOL},
        "F.avg_pool2d(src, 3, 2, 1, count_include_pad=False)",
    ),
    (
        "batch_normalization",
        {"src": IMAGE, **SCALED},
        "F.batch_norm(src, None, None, scale, shift, True)",
    ),
    (
        "group_normalization",
        {"src": IMAGE, "groups": 2, **SCALED},
        "F.group_norm(src, 2, scale, shift)",
    ),
    ("layer_normalization", {"src": ROWS, **SCALED}, "F.layer_norm(src, [19], scale, shift)"),
    (
        "layer_normalization",
        {"src": ROWS, "rms": True, "epsilon": 1e-5},
        "F.rms_norm(src, [19], eps=1e-5)",
    ),
    ("softmax", {"src": ROWS, "axis": 1}, "src.softmax(1)"),
    ("softmax", {"src": ROWS, "alg": "logsoftmax"}, "src.log_softmax(2)"),
    (
        "lrn",
        {
            "src": IMAGE,
            "alg": "across_channels",
            "local_size": 3,
            "alpha": 0.5,
            "beta": 0.75,
            "k": 2,
        },
        "F.local_response_norm(src, 3, 0.5, 0.75, 2)",
    ),
    (
        "resampling",
        {"src": IMAGE, "alg": "linear", "dst": [2, 6, 13, 4]},
        "F.interpolate(src, (13, 4), mode='bilinear')",
    ),
    (
        "resampling",
        {"src": IMAGE, "alg": "nearest", "dst": [2, 6, 13, 4]},
        "F.interpolate(src, (13, 4), mode='nearest-exact')",
    ),
    ("prelu", {"src": IMAGE, "weights": [1, 6, 1, 1]}, "F.prelu(src, weights.flatten())"),
    ("shuffle", {"src": IMAGE, "axis": 1, "group_size": 2}, "F.channel_shuffle(src, 3)"),
    ("concat", {"srcs": [ROWS, ROWS], "axis": 1}, "torch.cat([x['src.0'], x['src.1']], 1)"),
    ("sum", {"srcs": [ROWS, ROWS], "coefficients": [2, -3]}, "2 * x['src.0'] - 3 * x['src.1']"),
    (
        "pad",
        {"src": ROWS, "alg": "reflect", "padding_l": [0, 0, 4]},
        "F.pad(src, (4, 4), 'reflect')",
    ),
    ("cumulative", {"src": ROWS, "axis": 1, "alg": "mul"}, "src.cumprod(1)"),
    ("top_k", {"src": ROWS, "k": 3}, "src.topk(3)[0]"),
    ("gather", {"src": [9, 4], "indices": {"dims": [30], "dtype": "s32"}}, "src[indices]"),
    (
        "attention",
        {**HEADS, "causal": "top_left"},
        "F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)",
    ),
    (
        "attention",
        {**HEADS, "mask": [2, 1, 7, 7]},
        "F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)",
    ),
    *(
        ("reduction", {"src": ROWS, "alg": alg, "axes": [1]}, f"src.{name}(1, keepdim=True)")
        for alg, name in {"sum": "sum", "mean": "mean", "max": "amax", "mul": "prod"}.items()
    ),
    *(
        ("binary", {"src0": ROWS, "src1": [5, 1], "alg": alg}, f"src0.{name}(src1)")
        for alg, name in {"sub": "sub", "div": "div", "max": "maximum", "min": "minimum"}.items()
    ),
    *(
        ("eltwise", {"src": ROWS, "alg": alg, **more}, text)
        for alg, more, text in [
            ("relu", {"alpha": 0.1}, "F.leaky_relu(src, 0.1)"),
            ("elu", {"alpha": 1}, "F.elu(src)"),
            ("gelu_tanh", {}, "F.gelu(src, approximate='tanh')"),
            ("swish", {"alpha": 1}, "F.silu(src)"),
            ("mish", {}, "F.mish(src)"),
            ("hardswish", {"alpha": 1 / 6, "beta": 0.5}, "F.hardswish(src)"),
            ("soft_relu", {"alpha": 1}, "F.softplus(src)"),
        ]
    ),
]


def leaves(torch, arrays):
    return {
        name: torch.tensor(x.astype("f8"), requires_grad=True)
        if x.dtype == "f4"
        else torch.tensor(x)
        for name, x in arrays.items()
    }


def assert_close(found, wanted, name):
    wanted = wanted.detach().numpy()
    scale = max(np.abs(wanted).max(), 1e-3)
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5 * scale, err_msg=name)


@pytest.mark.parametrize(
    ("kind", "fields", "text"), PRIMITIVES, ids=[x[2][:30] for x in PRIMITIVES]
)
def test_a_primitive(engine, torch, kind, fields, text):
    spec = {"kind": kind, **fields}
    inputs = sample_inputs(describe(spec))
    spec["gradients"] = [name for name in inputs if name != "indices"]
    inputs |= sample_inputs(describe(spec), 1)
    x = leaves(torch, inputs)
    eval(text, {"torch": torch, "F": torch.nn.functional, "x": x, **x}).backward(x["diff_dst"])
    for name, found in check(engine, spec, inputs).items():
        assert_close(found, x[name.removeprefix("diff_")].grad, name)


@pytest.mark.parametrize(
    ("alg", "module", "order"),
    [
        ("vanilla_rnn", "RNN", [0]),
        ("vanilla_lstm", "LSTM", [0, 1, 2, 3]),
        ("lbr_gru", "GRU", [1, 0, 2]),
    ],
)
def test_a_recurrent_layer(engine, torch, alg, module, order):
    steps, batch, channels, hidden, gates = 6, 3, 5, 7, len(order)
    spec = {"kind": "rnn", "alg": alg, "direction": "concat", "src_layer": [steps, batch, channels]}
    spec |= {"weights_layer": [1, 2, channels, gates, hidden], "src_iter": [1, 2, batch, hidden]}
    spec |= {"weights_iter": [1, 2, hidden, gates, hidden]}
    spec["gradients"] = list(describe(spec).inputs)
    x = leaves(torch, inputs := sample_inputs(describe(spec)))
    matrices = {
        f"weight_{short}_l0{suffix}": x[name][0, direction][:, order].flatten(1).T
        for short, name in (("ih", "weights_layer"), ("hh", "weights_iter"))
        for direction, suffix in enumerate(["", "_reverse"])
    }
    layer = getattr(torch.nn, module)(channels, hidden, bias=False, bidirectional=True).double()
    h = x["src_iter"][0]
    start = (h, torch.zeros_like(h)) if module == "LSTM" else h
    y, last = torch.func.functional_call(layer, matrices, (x["src_layer"], start))
    results = zip(
        ("layer", "iter", "iter_c"), (y, *(last if module == "LSTM" else [last])), strict=False
    )
    sum((result * x[f"diff_dst_{name}"]).sum() for name, result in results).backward()
    for name, found in check(engine, spec, inputs).items():
        assert_close(found, x[name.removeprefix("diff_")].grad, name)


def test_a_transformer_block(in_process, torch):
    """The same lines build both, but for the few that differ in spelling."""
    batch, length, heads, width = 2, 9, 4, 32
    shapes = {
        "table": (50, width),
        "qkv": (width, 3 * width),
        "up": (width, 64),
        "down": (64, width),
    }
    arrays = {name: weights(*dims) for name, dims in shapes.items()}
    ids = np.random.default_rng(0).integers(50, size=(batch, length), dtype="i4")

    def loss(w, embedded, norm, softmax, gelu):
        qkv = (norm(embedded) @ w["qkv"]).reshape(batch, length, 3, heads, width // heads)
        q, k, v = (qkv[:, :, i].swapaxes(1, 2) for i in range(3))
        mixed = softmax(q @ k.mT / math.sqrt(width // heads)) @ v
        h = embedded + mixed.swapaxes(1, 2).reshape(batch, length, width)
        h = h + gelu(norm(h) @ w["up"]) @ w["down"]
        return ((h @ w["table"].T) ** 2).mean()

    g, functional = primd.Graph(), torch.nn.functional
    w = {name: g.input(name, dims) for name, dims in shapes.items()}
    ours = loss(
        w,
        g.step("gather", src=w["table"], indices=ids),
        lambda x: g.step("layer_normalization", src=x, epsilon=1e-5),
        lambda x: g.step("softmax", src=x),
        lambda x: x.apply("gelu_erf"),
    )
    diffs = dict(zip(map(str.upper, w), g.gradients(ours, list(w.values())), strict=True))
    result = in_process.execute(g.spec(diffs, loss=ours), **arrays)
    x = leaves(torch, arrays)
    theirs = loss(
        x,
        x["table"][ids],
        lambda x: functional.layer_norm(x, [width]),
        lambda x: x.softmax(-1),
        functional.gelu,
    )
    theirs.backward()
    assert_close(result["loss"], theirs, "loss")
    for name in arrays:
        assert_close(result[name.upper()], x[name].grad, name)


@pytest.mark.parametrize("module", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}],
    ids=["one", "stack"],
)
def test_an_exported_recurrent_layer_runs_at_any_size(in_process, torch, tmp_path, module, options):
    torch.manual_seed(0)
    layer, path = getattr(torch.nn, module)(10, 24, **options), tmp_path / "layer.onnx"
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0, 1]}}
        torch.onnx.export(layer, (torch.randn(4, 3, 10),), path, dynamo=False, **names)
    model = in_process.load("recurrent", path)
    for dims in ((4, 3), (1, 1), (17, 5), (30, 5), (2, 9)):
        x = torch.randn(*dims, 10)
        assert_close(model(x=x.numpy())["y"], layer(x)[0], str(dims))


TRAINING = """
import torch
from torch import nn

layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, groups=32)]
layers += [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 49, 10)]
images = torch.randn(8, 3, 32, 32).to_mkldnn().requires_grad_()
nn.Sequential(*layers)(images).to_dense().sum().backward()
nn.LSTM(20, 30)(torch.randn(5, 4, 20))[0].sum().backward()
"""


def test_a_training_log_replays(engine, in_process, torch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this PyTorch has no oneDNN")
    environment = os.environ | {"ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output([sys.executable, "-c", TRAINING], env=environment, text=True)
    specs = [problem["spec"] for problem in in_process.analyze_log(log)["problems"]]
    backward = [spec for spec in specs if "gradients" in spec]
    wanted = {"batch_normalization", "convolution", "eltwise", "inner_product", "pooling", "rnn"}
    assert {spec["kind"] for spec in backward} == wanted
    for spec in backward:
        check(engine, spec)
        assert in_process.benchmark(spec, max_ms=1)["median_ms"] > 0
