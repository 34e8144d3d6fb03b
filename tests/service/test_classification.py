"""Triton's classification extension."""

import json

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton

from primd.service.formats import classification
from tests.service.wire import COPY, refused


def classify(http, data, count, spec=COPY, datatype="FP32", **options):
    message = {
        "primitive": spec,
        "inputs": [{"name": "src", "datatype": datatype, "data": data}],
        "outputs": [{"name": "dst", "parameters": {"classification": count}}],
    }
    return http.post("/v1/execute", content=json.dumps(message), **options)


@pytest.mark.parametrize(
    ("data", "count", "shape", "strings"),
    [
        ([1.1, 3.3, 0.5, 2.4], 2, [2], ["3.3:1", "2.4:3"]),
        ([[1, 5, 5, 5], [0, -0.0, 0, -1]], 2, [2, 2], ["5.0:1", "5.0:2", "0.0:0", "-0.0:1"]),
        (
            [1, "NaN", "Infinity", "-Infinity"],
            9,
            [4],
            ["NaN:1", "Infinity:2", "1.0:0", "-Infinity:3"],
        ),
        ([[[1, 2], [4, 3]]], 1, [1, 1], ["4.0:2"]),
        ([[], []], 3, [2, 0], []),
    ],
    ids=["Triton's example", "ties", "NaN and too many", "rank 3", "empty"],
)
def test_the_highest_values(http, data, count, shape, strings):
    assert classify(http, data, count).json()["outputs"] == [
        {"name": "dst", "datatype": "BYTES", "shape": shape, "data": strings}
    ]


def test_integers_are_compared_and_written_whole(http):
    reply = classify(http, [2**24, 2**24 + 1, -(2**31), 0], 2, datatype="INT32")
    assert reply.json()["outputs"][0]["data"] == ["16777217:1", "16777216:0"]


def test_a_count_of_zero_asks_for_the_tensor(http):
    assert classify(http, [1, 2, 3, 4], 0).json()["outputs"][0]["data"] == [1, 2, 3, 4]


def test_refusals(http):
    field, data = "outputs.0.parameters.classification", [[1, 2, 3]]
    for count in (-1, 1.5, "2", True):
        refused(classify(http, data, count), 422, field)
    refused(classify(http, data, 1, headers={"Accept": "application/x-npy"}), 422, field, ".npy")
    refused(classify(http, data, 1, {**COPY, "dst": {"tag": "aB8b"}}), 422, field, "padding")


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient(server, client, binary):
    x = np.array([[1, 5, 10, 4], [7, 0.25, -1, 8]], "f4")
    model = client.create({**COPY, "src": x.shape}).id
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as triton_client:
        assert "classification" in triton_client.get_server_metadata()["extensions"]
        found = triton_client.infer(
            model,
            [triton.InferInput("src", [2, 4], "FP32").set_data_from_numpy(x)],
            outputs=[triton.InferRequestedOutput("dst", binary, class_count=2)],
        ).as_numpy("dst")
    assert found.astype(str).tolist() == [["10.0:2", "5.0:1"], ["8.0:3", "7.0:0"]]


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16, "u1"])
@pytest.mark.parametrize(("shape", "count"), [((9000, 9), 3), ((2, 70_000), 9000)])
def test_against_a_full_sort(dtype, shape, count):
    x = np.random.default_rng(0).integers(0, 50, shape).astype(dtype)
    strings = [s for piece in classification.strings(x, count) for s in piece]
    found = np.array([s.split(b":") for s in strings]).astype("f8").reshape(shape[0], count, 2)
    order = np.argsort(-x.astype("f8"), kind="stable")[:, :count]
    np.testing.assert_array_equal(found[..., 1], order)
    np.testing.assert_array_equal(found[..., 0], np.take_along_axis(x.astype("f8"), order, 1))
