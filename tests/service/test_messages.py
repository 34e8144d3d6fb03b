"""Every form that tensors come and go in, and the refusal of each malformed one."""

import gzip
import io
import json
import zlib

import ml_dtypes
import numpy as np
import pytest

from tests.service.wire import RELU, X, Y, binary_message, form, json_input, npy, refused, result

TEXT = json.dumps({"primitive": RELU, "inputs": [json_input()]})


def execute(http, *inputs, spec=RELU, **more):
    text = json.dumps({"primitive": spec, "inputs": inputs, **more})
    return http.post("/v1/execute", content=text)


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (TEXT.encode(), {"Content-Type": "application/x-www-form-urlencoded"}),
        (TEXT.encode("utf-8-sig"), {}),
        (TEXT.encode("utf-16"), {"Content-Type": "text/plain"}),
        (gzip.compress(TEXT.encode(), mtime=0), {"Content-Encoding": "gzip"}),
        (zlib.compress(TEXT.encode()), {"Content-Encoding": "deflate"}),
        (zlib.compress(TEXT.encode(), wbits=-15), {"Content-Encoding": "deflate"}),
    ],
    ids=["form type", "BOM", "UTF-16", "gzip", "deflate", "bare deflate"],
)
def test_json_as_it_is_really_sent(http, content, headers):
    for body in (content, iter([content[:7], content[7:]])):
        np.testing.assert_array_equal(
            result(http.post("/v1/execute", content=body, headers=headers)), Y
        )


@pytest.mark.parametrize(
    "entry",
    [
        json_input(data=X.ravel().tolist()),
        json_input(datatype="FP64"),
        json_input(datatype="INT64"),
        json_input(shape=[6], data=X.ravel().tolist()),
        json_input(shape=[1, 2, 1, 3]),
        json_input(shape=[2.0, 3.0]),
        {"name": "src", "data": X.tolist()},
    ],
)
def test_json_tensors(http, entry):
    np.testing.assert_array_equal(result(execute(http, entry, spec={**RELU, "src": [2, 3]})), Y)


def test_special_values_go_as_strings_and_come_either_way(http):
    reply = execute(http, json_input(data=["NaN", "Infinity", "-Infinity", np.nan, np.inf, 0.1]))
    assert reply.json()["outputs"][0]["data"] == ["NaN", "Infinity", 0, "NaN", "Infinity", 0.1]


def test_binary_in_and_out(http):
    np.testing.assert_array_equal(result(http.post("/v1/execute", **binary_message())), Y)
    for asking in (
        {"parameters": {"binary_data_output": True}},
        {"outputs": [{"name": "dst", "parameters": {"binary_data": True}}]},
    ):
        reply = execute(http, json_input(), **asking)
        assert reply.content[int(reply.headers["inference-header-content-length"]) :] == Y.tobytes()


@pytest.mark.parametrize(
    "array",
    [X, X.astype(">f4"), X.astype("f8"), np.asfortranarray(X), X.astype("f2"), X.astype("i8")],
    ids=["f32", "big-endian", "f64", "Fortran", "f16", "i64"],
)
def test_npy_in_and_out(http, array):
    reply = form(http, RELU, src=npy(array), headers={"Accept": "application/x-npy"})
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), Y)


def test_npy_holds_bf16_as_two_raw_bytes(http):
    reply = form(
        http, RELU, src=npy(X.astype(ml_dtypes.bfloat16)), headers={"Accept": "application/x-npy"}
    )
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)).view(ml_dtypes.bfloat16), Y)


def test_dims_are_told_from_the_shape_under_a_tag(http):
    np.testing.assert_array_equal(
        result(execute(http, json_input(), spec={**RELU, "src": {"tag": "ba"}})), Y.T
    )


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (json_input(shape=[3, 2], data=X.ravel().tolist()), "need [2, 3]"),
        (json_input(datatype="FP16"), "descriptor says f32"),
        (json_input(datatype="BYTES"), "FP32"),
        (json_input(shape=[2, -3]), "not negative"),
        (json_input(data=[1, 2]), "its data has [2]"),
        (json_input(data=X.T.tolist()), "its data has [3, 2]"),
        (json_input(data=[[1, 2, 3], [4]]), "unequal"),
        (json_input(data=[1, 2, 3, 4, 5, None]), "holds None"),
        (json_input(data=[1, 2, 3, 4, 5, "6"]), "holds '6'"),
        (json_input(data=[1, 2, 3, 4, 5, 10**400]), "too large"),
        (json_input(datatype="UINT8"), "does not fit u8"),
        (json_input(datatype="INT32", data=[0.5] * 6), "whole numbers"),
        (json_input(parameters={"binary_data_size": 24}), "just one of"),
    ],
)
def test_bad_tensors(http, entry, words):
    refused(execute(http, entry, spec={**RELU, "src": [2, 3]}), 422, "src", words)


def test_missing_unknown_and_repeated_names(http):
    spec = {**RELU, "src": [2, 3]}
    refused(execute(http, spec=spec), 422, "src", "missing")
    refused(execute(http, json_input("scr"), spec=spec), 422, "scr", "did you mean 'src'")
    refused(execute(http, json_input(), json_input()), 422, "src", "twice")
    refused(execute(http, json_input(), outputs=[{"name": "y"}]), 422, "outputs", "dst")
    refused(http.post("/v1/execute", json={"inputs": []}), 422, "primitive")
    refused(execute(http, json_input("\ud800\n")), 422)


def test_a_strided_input_must_reach_its_last_element(http):
    spec = {**RELU, "src": {"dims": [2, 2], "strides": [5, 1]}}
    refused(execute(http, json_input(), spec=spec), 422, "src", "reach 7")


def test_an_int64_that_does_not_fit(http):
    refused(form(http, RELU, src=npy(np.array([2**40]))), 422, "src", "does not fit s32")


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"content": b""}, 400, "empty"),
        ({"content": b'{"a": '}, 400, "line 1, column 7"),
        ({"content": b'{"a": [1, 2,\n]}'}, 400, "remove the trailing comma"),
        ({"content": b"// mine\n{}"}, 400, "no comments"),
        ({"content": b"```json\n{}\n```"}, 400, "Markdown fence"),
        ({"content": b"{'a': 1}"}, 400, "double quotes"),
        ({"content": b'{"a": True}'}, 400, "true, false and null"),
        ({"content": b"{}\n{}"}, 400, "one document"),
        ({"content": b"[1]"}, 422, "JSON object"),
        ({"content": b"[" * 100_000}, 413, "deeper"),
        ({"content": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400, "compress"),
        ({"content": b"{}", "headers": {"Content-Encoding": "br"}}, 400, "gzip"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "-1"}}, 400, "count"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "9"}}, 400, "only 2"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        (binary_message(b"\0" * 23), 400, "only 23"),
        (binary_message(b"\0" * 25), 400, "more"),
        (binary_message(shape=[2, 4]), 422, "takes 32"),
        ({"files": {"src": b"1,2,3"}}, 400, "not a .npy"),
        ({"files": {"src": npy(X)[:-1]}}, 400, "promises 24"),
        ({"files": {"src": npy(X)[:30]}}, 400, "damaged"),
        ({"files": {"src": npy(np.array([{}], object))}}, 422, "objects"),
        ({"files": {"src": npy(X.astype("c8"))}}, 422, "complex64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_bodies(http, request_, status, words):
    refused(http.post("/v1/execute", **request_), status, words=words)
