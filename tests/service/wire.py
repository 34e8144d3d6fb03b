"""Requests built by hand, without the client."""

import io
import json

import numpy as np

RELU = {"kind": "eltwise", "alg": "relu"}
X = np.array([[-1, 2, -3], [4, -5, 6]], "f4")
Y = np.maximum(X, 0)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def json_input(name="src", **more):
    return {"name": name, "datatype": "FP32", "shape": [2, 3], "data": X.tolist(), **more}


def binary_message(payload=None, **entry):
    tensor = {
        "name": "src",
        "datatype": "FP32",
        "shape": [2, 3],
        "parameters": {"binary_data_size": 24},
    }
    header = json.dumps({"primitive": RELU, "inputs": [tensor | entry]}).encode()
    content = header + (X.tobytes() if payload is None else payload)
    return {"content": content, "headers": {"Inference-Header-Content-Length": str(len(header))}}


def result(reply):
    assert reply.status_code == 200, reply.text
    output = reply.json()["outputs"][0]
    return np.array(output["data"], "f4").reshape(output["shape"])


def refused(reply, status, field=..., words=""):
    assert reply.status_code == status, reply.text
    body = reply.json()
    assert body.keys() == {"error", "code", "field"}
    assert words in body["error"]
    assert field in (..., body["field"])
