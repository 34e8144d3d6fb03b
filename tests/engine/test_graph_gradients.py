"""Backward passes of whole graphs: listed `gradients`, and the step `gradient`."""

import numpy as np
import pytest

import primd
from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from tests.engine.differences import check_by_differences
from tests.graphs import checked, declared, kinds, weights
from tests.harness import check, create, new_engine


def residual(g, x):
    w = g.input("w", [4, 4, 3, 3])
    y = g.step("convolution", src=x, weights=w, padding_l=1)
    y = g.step("batch_normalization", src=y).apply("tanh")
    return g.step("convolution", src=y, weights=w, padding_l=1) + x


def inception(g, x):
    parts = [x, g.step("pooling", alg="max", src=x, kernel=3, padding_l=1), x[:, 1:3] * x[:, :1]]
    left, right = g.split(g.step("concat", srcs=parts, axis=1), 1, [5, 5])
    return left * right.apply("logistic")


def into_a_view(g, x):
    dst = {"dims": [2, 4, 5, 6], "view": {"dims": [2, 2, 5, 6], "offsets": [0, 1, 0, 0]}}
    part = g.step("eltwise", {"dst.in": x * 3}, alg="exp", src=x[:, 2:], dst=dst)
    return part.read([2, 4, 5, 6]) * x


GRAPHS = {
    "residual": residual,
    "inception": inception,
    "into a view": into_a_view,
    "views": lambda g, x: x.transpose(2, 0, 3, 1)[::-2, :, 1:].reshape(3, -1) ** 2,
    "another descriptor": lambda g, x: x.read([8, 30], tag="ba").apply("sin") + x.reshape(8, 30),
    "strides": lambda g, x: x.read([3, 7], strides=[50, 2]).apply("sin"),
    "constants": lambda g, x: (x @ weights(6, 9) + weights(9)).apply("swish", alpha=1).sum(1),
    "an unused input": lambda g, x: g.input("w", [3]).apply("floor") + x.max(),
    "a recurrent layer": lambda g, x: g.step_outputs(
        "rnn", ["dst_iter"], alg="lstm", src_layer=x[0], weights_iter=weights(1, 1, 3, 4, 3),
        weights_layer=g.input("w", [1, 1, 6, 4, 3]),
    )[0],
}  # fmt: skip


@pytest.mark.parametrize("name", GRAPHS)
def test_listed_gradients(engine, name):
    g = primd.Graph()
    spec = g.spec(y=GRAPHS[name](g, g.input("x", [2, 4, 5, 6])))
    spec["gradients"] = list(spec["inputs"])
    checked(engine, spec)
    assert check_by_differences(*declared(spec)) == len(spec["inputs"])


def test_outputs_come_with_the_gradients_at_any_size(each_client):
    g, w = primd.Graph(), weights(6, 3)
    h = g.input("x", ["batch", 6]) @ w
    primitive = each_client.create(g.spec(h=h, y=h * h) | {"gradients": ["x"]})
    for batch in (1, 5, 40, 7):
        x, diff_h, diff_y = weights(batch, 6), weights(batch, 3), weights(batch, 3)
        result = primitive(x=x, diff_h=diff_h, diff_y=diff_y)
        np.testing.assert_allclose(result["y"], (x @ w) ** 2, atol=1e-5)
        np.testing.assert_allclose(
            result["diff_x"], (diff_h + 2 * diff_y * (x @ w)) @ w.T, atol=1e-5
        )


def test_an_f64_mean_divides_by_a_count_that_f32_cannot_hold(in_process):
    count = 2**24 + 1
    spec = {"kind": "reduction", "alg": "mean", "axes": [0], "gradients": ["src"]}
    spec["src"] = {"dims": [count], "dtype": "f64"}
    diff = in_process.execute(spec, {"diff_dst": np.ones(1)})["diff_src"]
    assert diff[0] == diff[-1] == 1 / count


