"""What a tiny call costs from Python: `python -m benchmarks.client`. Needs `make models`' peers."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
import onnx
import onnxruntime

import primd
from benchmarks.problems import RELU
from benchmarks.timing import heading, interleaved, row
from tests.servers import CACHE_DIR, Server

_ROUNDS = 21
_X = np.linspace(-1, 1, 16, dtype="f4")
_MODEL = """<ir_version: 8, opset_import: ["": 17]>
relu (float[16] src) => (float[16] dst) { dst = Relu(src) }"""

Call = Callable[[], object]


def onnx_runtime() -> Call:
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(_MODEL).SerializeToString())
    return lambda: session.run(None, {"src": _X})


def bare_httpx(http: httpx.Client, path: str, **fields: object) -> Call:
    """The client's request, encoded beforehand. Its reply is read but not parsed."""
    size = {"binary_data_size": _X.nbytes}
    src = {"name": "src", "datatype": "FP32", "shape": _X.shape, "parameters": size}
    header = json.dumps({**fields, "inputs": [src], "parameters": {"binary_data_output": True}})
    headers = {"Inference-Header-Content-Length": str(len(header))}
    content = header.encode() + _X.tobytes()
    return lambda: http.post(path, content=content, headers=headers).raise_for_status()


def compare(name: str, ours: Call, peer: Call) -> None:
    mine, theirs = interleaved({"ours": ours, "peer": peer}, _ROUNDS).values()
    row(name, f"{1e3 * mine:.1f}", f"{1e3 * theirs:.1f}", f"{mine / theirs:.2f}")


def in_process() -> None:
    heading("relu of 16 floats, in process", "primd, us", "ONNX Runtime, us", "ratio")
    with primd.Client(in_process=True) as client:
        relu, peer = client.create({**RELU, "src": _X.shape}), onnx_runtime()
        compare("primitive(src=x)", lambda: relu(src=_X), peer)
        compare("client.execute(spec, src=x)", lambda: client.execute(RELU, src=_X), peer)


def over_http(server: Server) -> None:
    heading("relu of 16 floats, over HTTP", "primd.Client, us", "bare httpx, us", "ratio")
    with server.client() as client, server.http() as http:
        relu = client.create({**RELU, "src": _X.shape})
        by_id = bare_httpx(http, f"/v1/primitives/{relu.id}/execute")
        compare("primitive(src=x)", lambda: relu(src=_X), by_id)
        by_spec = bare_httpx(http, "/v1/execute", primitive=RELU)
        compare("client.execute(spec, src=x)", lambda: client.execute(RELU, src=_X), by_spec)


def main() -> None:
    os.environ.setdefault("PRIMD_CACHE_DIR", str(CACHE_DIR))
    in_process()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        over_http(server)


if __name__ == "__main__":
    main()
