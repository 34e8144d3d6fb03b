"""Narrow dtypes on the wire, in files and in the clients."""

import json
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import primd

E4M3, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu


def test_f8_goes_both_ways(each_client):
    spec = {"kind": "eltwise", "alg": "square", "dst": {"dtype": "f8_e5m2"}}
    found = each_client.execute(spec, src=np.array([1.5, -20, 448], E4M3))["dst"]
    assert found.dtype == ml_dtypes.float8_e5m2 and found.tolist() == [2, 384, np.inf]


def test_json_numbers_that_a_dtype_lacks_are_refused(http):
    def reply(dtype, *data):
        spec = {"kind": "reorder", "src": {"dims": [2], "dtype": dtype}, "dst": {"dtype": "f32"}}
        body = {"primitive": spec, "inputs": [{"name": "src", "data": data}]}
        found = http.post("/v1/execute", json=body).json()
        return found.get("error") or found["outputs"][0]["data"]

    assert reply("f8_e4m3", 0.5, "NaN") == [0.5, "NaN"]
    assert reply("e8m0", 0.25, 8) == [0.25, 8]
    assert reply("u4", 0x21) == [1, 2]
    assert "too large for f8_e4m3" in reply("f8_e4m3", 1, 500)
    assert "powers of two" in reply("e8m0", 1, 3)
    assert "two in each byte" in reply("u4", 1, 2)


def test_the_clients_pack_4_bit_arrays(each_client):
    w = (np.arange(16 * 9).reshape(16, 9) % 16 - 8).astype(ml_dtypes.int4)
    x, scales = np.ones((1, 16), "f4"), np.exp2(np.arange(18.0) - 9).astype(E8M0)
    wanted = x @ (w.astype("f4") * scales.astype("f4").reshape(2, 9).repeat(8, 0))
    grouped = {"weights": {"mask": 3, "groups": [8, 1], "dtype": "e8m0"}}
    spec = {"kind": "matmul", "weights": {"dims": [16, 9], "dtype": "s4"}, "scales": grouped}
    found = each_client.execute(spec, {"scales.weights": scales}, src=x, weights=w)["dst"]
    np.testing.assert_array_equal(found, wanted)
    g = primd.Graph()
    weights = g.constant(w.T).T
    y = g.step(
        "matmul",
        {"scales.weights": scales},
        src=g.input("x", ["m", 16]),
        weights=weights,
        scales=grouped,
    )
    np.testing.assert_array_equal(each_client.create(g.spec(y=y))(x=x)["y"], wanted)
    with pytest.raises(primd.Error, match='"dtype": "s4"'):
        each_client.execute({"kind": "reorder"}, src=w)


def test_an_array_is_checked_before_it_is_packed(in_process):
    spec = {
        "kind": "reorder",
        "src": {"dims": [2, 4], "dtype": "s4", "tag": "ba"},
        "dst": {"dtype": "s8"},
    }
    for call in (
        in_process.create(spec),
        in_process.load("nibbles", spec),
        partial(in_process.execute, spec),
    ):
        assert call(src=np.full((4, 2), -3, ml_dtypes.int4))["dst"].tolist() == [[-3] * 4] * 2
        for wrong in (
            np.ones((4, 2), ml_dtypes.uint4),
            np.ones((2, 4), ml_dtypes.int4),
            np.ones(7, ml_dtypes.int4),
        ):
            with pytest.raises(primd.Error, match=r"dtype|shape"):
                call(src=wrong)
    in_process.delete_model("nibbles")


def test_a_4_bit_value_is_sliced_backwards(in_process):
    g, x = primd.Graph(), np.arange(15).reshape(3, 5).astype(ml_dtypes.uint4)
    y = g.step("reorder", src=g.constant(x)[::-1, ::-2], dst={"dtype": "u8"})
    np.testing.assert_array_equal(in_process.execute(g.spec(y=y))["y"], x[::-1, ::-2].astype("u1"))


def test_a_bool_mask_is_never_added(each_client):
    inputs = {name: np.float32([[[[1], [3]]]]) for name in ("query", "key", "value")}
    keep = np.tri(2, dtype=bool)
    assert each_client.execute({"kind": "attention"}, inputs, mask=keep)["dst"].flat[0] == 1
    with pytest.raises(primd.Error, match='add "dtype": "bool"'):
        each_client.execute({"kind": "attention", "mask": [2, 2]}, inputs, mask=keep)
    g = primd.Graph()
    i = g.constant(np.int32([0, 1]))
    y = g.step("attention", mask=i[:, None] >= i[None], **inputs)
    assert each_client.execute(g.spec(y=y))["y"].flat[0] == 1


def test_a_checkpoint_with_narrow_tensors(each_client, tmp_path):
    tensors = {
        "a": ("F8_E4M3", [2], b"\x38\xc0"),
        "w": ("F4", [2, 2], b"\x21\xf7"),
        "s": ("F8_E8M0", [2], b"\x7f\x80"),
    }
    entries = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [2 * i, 2 * i + 2]}
        for i, (name, (dtype, shape, _)) in enumerate(tensors.items())
    }
    header, path = json.dumps(entries).encode(), tmp_path / "mx.safetensors"
    path.write_bytes(
        len(header).to_bytes(8, "little") + header + b"".join(x for *_, x in tensors.values())
    )
    stored = each_client.upload(path)
    assert [x.datatype for x in stored.values()] == ["FP8_E4M3", "UINT8", "UINT8"]
    g = primd.Graph()
    y = g.step(
        "matmul",
        {"scales.weights": g.constant(stored["s"])},
        src=g.input("x", [1, 2]) * stored["a"],
        weights=g.constant(stored["w"]).read([2, 2], dtype="f4_e2m1"),
        scales={"weights": {"mask": 2, "dtype": "e8m0"}},
    )
    assert each_client.create(g.spec(y=y))(x=[[1.0, 1.0]])["y"].tolist() == [[-11.5, 26]]
