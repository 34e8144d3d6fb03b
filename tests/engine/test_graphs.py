import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import primd
from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import InvalidArgument
from tests.graphs import checked, declared, kinds, notes, run, weights
from tests.harness import check, create


def conv_bn(g, x, w, statistics):
    x = g.step("convolution", src=x, weights=w, padding_l=w.shape[-1] // 2)
    return g.step(
        "batch_normalization",
        src=x,
        use_global_stats=True,
        use_scale=True,
        use_shift=True,
        **statistics,
    )


STATISTICS = {name: np.abs(weights(24)) + 0.5 for name in ("mean", "variance", "scale", "shift")}
FILTERS = [weights(24, 24, 3, 3) for _ in range(2)]


def residual_block(batch):
    g = primd.Graph()
    x = g.input("x", [batch, 24, 9, 9])
    y = conv_bn(g, conv_bn(g, x, FILTERS[0], STATISTICS).apply("relu"), FILTERS[1], STATISTICS)
    return g.spec(
        y=g.step("pooling", alg="avg_exclude_padding", kernel=9, src=(x + y).apply("relu"))
    )


def test_a_residual_block_folds_fuses_and_reorders_once(each_isa):
    primitive = checked(each_isa, residual_block(2))
    assert kinds(primitive) == ["reorder", "convolution", "convolution", "pooling"]
    assert "step 1 (batch_normalization) is folded into step 0 (convolution)" in notes(primitive)


def test_a_new_batch_size_repacks_nothing_and_compiles_nothing(engine):
    first, second = (create(engine, *declared(residual_block(batch))) for batch in (2, 5))
    packed = [
        {c for c, size in p.packed.items() if size >= FILTERS[0].nbytes} for p in (first, second)
    ]
    assert len(packed[0]) == 2 and packed[0] == packed[1]
    assert set(first.program.kernels) == set(second.program.kernels)


def test_an_encoder_layer(each_isa):
    batch, length, heads, width = 2, 11, 4, 32
    g = primd.Graph()

    def dense(x, k, n):
        return g.step("matmul", src=x, weights=g.constant(weights(n, k)).read(tag="ba")) + weights(
            n
        )

    x, size = g.input("x", [batch, length, width]), width // heads
    q, k, v = g.split(dense(x, width, 3 * width), -1, [width] * 3)
    q, v = (t.read([batch, heads, length, size], tag="acbd") for t in (q, v))
    scores = g.step("matmul", src=q, weights=k.read([batch, heads, size, length], tag="adbc"))
    mixed = g.step(
        "matmul",
        src=g.step("softmax", src=scores / math.sqrt(size)),
        weights=v,
        dst={"tag": "acbd"},
    )
    x = g.step(
        "layer_normalization", src=x + dense(mixed.read([batch, length, width]), width, width)
    )
    y = dense(dense(x, width, 64).apply("gelu_erf"), 64, width) + x
    primitive = checked(each_isa, g.spec(y=g.step("layer_normalization", src=y)))
    assert set(kinds(primitive)) == {"matmul", "attention", "layer_normalization"}


def test_values_that_are_outputs_or_read_again_are_spared(engine):
    g = primd.Graph()
    h = g.step("matmul", src=g.input("x", [3, 8]), weights=weights(8, 8))
    t = h.apply("tanh")
    h.apply("exp")
    primitive = checked(engine, g.spec(h=h, y=1 - t.apply("abs"), z=g.step("softmax", src=t)))
    for words in (
        "is an output",
        "is read again",
        "step 2 (eltwise) is dropped",
    ):
        assert words in notes(primitive)


def test_steps_on_constants_run_once(engine):
    g = primd.Graph()
    w = (g.constant(weights(8, 8)) * 2).apply("tanh")
    assert kinds(
        checked(engine, g.spec(y=g.step("matmul", src=g.input("x", [5, 8]), weights=w)))
    ) == ["matmul"]


def test_producers_write_into_a_concat(engine):
    g = primd.Graph()
    x = g.input("x", [2, 8, 5, 5], tag="nhwc")
    a = g.step("convolution", src=x, weights=weights(9, 8, 1, 1))
    b = g.step("convolution", src=a, weights=weights(4, 9, 3, 3), padding_l=1)
    joined = g.step(
        "concat", axis=1, srcs=[g.step("concat", axis=1, srcs=[a, b]), x], dst={"tag": "nhwc"}
    )
    assert kinds(checked(engine, g.spec(y=joined))) == ["convolution", "convolution", "reorder"]


def test_gaps_between_steps_are_zero_or_the_addends(engine):
    g = primd.Graph()
    x, dst = g.input("x", [2, 3]), {"dims": [4, 3], "view": {"dims": [2, 3], "offsets": [1, 0]}}
    zeros, kept = (
        g.step("reorder", args, src=x, dst=dst) for args in ({}, {"dst.in": weights(4, 3)})
    )
    checked(engine, g.spec(y=zeros.read([12]) - kept.read([12])))


def test_buffers_are_reused_and_calls_do_not_share_them(engine):
    g = primd.Graph()
    x = g.input("x", [256, 256])
    for _ in range(12):
        x = g.step("softmax", src=x) * 100
    primitive = create(engine, *declared(g.spec(y=x)))
    assert primitive.program.scratch_bytes < 2.5 * 256 * 256 * 4
    inputs = [sample_inputs(primitive.problem, seed) for seed in range(4)] * 5
    alone = [primitive.execute(x).outputs["y"] for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            [r.outputs["y"] for r in pool.map(primitive.execute, inputs)], alone
        )


@st.composite
def graphs(draw):
    g, dims = primd.Graph(), [2, 8, 4, 4]
    values = [g.input("x", dims, tag=draw(st.sampled_from(["nchw", "nhwc", "nChw8c"])))]

    def pick():
        return draw(st.sampled_from(values[-1:] * 3 + values))

    def fixed(*shape):
        return np.random.default_rng(len(values)).standard_normal(shape, "f4") / 4

    def rejoined():
        a, b = g.split(pick(), 1, [3, 5])
        return g.step("concat", axis=1, srcs=[b.apply("tanh"), draw(st.sampled_from([a, a * 2]))])

    statistics = {"mean": fixed(8), "variance": fixed(8) ** 2 + 1, "use_global_stats": True}
    steps = [
        lambda: g.step("convolution", src=pick(), weights=fixed(8, 8, 3, 3), padding_l=1),
        lambda: g.step(
            "convolution",
            {"dst.in": pick() * 1},
            src=pick(),
            weights=fixed(8, 1, 1, 1),
            groups=8,
            post_ops=[{"kind": "sum", "scale": draw(st.sampled_from([1, 2]))}],
        ),
        lambda: g.step("batch_normalization", src=pick(), **statistics),
        lambda: g.step("pooling", alg="max", src=pick(), kernel=3, padding_l=1),
        lambda: g.step("matmul", src=pick(), weights=draw(st.sampled_from([fixed(4, 4), pick()]))),
        lambda: pick().apply(draw(st.sampled_from(["relu", "tanh"]))),
        lambda: g.step(
            "binary", alg=draw(st.sampled_from(["add", "sub", "max"])), src0=pick(), src1=pick()
        ),
        lambda: fixed(8, 1, 1) * pick(),
        lambda: g.step(
            "prelu",
            src=pick(),
            weights=fixed(1, 8, 1, 1),
            post_ops=[{"kind": "eltwise", "alg": "abs"}],
        ),
        lambda: g.step(
            "reorder", src=pick(), dst={"tag": draw(st.sampled_from(["abdc", "nhwc", "nChw4c"]))}
        ),
        lambda: pick().read(dims, tag=draw(st.sampled_from(["abcd", "abdc", "bacd"]))),
        lambda: g.step("softmax", src=pick().read([16, 16])).read(dims),
        rejoined,
    ]
    for step in draw(st.lists(st.sampled_from(steps), min_size=2, max_size=9)):
        values.append(step())
    return g.spec(y=values[-1], z=pick())


@given(spec=graphs())
def test_random_graphs_agree_fused_and_unfused(engine, spec):
    spec, arrays = declared(spec)
    fused, unfused = (
        check(engine, {**spec, "fuse": fuse}, arrays, bound=list(arrays)) for fuse in (True, False)
    )
    for name in fused:
        np.testing.assert_allclose(
            fused[name], unfused[name], rtol=1e-4, atol=1e-5 * np.abs(unfused[name]).max()
        )


RELU = {"kind": "eltwise", "alg": "relu", "args": {"src": "x", "dst": "y"}}


@pytest.mark.parametrize(
    ("step", "field", "words"),
    [
        ({**RELU, "args": {"src": "yy", "dst": "z"}}, "steps.1.args.src", "did you mean 'y'"),
        (RELU, "steps.1.args.dst", "assigned again"),
        ({**RELU, "args": {"src": "y", "out": "x"}}, "steps.1.args.out", "no argument"),
        (
            {**RELU, "src": [7], "args": {"src": "y", "dst": "z"}},
            "steps.1.args.src",
            "reads 7 elements",
        ),
        (
            {"kind": "matmul", "args": {"src": "x", "weights": "y", "dst": "z"}},
            "steps.1.weights.dims",
            "step 1 (matmul)",
        ),
        ({"kind": "graph", "args": {}}, "steps.1.kind", "cannot be a graph"),
        ({**RELU, "args": {"src": "y", "dst": "w"}}, "outputs.0", "not written"),
    ],
)
def test_a_refusal_names_the_step(step, field, words):
    with pytest.raises(InvalidArgument) as refusal:
        describe(
            {"kind": "graph", "inputs": {"x": [2, 3]}, "steps": [RELU, step], "outputs": ["z"]}
        )
    assert refusal.value.field == field and words in refusal.value.message


def test_a_bad_index_names_its_step(engine):
    g = primd.Graph()
    y = g.step("gather", src=weights(4, 8), indices=g.input("ids", [1], dtype="s32"))
    with pytest.raises(InvalidArgument, match=r"step 0 \(gather\): index 9"):
        create(engine, *declared(g.spec(y=y))).execute({"ids": np.array([9])})


def test_a_large_mean_is_not_folded(engine):
    g = primd.Graph()
    x = g.step("convolution", src=g.input("x", [1, 1, 2]), weights=np.ones((1, 1, 1), "f4"))
    statistics = {"mean": np.float32([1e4]), "variance": np.float32([0.5]), "epsilon": 0}
    y = g.step("batch_normalization", src=x, use_global_stats=True, **statistics)
    found = create(engine, *declared(g.spec(y=y))).execute({"x": np.float32([10001, 10000])})
    np.testing.assert_allclose(found.outputs["y"].ravel(), [math.sqrt(2), 0], rtol=1e-6)


def test_a_cast_keeps_its_rounding(engine):
    g = primd.Graph()
    y = g.step("reorder", src=g.input("x", [1]), dst={"dtype": "f16"}).apply(
        "relu", dst={"dtype": "f32"}
    )
    assert (
        create(engine, *declared(g.spec(y=y))).execute({"x": np.float32([1000.2])}).outputs["y"]
        == 1000
    )


def test_generated_indices_suit_every_gather(engine):
    g = primd.Graph()
    ids = g.step("reorder", src=g.input("ids", [50], dtype="s32"))
    large, small = (g.step("gather", src=weights(rows, 4), indices=ids) for rows in (500, 3))
    checked(engine, g.spec(y=large + small))


def computed(engine, spec, **inputs):
    return run(engine, spec, **inputs)["y"].ravel().tolist()


@pytest.mark.parametrize(
    ("alg", "right"), [("ge", [1, 1, 0]), ("gt", [1, 0, 0]), ("le", [0, 1, 1]), ("lt", [0, 0, 1])]
)
def test_a_comparison_fused_into_its_second_source_is_mirrored(engine, alg, right):
    g = primd.Graph()
    y = g.step("binary", alg=alg, src0=np.float32([2, 2, 2]), src1=g.input("x", [3]).apply("abs"))
    assert kinds(create(engine, *declared(g.spec(y=y)))) == ["eltwise"]
    assert computed(engine, g.spec(y=y), x=np.float32([-1, -2, -3])) == right


def test_an_integer_between_steps_is_rounded_and_saturated(engine):
    g = primd.Graph()
    y = g.input("x", [2]).apply("abs", dst={"dtype": "s8"}).apply("square", dst={"dtype": "f32"})
    assert computed(engine, g.spec(y=y), x=np.float32([2.25, 300])) == [4, 127**2]


def test_a_reorder_that_scales_is_no_view(engine):
    g = primd.Graph()
    x = g.step("reorder", {"scales.src": np.float32([3])}, src=g.input("x", [2]), scales={"src": 0})
    assert computed(engine, g.spec(y=x.apply("abs")), x=np.float32([-1, 2])) == [3, 6]


def test_a_step_on_constants_leaves_zeros_in_the_gaps_of_its_dst(engine):
    g = primd.Graph()
    spaced = g.step("reorder", src=np.ones(2000, "f4"), dst={"dims": [2000], "strides": [3]})
    checked(engine, g.spec(y=spaced.read([5998]) + g.input("x", [5998])))


@pytest.mark.parametrize(
    ("view", "steps"),
    [
        (lambda h: h.reshape(5, 4, 6).transpose(1, 0, 2), ["matmul", "softmax"]),
        (lambda h: h.reshape(5, 4, 6).transpose(1, 2, 0), ["matmul", "softmax"]),
        (lambda h: h[:, :12], ["matmul", "binary", "softmax"]),
        (lambda h: h.broadcast_to(2, 5, 24), ["matmul", "binary", "softmax"]),
    ],
)
def test_a_scalar_after_a_view_of_a_whole_result_is_fused(engine, view, steps):
    g = primd.Graph()
    scaled = 3 - view(g.input("x", [5, 8]) @ weights(8, 24)) * 0.25
    assert kinds(checked(engine, g.spec(y=g.step("softmax", src=scaled[..., 1:])))) == steps