def test_a_mean_over_a_named_dim_follows_its_size(in_process):
    g = primd.Graph()
    x = g.input("x", ["batch", 2])
    primitive = in_process.create(g.spec(diff=g.gradients((x * x).mean(), [x])[0]))
    for batch in (1, 2, 3, 4, 50, 51):
        values = weights(batch, 2)
        np.testing.assert_allclose(primitive(x=values)["diff"], values / batch, rtol=1e-6)


def test_descent_on_state_fits_a_line(each_client):
    g = primd.Graph()
    x, y, w = g.input("x", ["batch", 3]), g.input("y", ["batch"]), g.input("w", [3])
    loss = ((x @ w - y) ** 2).mean()
    g.keep(w, w - g.gradients(loss, [w])[0] * 0.5)
    points, wanted = weights(50, 3), np.float32([2, -1, 0.5])
    with each_client.create(g.spec(loss=loss, fitted=w)).sequence() as step:
        results = [step(x=points, y=points @ wanted) for _ in range(60)]
    assert results[0]["loss"] == pytest.approx(((points @ wanted) ** 2).mean(), rel=1e-5)
    np.testing.assert_allclose(results[-1]["fitted"], wanted, atol=1e-3)


def test_a_gradient_of_a_gradient(in_process):
    g, values = primd.Graph(), weights(5)
    x = g.input("x", [5])
    (first,) = g.gradients((x * x * x).sum(), [x])
    (second,) = g.gradients(first, [x], np.ones(5, "f4"))
    np.testing.assert_allclose(
        in_process.execute(g.spec(y=second), x=values)["y"], 6 * values, rtol=1e-6
    )


def test_a_concats_gradient_is_not_copied(engine):
    g = primd.Graph()
    parts = [g.input(name, [4, 8]).apply("tanh") for name in "ab"]
    spec = g.spec(y=g.step("concat", srcs=parts, axis=1)) | {"gradients": ["a", "b"]}
    assert kinds(checked(engine, spec)) == ["eltwise"] * 4


@pytest.mark.parametrize(
    "text",
    [
        "--conv --dir=BWD_WB mb6ic8ih40oc24kh3ph1",
        "--conv --dir=BWD_WB g40mb6ic40ih30oc40kh3ph1",
        "--conv --dir=BWD_D mb3ic24ih30oc40kh3sh2ph1",
        "--ip --dir=BWD_WB mb3000ic90oc50",
        "--pool --dir=BWD_D mb3ic70ih40kh3sh2ph1",
        "--pool --dir=BWD_D --alg=avg_np mb3ic70ih40kh3ph1",
        "--bnorm --dir=BWD_DW --flags=CH --tag=axb mb5ic20ih50",
        "--gnorm --dir=BWD_DW --flags=CH g4mb3ic20ih50",
        "--lnorm --dir=BWD_DW --flags=CH 900x300",
        "--softmax --dir=BWD_D 3x90000",
        "--prelu --dir=BWD_DW 5x20x50x50:1x20x1x1",
        "--resampling --dir=BWD_D --alg=linear mb2ic30ih30oh70",
        "--rnn --prop=BWD_DW --alg=VANILLA_LSTM t9mb20sic100",
    ],
)
def test_the_bits_are_the_same_with_any_threads(engine, text):
    problem = describe({"problem": text})
    inputs, found = sample_inputs(problem), set()
    for threads in (1, 2, 5):
        own = engine if threads == 2 else new_engine(threads=threads)
        outputs = create(own, problem.document).execute(inputs).outputs
        found.add(b"".join(x.tobytes() for x in outputs.values()))
    assert len(found) == 1


