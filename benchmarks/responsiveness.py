"""How long health waits while the server handles one large request.

python -m benchmarks.responsiveness [WORD...], where words select cases.
"""

import gzip
import http.client
import io
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy

from benchmarks.long_work import JOBS
from benchmarks.problems import RELU
from benchmarks.timing import heading, row
from primd import _calls
from primd._messages import RequestBody
from tests.servers import Server

_JSON_BYTES, _FILE_BYTES, _REPLY_NUMBERS = 63 << 20, 512 << 20, 8_000_000
Request = tuple[str, bytes, dict[str, str]]


def json_array(item: bytes, size: int = _JSON_BYTES) -> bytes:
    return b"[%b%b]" % ((item + b",") * (size // (len(item) + 1)), item)


def numbers(item: bytes, datatype: str = "FP32", encoding: str = "utf-8") -> Request:
    message = {
        "primitive": RELU,
        "parameters": {"binary_data_output": True},
        "inputs": [{"name": "src", "datatype": datatype, "data": "DATA"}],
    }
    data = json_array(item, _JSON_BYTES // len(" ".encode(encoding)))
    return "/v1/execute", json.dumps(message).replace('"DATA"', data.decode()).encode(encoding), {}


def spec(field: bytes, value: bytes) -> Request:
    return "/v1/primitives", b'{"kind": "convolution", "%b": %b}' % (field, value), {}


def reply(value: object, **parameters: int) -> Request:
    message = {
        "primitive": {**RELU, "src": {"dims": [_REPLY_NUMBERS // 1000, 1000], "strides": [0, 0]}},
        "inputs": [{"name": "src", "data": [value]}],
        "outputs": [{"name": "dst", "parameters": parameters}],
    }
    return "/v1/execute", json.dumps(message).encode(), {}


def saved(save: Callable[..., None], order: str = "C") -> bytes:
    stream = io.BytesIO()
    save(stream, np.ones((_FILE_BYTES // 4 // 4096, 4096), "f4", order))
    return stream.getvalue()


def form(content: bytes) -> Request:
    parts = {b"primitive": json.dumps(RELU).encode(), b"src": content}
    part = b'--boundary\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    body = b"".join([*(part % item for item in parts.items()), b"--boundary--\r\n"])
    headers = {"Content-Type": "multipart/form-data; boundary=boundary"}
    return "/v1/execute", body, headers | {"Accept": "application/x-npy"}


def upload(content: bytes, **headers: str) -> Request:
    return "/v1/tensors", content, headers


def safetensors_file(elements: int, metadata_keys: int) -> Request:
    metadata = dict.fromkeys(map(str, range(metadata_keys)), "")
    return upload(safetensors.numpy.save({"w": np.ones(elements, "f4")}, metadata))


def problem(text: str) -> Request:
    return "/v1/primitives", json.dumps({"problem": text}).encode(), {}


def creation(name: str) -> Request:
    path, document = JOBS[f"creating {name}"]
    return path, json.dumps(document).encode(), {}


def verification(elements: int) -> Request:
    gelu = {"kind": "eltwise", "alg": "gelu_erf"}
    x = np.ones(elements, "f4")
    call = _calls.verify(gelu, {"src": x}, {"dst": x})
    body = RequestBody(call)
    headers = {name.decode(): value.decode() for name, value in body.headers}
    return "/v1/verify", b"".join(body), headers


CASES: dict[str, Callable[[], Request]] = {
    "JSON, flat": lambda: numbers(b"0.123456789"),
    "JSON, flat digits as bf16": lambda: numbers(b"1", "BF16"),
    "JSON, rows of 64": lambda: numbers(json_array(b"0.123456789", 63 * 12)),
    "JSON, rows of 1": lambda: numbers(b"[0.123456789]"),
    "JSON, bare NaN": lambda: numbers(b"0.123456789,NaN"),
    "JSON, UTF-16": lambda: numbers(b"0.123456789", encoding="utf-16-le"),
    "JSON, objects": lambda: spec(b"post_ops", json_array(b'{"dims":[1]}')),
    "JSON, one string": lambda: spec(b"src", b'"%b"' % (b"x" * _JSON_BYTES)),
    "JSON, a 2 MiB spec of lists": lambda: spec(b"post_ops", json_array(b"[]", 2_000_000)),
    "JSON, a 2 MiB spec of nulls": lambda: spec(b"strides", json_array(b"null", 2_000_000)),
    "a problem string of 120,000 spaces": lambda: problem(f"--matmul{' ' * 120_000}2x3:3x4"),
    "a problem string of 30,000 pluses": lambda: problem(f"--attr-post-ops={'+' * 30_000} 1x1"),
    "a log of carriage returns": lambda: ("/v1/logs/analyze", b"\r" * _JSON_BYTES, {}),
    "verifying a gelu of 8M elements": lambda: verification(8_000_000),
    "creating a graph of 4,096 steps": lambda: creation("a graph of 4,096 steps"),
    "creating a concat of 64,000 launches": lambda: creation("a concat of 64,000 launches"),
    "reply, numbers": lambda: reply(0.123456789),
    "reply, NaN": lambda: reply("NaN"),
    "reply, classification": lambda: reply(0.5, classification=1000),
    "form": lambda: form(saved(np.save)),
    "form, near boundaries": lambda: form(b"\r\n--boundar" * 2_000_000),
    ".npy": lambda: upload(saved(np.save)),
    ".npy, Fortran order": lambda: upload(saved(np.save, "F")),
    ".npy, gzip": lambda: upload(gzip.compress(saved(np.save), 1), **{"Content-Encoding": "gzip"}),
    ".npz, compressed": lambda: upload(saved(np.savez_compressed)),
    ".safetensors": lambda: safetensors_file(_FILE_BYTES // 4, 0),
    ".safetensors, large header": lambda: safetensors_file(1, 2_000_000),
}


def send(port: int, case: str) -> tuple[int, float]:
    """Runs in a process of its own, so that it cannot delay the probe."""
    path, body, headers = CASES[case]()
    connection, began = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
    connection.request("POST", path, body, headers)
    response = connection.getresponse()
    while response.read(1 << 20):
        pass
    return response.status, time.perf_counter() - began


def main(*words: str) -> None:
    heading("request", "status", "seconds", "slowest health, ms")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as sender,
    ):
        probe = http.client.HTTPConnection("127.0.0.1", server.port)
        for case in CASES:
            if words and not any(word in case for word in words):
                continue
            sent, slowest = sender.submit(send, server.port, case), 0.0
            while not sent.done():
                time.sleep(0.005)
                began = time.perf_counter()
                probe.request("GET", "/v2/health/ready")
                probe.getresponse().read()
                slowest = max(slowest, time.perf_counter() - began)
            status, seconds = sent.result()
            row(case, str(status), f"{seconds:.2f}", f"{1e3 * slowest:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
