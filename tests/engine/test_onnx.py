"""What ONNX's own operator tests do not show: patterns, fusion, and new shapes."""

from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto

import primd
from primd.engine.importers.onnx.network import Network
from tests.graphs import weights
from tests.onnx_models import assert_agrees, model, saved
from tests.servers import local_client

f32 = np.float32
NUMBERS = {
    "half": f32(0.5),
    "one": f32(1),
    "two": f32(2),
    "three": f32(3),
    "root2": f32(2**0.5),
    "epsilon": f32(1e-5),
    "cubic": f32(0.044715),
    "slope": f32((2 / np.pi) ** 0.5),
}
VECTORS = {"g": weights(32), "b": weights(32) + 1, "w": weights(32, 32)}
MEAN = "ReduceMean<axes = [-1]>"


@pytest.fixture(scope="module")
def client():
    with local_client(primd.Client, in_process=True, verbose="all") as started:
        yield started


@pytest.fixture
def load(client, tmp_path):
    return lambda proto, **options: client.load("m", saved(proto, tmp_path / "m.onnx"), **options)


def steps(result):
    """The kind and the attributes of each step that ran."""
    fields = [line.split(",") for line in result.verbose if "nested:1" in line and ",exec," in line]
    return [" ".join([x[5], *x[9:11]]) for x in fields]


PATTERNS = {
    "layer norm": (
        f"""m = {MEAN}(x)  d = Sub(x, m)  s = Pow(d, two)  v = {MEAN}(s)  e = Add(v, epsilon)
        r = Sqrt(e)  n = Div(d, r)  t = Mul(n, g)  y = Add(t, b)""",
        "layer_normalization",
    ),
    "rms norm": (
        f"""s = Mul(x, x)  v = {MEAN}(s)  e = Add(v, epsilon)  r = Sqrt(e)  i = Div(one, r)
        n = Mul(x, i)  y = Mul(g, n)""",
        "layer_normalization",
    ),
    "gelu": (
        "a = Div(x, root2)  e = Erf(a)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, half)",
        "gelu_erf",
    ),
    "gelu with tanh": (
        """h = Mul(half, x)  c = Pow(x, three)  k = Mul(cubic, c)  s = Add(x, k)  a = Mul(slope, s)
        t = Tanh(a)  u = Add(one, t)  y = Mul(h, u)""",
        "gelu_tanh",
    ),
    "bias and residual": ("p = MatMul(x, w)  h = Add(b, p)  y = Add(h, x)", "matmul"),
    "transposes": (
        "t = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(w, t)  y = Transpose<perm = [0, 2, 1]>(p)",
        "matmul",
    ),
}


def on_rows(body):
    text = f"(float[n, l, 32] x) => (float[n, l, 32] y) {{ {body} }}"
    return model(text, **NUMBERS, **VECTORS)


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_is_one_step(load, name):
    body, word = PATTERNS[name]
    x = weights(2, 5, 32)
    result = load(on_rows(body))(x=x)
    assert_agrees(result, on_rows(body), x=x)
    (step,) = steps(result)
    assert word in step


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("layer norm", "Pow(d, two)", "Pow(x, two)"),
        ("layer norm", f"m = {MEAN}", "m = ReduceMean<axes = [1]>"),
        ("layer norm", f"v = {MEAN}", "v = ReduceMean<axes = [1, 2]>"),
        ("rms norm", "Div(one, r)", "Div(two, r)"),
        ("gelu", "root2", "two"),
        ("gelu", "Mul(x, s)", "Mul(a, s)"),
        ("gelu with tanh", "cubic", "half"),
    ],
)
def test_a_near_miss_is_computed_as_written(load, name, old, new):
    proto, x = on_rows(PATTERNS[name][0].replace(old, new)), weights(2, 5, 32)
    assert_agrees(load(proto)(x=x), proto, x=x)


def test_a_quantized_product_runs_on_bytes(load):
    text = """(float[n, 32] x) => (float[n, 32] y) {
        q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
        b = DequantizeLinear<axis = 1>(w, scales)  y = MatMul(a, b) }"""
    w, x = (weights(32, 32) * 30).astype("i1"), weights(5, 32)
    proto = model(text, 19, scale=f32(0.03), zero=np.uint8(120), w=w, scales=abs(weights(32)) / 99)
    result = load(proto)(x=x)
    assert_agrees(result, proto, x=x)
    (line,) = (x for x in result.verbose if ",exec,cpu,matmul," in x)
    assert "src:u8" in line and "wei:s8" in line