def test_an_input_that_is_not_needed_may_be_sent_or_not(each_client):
    spec = {"kind": "matmul", "src": [2, 3], "weights": [3, 4], "gradients": ["src"]}
    needed = {"weights": weights(3, 4), "diff_dst": weights(2, 4)}
    wanted = needed["diff_dst"] @ needed["weights"].T
    for inputs in (needed, needed | {"src": weights(2, 3)}):
        for result in (each_client.execute(spec, **inputs), each_client.create(spec)(**inputs)):
            np.testing.assert_allclose(result["diff_src"], wanted, atol=1e-6)
        for error in (0, 0.01):
            verdict = each_client.verify(spec, inputs, actual={"diff_src": wanted + error})
            assert verdict["ok"] == (not error)
    with pytest.raises(primd.Error, match="src"):
        each_client.execute(spec, **needed, src=weights(5, 5))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda g, x: g.gradients(x * x, [x]), "reduce it to one number"),
        (lambda g, x: g.gradients(x * x, [x], weights(4)), r"give output's \[3\]"),
        (lambda g, x: g.gradients(x.sum(), [g.input("i", [3], dtype="s32")]), "s32, which has no"),
    ],
)
def test_refusals_name_the_cause(in_process, make, words):
    g = primd.Graph()
    with pytest.raises(primd.Error, match=words):
        in_process.create(g.spec(y=make(g, g.input("x", [3]))[0]))


def gradient_at(client, function, values, order=1):
    g = primd.Graph()
    y = function(g, x := g.input("x", np.shape(values)))
    (slope,) = g.gradients(y.sum(), [x])
    (slope,) = g.gradients((slope * slope).sum(), [x]) if order == 2 else [slope]
    return client.execute(g.spec(slope=slope), x=np.float32(values))["slope"].tolist()


def test_an_f32_product_under_an_f64_loss(in_process):
    def widened(g, x):
        return g.step("reorder", src=x @ np.ones((2, 3), "f4"), dst={"dtype": "f64"}) * 0.5

    assert gradient_at(in_process, widened, [[1, 2]]) == [[1.5, 1.5]]


def test_a_second_gradient_at_zero_is_right_or_refused(in_process):
    def folded(**options):
        return lambda g, x: g.step("reduction", src=x, axes=[0], **options) + x

    assert gradient_at(in_process, folded(alg="norm_lp_power_p_sum"), [0, 2], 2) == [8, 72]
    products = (folded(alg="mul"), lambda g, x: g.step("cumulative", src=x, alg="mul"))
    for function in (*products, folded(alg="norm_lp_sum", p=3), lambda g, x: x.apply("tanh")):
        with pytest.raises(primd.Error, match="no second gradient"):
            gradient_at(in_process, function, [0, 2], 2)


def test_edge_values_are_as_in_pytorch(in_process):
    assert np.isnan(gradient_at(in_process, lambda g, x: x.max(), [1, np.nan, 2])).all()

    def remainder(g, x):
        return g.step("binary", alg="fmod", src0=np.float32([1]), src1=x)

    assert gradient_at(in_process, remainder, [0.1]) == [-9]


def test_many_slices_cost_their_own_elements(in_process):
    def spec(rows):
        g = primd.Graph()
        x = g.input("x", [rows, 512])
        parts = [x[i : i + 1 + i % 2].apply("tanh") for i in range(0, rows, 3)] + [x[1:-1]]
        return g.spec(y=g.step("concat", srcs=parts, axis=0)) | {"gradients": ["x"]}

    few, many = (in_process.explain(spec(rows))["flops"] for rows in (30, 300))
    assert many < 11 * few and check_by_differences(*declared(spec(30))) == 1


def test_a_value_that_the_output_never_read_is_refused(in_process):
    g, w = primd.Graph(), weights(2, 2)
    x = g.input("x", [2, 2])
    with pytest.raises(TypeError, match="values"):
        g.gradients((x * w).sum(), [w])
    with pytest.raises(primd.Error, match=r"not made from src\.0"):
        in_process.create(g.spec(y=g.gradients(x.T.sum(), [x.T])[0]))


def test_a_wide_border_is_never_stored(engine):
    spec = {"kind": "convolution", "src": [1, 8, 8, 8, 8], "weights": [8, 8, 3, 3, 3]}
    check(engine, spec | {"padding_l": 1000, "dilations": 1000, "gradients": ["weights"]})


def test_a_backward_pass_is_compared_with_its_steps(in_process):
    spec = {"problem": "--ip --dir=BWD_WB --attr-post-ops=relu mb8ic16oc8"}
    assert in_process.compare(spec, max_ms=2)["max_abs_diff"] < 1e-4
