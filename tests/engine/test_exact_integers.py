"""Integer arithmetic is exact where f32 would round, in the kernels and in the reference."""

import json
import operator
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primd.engine.catalog import describe
from primd.engine.workbench.verify import verify
from primd.schemas.errors import Unsupported
from tests.harness import check, create
from tests.specs import SPECS

LOW, HIGH = -(2**31), 2**31 - 1
AWKWARD = [
    123456789,
    123456788,
    2**24 + 1,
    2**24,
    -(2**24) - 1,
    HIGH,
    HIGH - 1,
    LOW,
    1,
    0,
    -3,
    4099,
]
BINARY = {name: getattr(operator, name) for name in "add sub mul ge gt le lt eq ne".split()}  # noqa: SIM905
BINARY |= {"min": min, "max": max}


def s32(*dims, **more):
    return {"dims": list(dims), "dtype": "s32", **more}


def saturated(number):
    return min(max(int(number), LOW), HIGH)


@pytest.mark.parametrize("alg", BINARY)
def test_binary_algorithms_and_their_post_ops(each_isa, alg):
    a, b = np.int32(AWKWARD).reshape(-1, 1), np.int32(AWKWARD * 2)
    right = [[saturated(BINARY[alg](x, y)) for y in AWKWARD * 2] for x in AWKWARD]
    spec = {"kind": "binary", "alg": alg, "src0": s32(*a.shape), "src1": s32(*b.shape)}
    assert check(each_isa, spec, {"src0": a, "src1": b})["dst"].tolist() == right
    op = {"kind": "binary", "alg": alg, "src1": s32(*b.shape)}
    spec = {"kind": "reorder", "src": s32(len(a), len(b), tag="ba"), "post_ops": [op]}
    inputs = {"src": np.tile(a.T, (len(b), 1)), "post_op.0.src1": b}
    assert check(each_isa, spec, inputs)["dst"].tolist() == right


@pytest.mark.parametrize(
    ("spec", "inputs", "dst"),
    [
        (
            {"kind": "binary", "alg": "select", "src0": s32(2), "src1": s32(2), "src2": s32(2)},
            {"src0": [2**24 + 1, 5], "src1": [6, HIGH - 2], "src2": [1, 0]},
            [2**24 + 1, HIGH - 2],
        ),
        (
            {"kind": "binary", "alg": "sub", "src0": s32(1), "src1": s32(1), "dst": [1]},
            {"src0": [2**24 + 1], "src1": [2**24]},
            [1],
        ),
        (
            {"kind": "eltwise", "alg": "relu", "src": s32(2)},
            {"src": [123456789, -5]},
            [123456789, 0],
        ),
        (
            {"kind": "eltwise", "alg": "clip", "alpha": 0, "beta": 2e8, "src": s32(2)},
            {"src": [123456789, HIGH]},
            [123456789, 200_000_000],
        ),
        (
            {"kind": "reorder", "src": s32(1), "zero_points": {"src": 0, "dst": 0}},
            {"src": [123456789], "zero_points.src": [123456780], "zero_points.dst": [2**24]},
            [2**24 + 9],
        ),
        (
            {
                "kind": "reorder",
                "src": s32(1),
                "post_ops": [{"kind": "sum", "zero_point": HIGH - 2}],
            },
            {"src": [123456789], "dst": [HIGH]},
            [123456791],
        ),
        (
            {"kind": "sum", "srcs": [s32(1)] * 70},
            {f"src.{i}": [HIGH - i if i < 35 else 3 - HIGH] for i in range(70)},
            [3 * 35 - sum(range(35))],
        ),
        (
            {"kind": "pooling", "alg": "max", "kernel": 2, "src": s32(1, 1, 3)},
            {"src": [LOW + 1, LOW, 123456789]},
            [LOW + 1, 123456789],
        ),
    ],
    ids=lambda value: value.get("alg", value.get("kind", "")) if isinstance(value, dict) else "",
)
def test_known_answers(each_isa, spec, inputs, dst):
    arrays = {name: np.int32(values) for name, values in inputs.items()}
    assert check(each_isa, spec, arrays)["dst"].ravel().tolist() == dst