def test_exact_keeps_a_convolution_direct(load):
    text = (
        "(float[1, 64, 28, 28] x) => (float[1, 64, 28, 28] y) { y = Conv<pads = [1,1,1,1]>(x, w) }"
    )
    proto, x = model(text, w=weights(64, 64, 3, 3)), weights(1, 64, 28, 28)
    for exact in (False, True):
        ran = [line for line in load(proto, exact=exact)(x=x).verbose if ",exec," in line]
        assert any("jit_wino" in line for line in ran) != exact


ENCODER = """(int64[n, l] ids) => (float[n, l, 32] y) {
    shape = Shape(ids)  length = Gather(shape, first)  places = Range(zero, length, first)
    tokens = Gather(table, ids)  positions = Gather(table, places)  x = Add(tokens, positions)
    q = MatMul(x, w)  to = Concat<axis = 0>(shape, heads)  split = Reshape(q, to)
    a = Transpose<perm = [0, 2, 1, 3]>(split)  b = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(a, b)  odds = Softmax(scores)  mixed = MatMul(odds, a)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)  flat = Shape(x)  y = Reshape(back, flat) }"""


def test_a_new_shape_is_not_read_compiled_or_packed_again(client, load):
    sizes = {"first": np.int64(1), "zero": np.int64(0), "heads": np.int64([4, -1])}
    proto = model(ENCODER, table=weights(200, 32), w=weights(32, 32) / 4, **sizes)
    encoder = load(proto)

    def call(*shape):
        ids = np.arange(np.prod(shape)).reshape(shape) % 200
        assert_agrees(encoder(ids=ids), proto, ids=ids)
        return client.info()["cache"]

    before = call(2, 130)
    with mock.patch.object(Network, "read", side_effect=AssertionError):
        assert call(3, 130)["kernels"] == before["kernels"]
        assert call(1, 7)["bytes"] - before["bytes"] < 200 * 32 * 4
        call(5, 3)
    call(1, 1), call(4, 1)
    with pytest.raises(primd.Error, match="200"):
        call(1, 201)


def test_shapes_decide_an_if(load):
    text = """(float[n] x) => (float[n] y) {
        count = Size(x)  long = Greater(count, limit)
        y = If(long) <then_branch = a () => (float[n] p) { p = Neg(x) },
                      else_branch = b () => (float[n] q) { q = Abs(x) }> }"""
    proto = model(text, limit=np.int64(20))
    loaded = load(proto)
    for length in (16, 21, 20, 40, 1, 0):
        assert_agrees(loaded(x=(x := weights(length))), proto, x=x)


def test_dims_of_one_name_may_differ_as_exporters_leave_them(load):
    proto = model("(float[n] a, float[n] b) => (float[n] y) { y = Concat<axis = 0>(a, b) }")
    inputs = {"a": weights(3), "b": weights(5)}
    assert_agrees(load(proto)(inputs), proto, **inputs)


def test_a_model_that_suits_few_sizes_loads(load):
    text = "(float[n] x) => (float[7, m] y) { y = Reshape(x, to) }"
    loaded = load(model(text, to=np.int64([7, -1])))
    assert loaded(x=weights(21))["y"].shape == (7, 3)
    with pytest.raises(primd.Error, match=r"with n = 20: .*Reshape"):
        loaded(x=weights(20))


def test_log_softmax_keeps_a_small_rest(load):
    proto = model("(float[2] x) => (float[2] y) { y = LogSoftmax(x) }")
    found = load(proto)(x=f32([0, -30]))["y"]
    np.testing.assert_allclose(found, [-np.exp(-30), -30], rtol=1e-5)


