"""Requests built by hand, without the client, and checks of what comes back."""

import io
import json
import re
import socket

import numpy as np
import pytest

import primd

RELU = {"kind": "eltwise", "alg": "relu"}
COPY = {"kind": "reorder"}
LENGTH = "Inference-Header-Content-Length"
X = np.array([[-1, 2, -3], [4, -5, 6]], "f4")
Y = np.maximum(X, 0)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def json_input(name="src", **more):
    return {"name": name, "datatype": "FP32", "shape": [2, 3], "data": X.tolist(), **more}


SMALL = {"primitive": RELU, "inputs": [json_input()]}


def binary_message(payload=None, **entry):
    tensor = {
        "name": "src",
        "datatype": "FP32",
        "shape": [2, 3],
        "parameters": {"binary_data_size": 24},
    }
    header = json.dumps({"primitive": RELU, "inputs": [tensor | entry]}).encode()
    content = header + (X.tobytes() if payload is None else payload)
    return {"content": content, "headers": {LENGTH: str(len(header))}}


def form(http, spec, *, headers=None, **files):
    fields = {"primitive": json.dumps(spec)}
    return http.post("/v1/execute", data=fields, files=files, headers=headers)


def connect(server, sent=b""):
    """A connection that has sent these bytes, and stays open."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(sent)
    return connection


def start_post(server, path, body, headers=None):
    """Its connection, with the reply unread. `headers` may promise more than `body` has."""
    body = body.encode() if isinstance(body, str) else body
    headers = {"Host": "127.0.0.1", "Content-Length": len(body), **(headers or {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return connect(server, f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)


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


def refusal(call):
    """The status and the code of the error that a client's call raises."""
    with pytest.raises(primd.Error) as error:
        call()
    return error.value.status, error.value.code


def metric(http, pattern):
    """The sum of the series that match."""
    values = re.findall(rf"^{pattern} (\S+)$", http.get("/metrics").text, re.M)
    return sum(map(float, values))


def queue_depth(http, lane=".*"):
    return metric(http, f'primd_queue_depth{{lane="{lane}"}}')