@pytest.mark.parametrize("alg", ["sum", "min", "max"])
@pytest.mark.parametrize("shape", [(70_001, 1), (3, 70_001), (5000, 21)])
@pytest.mark.parametrize("dtype", ["s32", "u8"])
def test_reductions(each_isa, alg, shape, dtype):
    axis, random = int(np.argmax(shape)), np.random.default_rng(0)
    x = random.integers(250, 256, shape, np.uint8)
    if dtype == "s32":  # the terms nearly cancel, so that the sum fits
        x = random.integers(HIGH - 99, HIGH, shape, np.int32)
        np.moveaxis(x, axis, 0)[: shape[axis] // 2] *= -1
    spec = {"kind": "reduction", "alg": alg, "axes": [axis], "dst": {"dtype": "s32"}}
    found = check(each_isa, {**spec, "src": {"dims": shape, "dtype": dtype}}, {"src": x})["dst"]
    right = getattr(x.astype(object), alg)(axis)
    assert found.ravel().tolist() == [saturated(n) for n in right]


BYTE = {"dims": [1], "dtype": "u8"}
SQUARE = {"kind": "eltwise", "alg": "square"}


@pytest.mark.parametrize(
    ("spec", "inputs", "dst"),
    [
        ({**SQUARE, "src": BYTE, "post_ops": [SQUARE]}, {"src": np.uint8([201])}, 201**4),
        (
            {
                **SQUARE,
                "src": BYTE,
                "post_ops": [{"kind": "binary", "alg": "mul", "src1": BYTE}] * 2,
            },
            dict.fromkeys(("src", "post_op.0.src1", "post_op.1.src1"), np.uint8([201])),
            201**4,
        ),
        (
            {"kind": "reorder", "src": BYTE, "zero_points": {"src": 0}},
            {"src": np.uint8([2]), "zero_points.src": np.int32([-123456789])},
            123456791,
        ),
    ],
    ids=["squares", "products", "zero point"],
)
def test_bytes_that_grow_past_f32(engine, spec, inputs, dst):
    assert check(engine, {**spec, "dst": s32(1)}, inputs)["dst"].tolist() == [dst]


def test_a_result_that_is_transposed_into_dst_stays_whole(engine):
    x = 123456789 + np.arange(8 * 9, dtype=np.int32).reshape(1, 8, 9)
    spec = {"kind": "pooling", "alg": "max", "kernel": 2, "src": s32(*x.shape)}
    np.testing.assert_array_equal(check(engine, spec, {"src": x})["dst"], x[..., 1:])


def test_a_sum_that_could_pass_64_bits_is_refused(engine):
    with pytest.raises(Unsupported, match="64 bits"):
        create(
            engine, {"kind": "reduction", "alg": "sum", "src": s32(2**33, strides=[0]), "dst": [1]}
        )


@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_a_product_past_s32_reaches_a_float_dst_whole(each_isa, tag):
    factors = {"src": [5, 40_000], "weights": [40_000, 19]}
    spec = {name: {"dims": dims, "dtype": "u8"} for name, dims in factors.items()}
    inputs = {name: np.full(dims, 255, np.uint8) for name, dims in factors.items()}
    found = check(each_isa, {"kind": "matmul", **spec, "dst": {"tag": tag}}, inputs)["dst"]
    assert (found == np.float32(255 * 255 * 40_000)).all()


@pytest.mark.parametrize(
    "kind", ["binary", "concat", "eltwise", "gather", "pooling", "reduction", "reorder", "sum"]
)
@given(data=st.data())
def test_large_integers_agree_with_the_reference(engine, kind, data):
    drawn = data.draw(SPECS[kind])
    spec = json.loads(re.sub(r'"b?f(16|32)"', '"s32"', json.dumps(drawn)))
    spec["scales"] = drawn.get("scales", {})
    random = np.random.default_rng(0)
    inputs = {
        name.removesuffix(".in"): random.choice(np.int32(AWKWARD), md.shape)
        for name, md in describe(spec).inputs.items()
        if md.dtype == "s32" and name != "indices" and not name.startswith("zero_points")
    }
    check(engine, spec, inputs)


@pytest.mark.parametrize(
    ("spec", "inputs", "right"),
    [
        (
            {"kind": "reduction", "alg": "sum", "src": s32(2), "axes": [0]},
            {"src": np.int32([123456789, 1])},
            123456790,
        ),
        (
            {"kind": "sum", "srcs": [s32(1)] * 2},
            {"src.0": np.int32([123456789]), "src.1": np.int32([1])},
            123456790,
        ),
        (
            {
                "kind": "matmul",
                "src": {"dims": [1, 999], "dtype": "u8"},
                "weights": {"dims": [999, 1], "dtype": "s8"},
                "dst": {"dtype": "s32"},
            },
            {"src": np.full(999, 255, np.uint8), "weights": np.full(999, 127, np.int8)},
            999 * 255 * 127,
        ),
    ],
    ids=["reduction", "sum", "matmul"],
)
def test_verify_allows_an_integer_no_error(spec, inputs, right):
    def mismatches(value):
        tensors = {**inputs, "actual.dst": np.int32([value])}
        return verify(describe(spec), tensors, {})["dst"].mismatches

    assert [mismatches(right + error) for error in (0, 1, -40)] == [0, 1, 1]


@pytest.mark.parametrize(("dtype", "value"), [("u8", 255), ("s32", 2**30)])
def test_a_product_past_f64_is_still_a_number(engine, dtype, value):
    times, plus = ({"kind": "binary", "alg": alg, "src1": s32(2)} for alg in ("mul", "add"))
    ops = [*[{"kind": "eltwise", "alg": "square"}] * 30, times, plus]
    spec = {"kind": "reorder", "src": {"dims": [2], "dtype": dtype}, "dst": s32(2), "post_ops": ops}
    inputs = {"src": np.full(2, value, describe(spec)["src"].dtype.numpy)}
    inputs |= {"post_op.30.src1": np.int32([0, -1]), "post_op.31.src1": np.int32([5, 5])}
    assert check(engine, spec, inputs)["dst"].tolist() == [5, LOW]