LOOK_ALIKES = {
    "a product of a row": "p = ReduceProd<axes = [1]>(x)  y = Mul(p, x)",
    "no RMS norm": f"p = ReduceProd<axes = [0]>(x)  m = {MEAN}(p)  r = Sqrt(m)  y = Div(x, r)",
    "a scatter that adds": """i = Constant<value = int64[1, 2] {0, 0}>()
        u = Constant<value = float[1, 2] {3, 4}>()  s = ScatterElements<reduction = "add">(x, i, u)
        r = Sqrt(s)  y = Div(x, r)""",
    "no softmax": "m = Max(x, x)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e)  y = Div(e, s)",
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_reduction_or_a_scatter_is_not_taken_for_arithmetic(load, name):
    proto = model(f"(float[2, 2] x) => (float[2, 2] y) {{ {LOOK_ALIKES[name]} }}")
    x = f32([[1, 2], [3, 4]])
    assert_agrees(load(proto)(x=x), proto, x=x)


NEAREST = '<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
EDGES = {
    "a third, as PyTorch resizes": (
        "(float[9] x) => (float[n] y) <float[1] s = {0.333333333}> "
        f"{{ y = Resize{NEAREST}(x, , s) }}",
        np.arange(9, dtype=f32),
        [0, 3, 6],
    ),
    "half of an integer product": (
        "(int32[2, 2] x) => (int32[2, 2] y) { y = Gemm<alpha = 0.5>(x, x) }",
        np.int32([[2, 4], [6, 8]]),
        [[14, 20], [30, 44]],
    ),
    "a cast through f32": (
        "(int64[1] x) => (int64[1] y) { f = Cast<to = 1>(x)  y = Cast<to = 7>(f) }",
        np.int64([2**24 + 1]),
        [2**24],
    ),
    "an overflow of f16": (
        "(float16[2] x) => (bool[2] y) { e = Exp(x)  y = IsInf(e) }",
        np.float16([11, 20]),
        [False, True],
    ),
    "a size as a byte": (
        "(float[n] x) => (uint8[1] y) { s = Shape(x)  y = Cast<to = 2>(s) }",
        np.zeros(300, f32),
        [44],
    ),
    "a range across all of s32": (
        "(int32 x) => (int32[n] y) <int32 d = {1500000000}> { a = Neg(x)  y = Range(a, x, d) }",
        np.array(2 * 10**9, "i4"),
        [-2 * 10**9, -5 * 10**8, 10**9],
    ),
    "nothing to quantize": (
        "(float[n] x) => (float y) { q, y, z = DynamicQuantizeLinear(x) }",
        np.zeros(0, f32),
        1,
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_edges_have_their_known_values(load, name):
    text, x, wanted = EDGES[name]
    assert load(model(text))(x=x)["y"].tolist() == wanted


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization(x, g, g)",
        "InstanceNormalization(x, g, g)",
        "BatchNormalization(x, g, g, g, g)",
    ],
)
def test_normalizations_take_f64(load, node):
    proto = model(f"(double[2, 3, 3] x) => (double[2, 3, 3] y) {{ y = {node} }}", g=[1.0, 2.0, 3.0])
    x = weights(2, 3, 3).astype("f8")
    assert_agrees(load(proto)(x=x), proto, x=x)


def test_an_operator_without_a_name_is_refused(load):
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    proto.graph.node[0].op_type = ""
    with pytest.raises(primd.Error, match="without a name"):
        load(proto)


@pytest.mark.parametrize("element", ["FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"])
def test_softmax_of_an_empty_axis_is_empty(load, element):
    code = getattr(TensorProto, element)
    text = f"""(float[2, n] x) => (float[2, n] y) {{ c = Cast<to = {code}>(x)
        s = Softmax(c)  y = Cast<to = 1>(s) }}"""
    assert load(model(text))(x=np.zeros((2, 0), f32))["y"].shape == (2, 0)


@pytest.mark.parametrize("last", [0, 3])
def test_zero_points_that_are_all_0_are_dropped(load, last):
    random, zeros = np.random.default_rng(0), np.int8([0] * 383 + [last])
    text = "(uint8[2, 8] x) => (int32[2, 384] y) { y = MatMulInteger(x, w, nought, zeros) }"
    w = random.integers(-128, 128, (8, 384), "i1")
    proto = model(text, w=w, nought=np.uint8(0), zeros=zeros)
    result = load(proto)(x=(x := random.integers(0, 256, (2, 8), "u1")))
    assert np.array_equal(result["y"], x.astype(int) @ (w.astype(int) - zeros))
    assert ("attr-zero-points" in "".join(result.verbose)) == bool(last)
