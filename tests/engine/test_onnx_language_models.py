"""Attention and narrow weights, as ONNX files have them."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import primd
from primd.schemas.wire import as_bytes
from tests.graphs import random, weights
from tests.onnx_models import assert_agrees, model, saved
from tests.servers import local_client


@pytest.fixture(scope="module")
def client():
    with local_client(primd.Client, in_process=True, verbose="all") as started:
        yield started


@pytest.fixture
def load(client, tmp_path):
    return lambda proto, **options: client.load("m", saved(proto, tmp_path / "m.onnx", **options))


def steps(result):
    """The kind and the implementation of each."""
    lines = [line.split(",") for line in result.verbose if ",exec," in line]
    return [(fields[5], fields[6].partition(":")[0]) for fields in lines[:-1]]


QKV = "float[1, 4, s, 8] q, float[1, 2, t, 8] k, float[1, 2, t, 8] v"
BODIES = {
    "the operator": "y = Attention<is_causal = 1>(q, k, v)",
    "with a soft cap": "y = Attention<softcap = 2.0, is_causal = 1>(q, k, v)",
    "as PyTorch exports it": """
        shape = Constant<value = int64[4] {1, 2, -1, 8}>()  rows = Reshape(q, shape)
        turned = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(rows, turned)
        p = Softmax<axis = -1>(scores)  bad = IsNaN(p)  zero = Constant<value = float {0}>()
        safe = Where(bad, zero, p)  y = MatMul(safe, v)""",
}


@pytest.mark.parametrize("body", BODIES)
def test_attention_stores_no_scores(load, body):
    proto = model(f"({QKV}) => (float[1, h, n, 8] y) {{ {BODIES[body]} }}", opset=23)
    loaded = load(proto)
    for s, t in ((20, 30), (1, 31)):
        inputs = {"q": weights(1, 4, s, 8), "k": weights(1, 2, t, 8), "v": weights(1, 2, t, 8)}
        assert_agrees(result := loaded(inputs), proto, **inputs)
        kinds = [kind for kind, _ in steps(result)]
        assert "attention" in kinds and "matmul" not in kinds


def test_a_rotary_embedding_is_one_pass(load):
    signature = "(float[1, 2, s, 8] x, int64[1, s] at) => (float[1, 2, s, 8] y)"
    text = signature + "{ y = RotaryEmbedding(x, c, n, at) }"
    proto = model(text, opset=23, c=weights(50, 4), n=weights(50, 4))
    inputs = {"x": weights(1, 2, 3, 8), "at": np.int64([[4, 49, 0]])}
    assert_agrees(result := load(proto)(inputs), proto, **inputs)
    assert [kind for kind, _ in steps(result)] == ["gather", "gather", "binary"]


@pytest.mark.parametrize("external", [{}, {"location": "m.data", "size_threshold": 0}])
@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, ml_dtypes.float8_e4m3fn]
)
def test_dequantized_weights_stay_narrow(load, dtype, external):
    w, zeros = (random.integers(0, 8, (n, 200)).astype(dtype) for n in (512, 32))
    zeros = np.zeros_like(zeros) if dtype == ml_dtypes.float8_e4m3fn else zeros
    given = "w, s" if dtype == ml_dtypes.float8_e4m3fn else "w, s, z"
    body = f"d = DequantizeLinear<axis = 0, block_size = 16>({given})  y = MatMul(x, d)"
    proto = model(
        f"(float[m, 512] x) => (float[m, 200] y) {{ {body} }}", 21, w=w, s=weights(32, 200), z=zeros
    )
    x = weights(3, 512)
    assert_agrees(result := load(proto, **external)(x=x), proto, x=x)
    assert steps(result) == [("matmul", "jit_narrow")]


@pytest.mark.parametrize("rows", [512, 500])
def test_mx_weights_with_zero_points_and_a_last_short_block(load, rows):
    w, powers = weights(rows, 200) * 20, random.integers(-3, 3, (16, 200))
    tensors = {
        "w": w.astype(ml_dtypes.float4_e2m1fn),
        "s": np.exp2(powers).astype(ml_dtypes.float8_e8m0fnu),
    }
    attributes = "axis = 0, block_size = 32, output_dtype = 1"
    body = f"d = DequantizeLinear<{attributes}>(w, s, z)  y = MatMul(x, d)"
    signature = f"(float[1, {rows}] x) => (float[1, 200] y)"
    proto = model(
        f"{signature} {{ {body} }}", 24, z=np.zeros((16, 200), ml_dtypes.float4_e2m1fn), **tensors
    )
    real = tensors["w"].astype("f4") * np.exp2(powers).repeat(32, 0)[:rows]
    np.testing.assert_allclose(load(proto)(x=(x := weights(1, rows)))["y"], x @ real, atol=1e-4)


@pytest.mark.parametrize(
    ("attributes", "scales"), [("axis = 0", 3), ("axis = 0, block_size = 3", 4)]
)
def test_scales_that_do_not_suit_are_refused(load, attributes, scales):
    text = f"(int8[6] x) => (float[6] y) {{ y = DequantizeLinear<{attributes}>(x, s) }}"
    with pytest.raises(primd.Error, match="not one for each"):
        load(model(text, 21, s=weights(scales)))


def test_other_uses_of_narrow_types_are_refused(load):
    body = "{ q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    text = "(float[2] x) => (float[2] y)" + body
    with pytest.raises(primd.Error, match="INT4 other than in DequantizeLinear"):
        load(model(text, 21, s=np.float32(1), z=np.zeros((), ml_dtypes.int4)))


@pytest.mark.parametrize("zero_points", ["none", "packed", "floats"])
@pytest.mark.parametrize(("bits", "k", "n"), [(4, 96, 70), (4, 40, 5), (8, 64, 70)])
def test_matmul_n_bits(load, bits, k, n, zero_points):
    blocks, dtype = -(-k // 32), ml_dtypes.uint4 if bits == 4 else np.uint8
    codes, zeros = (random.integers(0, 2**bits, (n, x)) for x in (32 * blocks, blocks + 1))
    zeros = np.full_like(zeros, 2 ** (bits - 1)) if zero_points == "none" else zeros
    tensors = {
        "b": as_bytes(codes.astype(dtype)).reshape(n, blocks, -1),
        "s": weights(n * blocks),
        "bias": weights(n),
    }
    if zero_points == "packed":
        tensors["z"] = as_bytes(zeros[:, : blocks + blocks % 2 * (bits == 4)].astype(dtype))
    elif zero_points == "floats":
        tensors["z"] = np.float32(zeros[:, :blocks])
    proto = model(f"(float[2, m, {k}] x) => (float[2, m, {n}] y) {{ y = Identity(x) }}", **tensors)
    names = ["x", "b", "s", "z" * ("z" in tensors), "", "bias"]
    sizes = {"K": k, "N": n, "bits": bits, "block_size": 32, "accuracy_level": 4}
    proto.graph.node[0].CopyFrom(
        helper.make_node("MatMulNBits", names, ["y"], domain="com.microsoft", **sizes)
    )
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    real = (codes.reshape(n, blocks, 32) - zeros[:, :blocks, None]) * tensors["s"].reshape(
        n, blocks, 1
    )
    result = load(proto)(x=(x := weights(2, 3, k)))
    np.testing.assert_allclose(
        result["y"], x @ real.reshape(n, -1)[:, :k].T + tensors["bias"], atol=1e-3
    )
    assert (("matmul", "jit_narrow") in steps(result)) == (zero_points != "floats")
