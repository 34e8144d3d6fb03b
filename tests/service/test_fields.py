"""What a message asks for is obeyed or refused by name, and its numbers are read truthfully."""

import json

import numpy as np
import pytest

from tests.service.wire import COPY, RELU, X, Y, json_input, refused, result


def execute(http, **fields):
    return http.post("/v1/execute", json={"primitive": RELU, "inputs": [json_input()], **fields})


def output(**parameters):
    return {"outputs": [{"name": "dst", "parameters": parameters}]}


def copy(http, datatype, data):
    entry = f'{{"name": "src", "datatype": "{datatype}", "data": {data}}}'
    text = f'{{"primitive": {json.dumps(COPY)}, "inputs": [{entry}]}}'
    return http.post("/v1/execute", content=text)


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        (output(shared_memory_region="r"), "outputs.0.parameters.shared_memory_region", "shared"),
        (
            {"inputs": [{"name": "src", "parameters": {"shared_memory_region": "r"}}]},
            "src.parameters.shared_memory_region",
            "shared memory",
        ),
        ({"parameters": {"sequence_id": 7}}, "parameters.sequence_id", "keeps no state"),
        ({"parameters": {"sequence_end": True}}, "parameters.sequence_id", "give a whole number"),
        (
            {"parameters": {"binary_data_outputs": True}},
            "parameters.binary_data_outputs",
            "did you mean 'binary_data_output'",
        ),
        ({"parameters": {"binary_data_output": "false"}}, "parameters.binary_data_output", "true"),
        (output(binary_data=0), "outputs.0.parameters.binary_data", "true or false"),
        ({"binary_data_output": True}, "binary_data_output", 'in "parameters"'),
        ({"output": [{"name": "dst"}]}, "output", "did you mean 'outputs'"),
        ({"post_ops": []}, "post_ops", "not a field"),
        ({"inputs": [json_input(dtype="f16")]}, "src.dtype", "not a field"),
        ({"outputs": [{"name": "dst", "datatype": "FP16"}]}, "outputs.0.datatype", "not a field"),
        ({"outputs": ["dst", *output(classification=1)["outputs"]]}, "outputs", "twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_ignored_is_refused(http, fields, field, words):
    refused(execute(http, **fields), 422, field, words)


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "7", "model_name": "m", "model_version": "1"},
        {"parameters": {"priority": 2, "timeout": 10**6, "content_type": "np", "headers": None}},
        {"parameters": {"sequence_id": 0, "sequence_start": False, "sequence_end": False}},
        {"id": None, "parameters": None, "outputs": None},
        {"inputs": [json_input(parameters={"content_type": "np"})], **output(binary_data=False)},
    ],
)
def test_hints_and_defaults_of_standard_clients_pass(http, fields):
    np.testing.assert_array_equal(result(execute(http, **fields)), Y)


@pytest.mark.parametrize("route", ["/v1/primitives/{}/execute", "/v2/models/{}/infer"])
def test_a_spec_is_refused_where_the_path_names_one(http, client, route):
    path = route.format(client.create({**RELU, "src": [2, 3]}).id)
    reply = http.post(path, json={"primitive": COPY, "inputs": [json_input()]})
    refused(reply, 422, "primitive", "/v1/execute")


def test_what_is_said_of_a_stored_tensor_must_be_true(http, client):
    stored = {"name": "src", "parameters": {"tensor_id": client.upload({"x": X})["x"].id}}
    true = stored | {"datatype": "FP32", "shape": [2, 3]}
    np.testing.assert_array_equal(result(execute(http, inputs=[true])), Y)
    for false in ({"shape": [3, 2]}, {"shape": [4]}, {"datatype": "INT32"}):
        refused(execute(http, inputs=[stored | false]), 422, "src", "FP32 tensor of shape [2, 3]")


@pytest.mark.parametrize(
    ("datatype", "data", "expected"),
    [
        ("INT32", "[2147483647, -2147483648, 16777217]", [2**31 - 1, -(2**31), 2**24 + 1]),
        ("INT64", "[123456789, 2.0, 1e2]", [123456789, 2, 100]),
        ("BOOL", "[true, 0, 1.0]", [1, 0, 1]),
        ("FP16", '[65504, "Infinity", -Infinity]', [65504, "Infinity", "-Infinity"]),
    ],
)
def test_numbers_come_back_as_sent(http, datatype, data, expected):
    assert copy(http, datatype, data).json()["outputs"][0]["data"] == expected


@pytest.mark.parametrize(
    ("datatype", "number", "words"),
    [
        ("FP32", "1e300", "1e+300"),
        ("FP64", "1e300", "1e+300"),
        ("BF16", "1e39", "1e+39"),
        ("FP16", "70000", "70000"),
        ("FP32", "1e999", "too large"),
        ("FP64", "-1e999", "too large"),
        ("INT64", "9007199254740993", "9007199254740993, which does not fit s32"),
        ("INT64", "9223372036854775807", "9223372036854775807, which does not fit s32"),
        ("INT64", "9223372036854775808", "9223372036854775808, which does not fit INT64"),
        ("INT32", "2147483648", "2147483648, which does not fit s32"),
        ("INT32", '"NaN"', "nan, which does not fit"),
        ("INT8", "1.5", "1.5, which does not fit"),
        ("BOOL", "2", "holds 2"),
        ("BOOL", '"NaN"', "holds nan"),
    ],
)
def test_a_number_that_would_change_is_refused(http, datatype, number, words):
    refused(copy(http, datatype, f"[0, 1, {number}]"), 422, "src", words)
