"""Limits, admission, stalls and draining."""

import gzip
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primd
from tests.servers import Server
from tests.service.wire import (
    RELU,
    SMALL,
    X,
    binary_message,
    connect,
    metric,
    queue_depth,
    refused,
    start_post,
)
from tests.waiting import eventually

MATMUL = {"kind": "matmul", "src": [64, 64], "weights": [64, 64]}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"max_body_bytes": 100_000, "max_json_bytes": 20_000, "max_json_elements": 1000}
    limits |= {"max_output_bytes": 1 << 20, "max_scratch_bytes": 1 << 20, "max_work": 10**8}
    limits |= {"max_arguments": 8, "max_queue": 3, "max_bytes_in_flight": 150_000}
    with Server(tmp_path_factory.mktemp("strict"), read_timeout_seconds=2, **limits) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "request_", "setting"),
    [
        ("execute", {"content": b" " * 100_001}, "BODY_BYTES"),
        (
            "tensors",
            {
                "content": gzip.compress(b"\x93NUMPY" + bytes(10**7), mtime=0),
                "headers": {"Content-Encoding": "gzip"},
            },
            "BODY_BYTES",
        ),
        (
            "execute",
            binary_message(shape=[30_000], parameters={"binary_data_size": 120_000}),
            "BODY_BYTES",
        ),
        ("execute", {"content": b" " * 20_001}, "JSON_BYTES"),
        (
            "primitives",
            {"json": {**RELU, "src": {"dims": [10**9], "strides": [0]}}},
            "OUTPUT_BYTES",
        ),
        (
            "primitives",
            {"json": {**MATMUL, "src": [4, 6000], "weights": [6000, 64]}},
            "SCRATCH_BYTES",
        ),
        ("primitives", {"json": {**MATMUL, "src": [500, 500], "weights": [500, 500]}}, "WORK"),
        ("primitives", {"json": {"kind": "sum", "srcs": [[1]] * 9}}, "ARGUMENTS"),
        (
            "primitives",
            {"json": {"kind": "split", "src": [0], "axis": 0, "sections": 10**9}},
            "ARGUMENTS",
        ),
        ("execute", {"json": {"inputs": [{}] * 9}}, "ARGUMENTS"),
        ("benchmark", {"json": {"primitive": MATMUL, "max_ms": 1e9}}, "BENCHMARK_MS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_names_its_setting(strict, path, request_, setting):
    with strict.http() as http:
        refused(http.post(f"/v1/{path}", **request_), 413, words=f"PRIMD_MAX_{setting}")


def test_a_large_reply_must_be_binary(strict):
    spec = {**RELU, "src": {"dims": [2000], "strides": [0]}}
    with strict.http() as http, strict.client() as client:
        refused(http.post("/v1/execute", json={**SMALL, "primitive": spec}), 413, words="binary")
        assert client.execute(spec, src=[1.0])["dst"].sum() == 2000


@pytest.mark.parametrize(("stalls", "sent"), [(3, 40_000), (1, 99_000)], ids=["queue", "bytes"])
def test_a_full_server_is_busy_until_stalled_uploads_time_out(strict, stalls, sent):
    with (
        strict.http() as http,
        strict.client(retries=0) as hasty,
        strict.client(retries=60) as patient,
    ):
        eventually(lambda: metric(http, "primd_requests_in_flight") == 0)
        promise = {"Content-Length": 100_000}
        stalled = [start_post(strict, "/v1/tensors", "", promise) for _ in range(stalls)]
        for connection in stalled:
            connection.sendall(b"\x93NUMPY".ljust(sent))
        eventually(lambda: metric(http, "primd_bytes_in_flight") == stalls * sent)
        x = np.ones(20_000, "f4")
        with pytest.raises(primd.Error) as error:
            hasty.execute(RELU, src=x)
        assert (error.value.status, error.value.code) == (503, "busy")
        busy = http.post("/v1/tensors", content=b"\x93NUMPY".ljust(90_000))
        assert busy.headers["retry-after"] == "1"
        assert http.get("/v2/health/ready").is_success
        assert patient.execute(RELU, src=x)["dst"].sum() == 20_000
        for connection in stalled:
            with connection:
                assert connection.recv(100).startswith(b"HTTP/1.1 408")
        eventually(lambda: metric(http, "primd_bytes_in_flight") == 0)


def test_headers_that_never_end_are_let_go(strict):
    with connect(strict, b"GET /v1/info HTTP/1.1\r\nHo") as slow, connect(strict) as silent:
        assert slow.recv(1) == silent.recv(1) == b""


def test_small_work_passes_long_work_and_abandoned_work_is_dropped(tmp_path):
    with Server(tmp_path) as server, server.http() as http, server.client() as client:
        client.execute(RELU, src=X)
        body = json.dumps({"primitive": {**MATMUL, "src": [4000, 64]}, "max_ms": 10_000})
        with start_post(server, "/v1/benchmark", body):
            eventually(
                lambda: (
                    metric(http, "primd_bytes_in_flight") > 2_000_000
                    and queue_depth(http, "long") == 1
                )
            )
            with start_post(server, "/v1/benchmark", body):
                eventually(lambda: queue_depth(http, "long") == 2)
            eventually(lambda: metric(http, r'primd_requests_total{.*status="499"}') == 1)
            client.execute(RELU, src=X)
            assert queue_depth(http, "long") == 1


def test_sigterm_drains(tmp_path):
    with (
        Server(tmp_path) as server,
        server.http() as http,
        server.client(retries=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(client.benchmark, {**MATMUL, "src": [4000, 64]}, max_ms=1500)
        eventually(lambda: metric(http, "primd_requests_in_flight") == 1)
        server.process.send_signal(signal.SIGTERM)
        assert running.result()["runs"] > 0
        assert server.process.wait(60) == 0
