"""Work stops when its client leaves, at the deadline, and when the drain ends.

Each job here would take minutes or hours, so finishing at all shows that it was stopped.
"""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import primd
from tests.costly import NORM, SLOW_TO_PLAN
from tests.servers import Server
from tests.service.wire import RELU, X, metric, queue_depth, refused, start_post
from tests.waiting import eventually

CALL = {"primitive": NORM, "inputs": [{"name": "src", "data": [1.5]}]}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("cancellation")) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "body", "lane"),
    [
        ("/v1/execute", json.dumps(CALL), "long"),
        ("/v1/execute", json.dumps(CALL) + " " * 200_000, "long"),
        ("/v1/benchmark", json.dumps({"primitive": NORM}), "long"),
        ("/v1/primitives", json.dumps(SLOW_TO_PLAN), "compile_large"),
    ],
    ids=["call", "large body", "benchmark", "creation"],
)
def test_work_stops_when_its_client_leaves_and_small_work_passes_it(own, path, body, lane):
    with own.http() as http, own.client() as client:
        with start_post(own, path, body):
            eventually(lambda: queue_depth(http, lane) == 1)
            client.execute({**RELU, "post_ops": [{"kind": "eltwise", "alg": "abs"}]}, src=X)
            matrix = {"dims": [900, 900], "strides": [0, 0]}
            product = {"kind": "matmul", "src": matrix, "weights": matrix}
            assert client.execute(product, src=[1.0], weights=[2.0])["dst"].min() == 1800
            eventually(lambda: queue_depth(http, lane) == 1)
        eventually(lambda: queue_depth(http, lane) == 0, seconds=8)
        assert metric(http, "primd_bytes_in_flight") == 0
        assert http.get("/v1/primitives").json()["items"] == []


def test_the_deadline_ends_a_call_and_a_creation(tmp_path):
    with Server(tmp_path, max_call_seconds=1) as server, server.http() as http:
        for path, body in (("/v1/execute", CALL), ("/v1/primitives", SLOW_TO_PLAN)):
            refused(reply := http.post(path, json=body), 504, words="PRIMD_MAX_CALL_SECONDS")
            assert reply.json()["code"] == "timed_out"
        eventually(lambda: queue_depth(http) == 0, seconds=8)


def test_the_end_of_the_drain_stops_a_kernel(tmp_path):
    with (
        Server(tmp_path, drain_seconds=1) as server,
        server.http() as http,
        server.client(retries=0) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(client.execute, NORM, src=[1.5])
        eventually(lambda: queue_depth(http, "long") == 1)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(primd.Error, match="stopped before") as error:
            running.result(60)
        assert (error.value.status, server.process.wait(60)) == (503, 0)
