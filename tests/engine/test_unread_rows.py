"""Steps compute only the rows that are read, and those keep their bits."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import primd
from primd.engine.template import Template
from tests.graphs import checked, creation, notes, run, self_attention, weights

WIDTH, HEADS = 16, 2
DENSE, QKV, BIAS = weights(WIDTH, WIDTH), weights(WIDTH, 3 * WIDTH), weights(1, WIDTH)[0]
BYTES, SCALES = (DENSE * 99).astype("i1"), np.abs(BIAS)


def attention(g, x, **options):
    batch, length, _ = x.shape
    heads = x.reshape(batch, length, HEADS, -1).swapaxes(1, 2)
    y = g.step("attention", query=-heads, key=heads, value=heads, **options)
    return y.swapaxes(1, 2).reshape(x.shape)


def quantized_product(g, x):
    scales = {"scales": {"weights": {"mask": 4}}, "scales.weights": SCALES}
    return g.step("matmul", src=x, weights=BYTES[None], **scales)


LAYERS = {
    "dense": lambda g, x: (x @ DENSE + BIAS).apply("gelu_erf"),
    "residual": lambda g, x: x @ DENSE + x,
    "flattened": lambda g, x: (x.reshape(-1, WIDTH) @ DENSE).reshape(x.shape),
    "inner product": lambda g, x: g.step(
        "inner_product", src=x.reshape(-1, WIDTH), weights=DENSE, bias=BIAS
    ).reshape(x.shape),
    "tokens first": lambda g, x: (x.swapaxes(0, 1) @ DENSE).swapaxes(0, 1),
    "by another value": lambda g, x: x @ (x.mT @ x) / 64,
    "quantized": quantized_product,
    "normalized": lambda g, x: g.step("layer_normalization", src=x) * BIAS,
    "rms": lambda g, x: g.step("layer_normalization", src=x, rms=True),
    "by token": lambda g, x: x * x[..., :1],
    "mixed": lambda g, x: x - x.max(1, keepdims=True),
    "rounded": lambda g, x: g.step(
        "reorder", src=g.step("reorder", src=x, dst={"dtype": "bf16"}), dst={"dtype": "f32"}
    ),
    "spelled attention": lambda g, x: self_attention(x, HEADS, QKV, DENSE),
    "masked": lambda g, x: attention(g, x, mask=(x @ x.mT)[:, None]),
    "top left": lambda g, x: attention(g, x, causal="top_left"),
    "bottom right": lambda g, x: attention(g, x, causal="bottom_right"),
}


def network(shape, layers, key=...):
    g = primd.Graph()
    x = g.input("x", shape)
    for layer in layers:
        x = LAYERS[layer](g, x)
    return g.spec(y=x[key])


def assert_part_of_whole(engine, declared, shape, layers, key):
    x = np.random.default_rng(0).standard_normal(shape, "f4")
    part, whole = (run(engine, network(declared, layers, k), x=x)["y"] for k in (key, ...))
    np.testing.assert_array_equal(part, whole[key], strict=True)


@given(data=st.data())
def test_any_part_has_the_bits_that_it_has_in_the_whole(engine, data):
    shape = (data.draw(st.sampled_from([1, 3])), data.draw(st.sampled_from([2, 4, 21])), WIDTH)
    layers = data.draw(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=3))
    tokens = arrays.basic_indices(shape[1:2], allow_ellipsis=False).map(
        lambda key: (slice(None), *np.index_exp[key])
    )
    key = data.draw(tokens | arrays.basic_indices(shape))
    assert_part_of_whole(engine, shape, shape, layers, key)


@pytest.mark.parametrize("token", [0, -1])
@pytest.mark.parametrize("layer", LAYERS)
def test_one_token_of_named_dims(engine, layer, token):
    for sizes in ((2, 19), (3, 4), (1, 19)):
        shape, key = (*sizes, WIDTH), np.s_[:, token]
        assert_part_of_whole(engine, ["batch", "length", WIDTH], shape, [layer, "dense"], key)


def shapes(primitive):
    return [section.line.split(",")[-1] for section in primitive.lines.sections]


def test_a_classifiers_last_layer_runs_for_one_token(engine):
    layers = ["dense", "masked", "flattened", "normalized", "residual"]
    primitive = checked(engine, network([3, 20, WIDTH], layers, np.s_[:, 0]))
    assert "(attention) computes just the part of dim 2 that is read" in notes(primitive)
    assert shapes(primitive) == [
        "3x20x16:1x16x16",  # the keys and the values need every token
        "3x1x16:3x16x20",
        "3x2x1x8:1x1x1x1",
        "3x2x1x8:3x2x20x8:3x2x20x8:3x1x1x20",
        "3x16:16x16",
        "3x1x16",
        "3x1x16:1x16x16",
        "3x1x16",
    ]


@pytest.mark.parametrize(
    ("layer", "key", "queries"),
    [
        ("top left", np.s_[:, :3], 3),
        ("top left", np.s_[:, -1], 20),
        ("bottom right", np.s_[:, -3:], 3),
        ("bottom right", np.s_[:, 0], 20),
    ],
)
def test_a_causal_mask_keeps_the_query_that_it_counts_from(engine, layer, key, queries):
    primitive = checked(engine, network([2, 20, WIDTH], [layer], key))
    assert f"2x2x{queries}x8:2x2x20x8:2x2x20x8" in shapes(primitive)


@pytest.mark.parametrize("other", ["another token", "statistics"])
def test_a_step_stays_whole_for_its_other_readers(engine, other):
    g = primd.Graph()
    x = g.input("x", [2, 5, WIDTH])
    y, mean = g.step_outputs("layer_normalization", ["dst", "mean"], src=x)
    spec = g.spec(y=y[:, 0], z=y[:, 1] if other == "another token" else mean)
    assert "just the part" not in notes(checked(engine, spec))


def test_a_computed_scale_comes_from_every_row(engine):
    g = primd.Graph()
    options = {"dst": {"dtype": "s8"}, "scales": {"dst": {"mask": 0, "mode": "dynamic_fp"}}}
    spec = g.spec(y=g.step("reorder", src=g.input("x", [2, 3]), **options)[0])
    assert run(engine, spec, x=np.float32([[2, 4, 6], [0, 0, 254]]))["y"].tolist() == [1, 2, 3]


READERS = {
    "mean": lambda g, h: h[:, ::2].mean((1, 2)),
    "group norm": lambda g, h: g.step("group_normalization", src=h[:, ::2], groups=1),
    "layer norm": lambda g, h: g.step("layer_normalization", src=h[..., 0]),
    "unit length": lambda g, h: h[:, 0] / (h[:, 0] ** 2).sum(1, keepdims=True),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_readers_sums_have_the_same_bits_in_any_batch(engine, reader):
    g = primd.Graph()
    h = LAYERS["flattened"](g, g.input("x", ["batch", 100, WIDTH]))
    spec, x = g.spec(y=READERS[reader](g, h)), weights(4, 100, WIDTH)
    alone = [run(engine, spec, x=row[None])["y"][0] for row in x]
    np.testing.assert_array_equal(run(engine, spec, x=x)["y"], alone)


def test_a_normalized_embedding_of_one_token_shrinks_its_layer(engine):
    g = primd.Graph()
    y = READERS["unit length"](g, g.input("x", [3, 20, WIDTH]) @ DENSE)
    assert shapes(checked(engine, g.spec(y=y)))[0] == "3x1x16:1x16x16"


def test_one_template_serves_every_length(engine):
    spec = network(["batch", "length", WIDTH], ["masked", "flattened"], np.s_[:, -1])
    creation(engine, spec, {"x": np.ones((2, 30, WIDTH), "f4")})
    with mock.patch("primd.engine.model.Template", wraps=Template) as traced:
        for shape in ((5, 3), (3, 100), (1, 1)):
            creation(engine, spec, {"x": np.ones((*shape, WIDTH), "f4")})
            assert traced.called == (shape == (1, 1))  # sizes of 1 are traced apart
