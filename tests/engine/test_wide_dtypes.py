"""f64, s64 and bool, which a tensor keeps only where a descriptor names them."""

import numpy as np
import pytest

import primd
from tests.harness import check

LARGE = np.int64([2**62 + 1, -(2**53) - 1, 3_000_000_019])


def binary(client, alg, dtype, a, b, **more):
    md = {"dtype": dtype}
    return client.execute(
        {"kind": "binary", "alg": alg, "src0": md, "src1": md, **more}, src0=a, src1=b
    )["dst"]


@pytest.mark.parametrize(
    ("alg", "function"),
    [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("div", np.divide)],
)
def test_f64_arithmetic_has_numpys_bits(in_process, alg, function):
    a, b = np.random.default_rng(0).standard_normal((2, 99)) * [[1e200], [1e-3]]
    np.testing.assert_array_equal(binary(in_process, alg, "f64", a, b), function(a, b), strict=True)


def test_s64_arithmetic_is_exact_and_saturates(each_client):
    assert (binary(each_client, "add", "s64", LARGE, [1, -1, 1]) == np.add(LARGE, [1, -1, 1])).all()
    found = binary(each_client, "mul", "s64", LARGE, [2, 3, 3_000_000_019])
    assert found.tolist() == [2**63 - 1, -3 * 2**53 - 3, 3_000_000_019**2]
    found = binary(each_client, "gt", "s64", LARGE, LARGE - [1, 0, 1], dst={"dtype": "bool"})
    np.testing.assert_array_equal(found, [True, False, True], strict=True)


def test_without_a_descriptor_they_narrow(in_process):
    for dtype, narrow in (("f8", "f4"), ("i8", "i4"), ("?", "u1")):
        assert in_process.execute({"kind": "reorder"}, src=np.ones(2, dtype))["dst"].dtype == narrow


def test_an_upload_keeps_them_on_request(each_client):
    assert each_client.upload({"x": np.ones(2)})["x"].datatype == "FP32"
    stored = each_client.upload({"x": LARGE}, keep_dtypes=True)["x"]
    assert stored.datatype == "INT64"
    assert (binary(each_client, "max", "s64", stored, stored) == LARGE).all()


@pytest.mark.parametrize("count", [3, 3000], ids=["literal", "uploaded"])
def test_a_wide_constant_loses_nothing(each_client, count):
    values = np.resize(LARGE, count)
    spec = {"kind": "reorder", "src": {"dims": [count], "dtype": "s64"}}
    np.testing.assert_array_equal(each_client.create(spec, {"src": values})()["dst"], values)


def test_a_kind_without_them_says_so(in_process):
    spec = {"kind": "resampling", "alg": "linear", "src": {"dtype": "f64"}, "dst": [1, 1, 3]}
    with pytest.raises(primd.Error, match="f64") as error:
        in_process.execute(spec, src=np.ones((1, 1, 2)))
    assert error.value.code == "unsupported"


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["s32", "s64", "f64"])
@pytest.mark.parametrize("alg", ["sum", "mul", "max", "min"])
def test_every_fold_of_wide_numbers(in_process, alg, dtype, axis):
    x = np.random.default_rng(0).choice([-3, -2, -1, 1, 2, 5], (19, 21))
    wide = "f64" if dtype == "f64" else "s64"
    spec = {"kind": "reduction", "alg": alg, "axes": [axis], "dst": {"dtype": wide}}
    found = in_process.execute(spec | {"src": {"dtype": dtype}}, src=x)["dst"]
    wanted = getattr(np, alg.replace("mul", "prod"))(x, axis, keepdims=True)
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("alg", ["sum", "mul"])
def test_a_fold_past_s64_saturates(in_process, alg):
    spec = {"kind": "reduction", "alg": alg, "axes": [0], "src": {"dtype": "s64"}}
    assert in_process.execute(spec, src=np.full(5, 2**62))["dst"].tolist() == [2**63 - 1]


@pytest.mark.parametrize("dtype", ["bool", "u8", "bf16"])
def test_a_narrow_piece_is_transposed_beside_a_wide_one(engine, dtype):
    src = {"dims": [8, 10], "dtype": dtype, "tag": "ba"}
    dsts = [{"dtype": dtype, "tag": "ab"}, {"dtype": "f64"}]
    check(engine, {"kind": "split", "axis": 1, "sizes": [8, 2], "src": src, "dsts": dsts})


def test_a_number_beside_an_f64_value_keeps_its_digits(each_client):
    g = primd.Graph()
    x = g.input("x", [1], dtype="f64")
    result = each_client.execute(g.spec(y=x * 0.1, z=0.3 - x.sum()), x=np.ones(1))
    assert (result["y"].tolist(), result["z"].tolist()) == ([0.1], 0.3 - 1)
