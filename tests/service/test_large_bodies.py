"""Large JSON stays off the event loop, and the budgets count only what has arrived."""

import asyncio
import json
import os
from contextlib import ExitStack
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from primd.schemas.errors import Busy
from primd.service.formats import json_text
from primd.service.formats.spool import Spool
from primd.service.http import workers
from primd.service.http.body import Body
from primd.service.scheduler.admission import Admission
from primd.service.scheduler.lanes import Lanes
from primd.service.settings import Settings
from tests.servers import Server
from tests.service.wire import RELU, X, Y, binary_message, metric, refused, result, start_post
from tests.waiting import eventually

LARGE = np.random.default_rng(0).standard_normal((300, 100), "f4")


def large_message(data, **entry):
    inputs = [{"name": "src", "data": data, **entry}]
    text = json.dumps({"primitive": {"kind": "reorder"}, "inputs": inputs})
    assert len(text) > json_text.INLINE_BYTES
    return text


@pytest.mark.parametrize(("datatype", "dtype"), [("FP32", "f4"), ("BF16", ml_dtypes.bfloat16)])
def test_large_json_in_and_out(http, datatype, dtype):
    x = LARGE.astype(dtype).astype("f4")
    x.flat[[0, 8191, 8192, -1]] = np.nan, np.inf, -np.inf, np.nan
    reply = http.post("/v1/execute", content=large_message(x.tolist(), datatype=datatype))
    np.testing.assert_array_equal(result(reply), x)


def test_large_json_is_refused_as_small_json_is(http):
    text = large_message([*LARGE.tolist(), [0]])
    refused(http.post("/v1/execute", content=text), 422, "src", "unequal")
    refused(http.post("/v1/execute", content=text[:-1]), 400, words=f"column {len(text)}")


def test_only_data_and_spaces_may_be_large(http):
    spec = json.dumps({**RELU, "src": [2, 3]})
    assert http.post("/v1/primitives", content=spec + " " * (4 << 20)).is_success
    for bulk in ([[]] * 140_000, "x" * (4 << 20)):
        for path in ("/v1/primitives", "/v1/execute"):
            refused(http.post(path, json={"id": bulk}), 413, words="besides tensors' data")


def test_a_spool_keeps_what_it_holds_as_it_grows():
    spool, content = Spool(), np.arange(10 << 20, dtype="u4").view("u1")
    for piece in np.array_split(content, 33):
        spool.write(piece.data)
    assert np.array_equal(np.frombuffer(spool.content(), "u1"), content)


def process_of(text):
    return os.getpid()


def test_large_json_is_parsed_in_another_process_and_a_lost_one_is_replaced(tmp_path):
    held = []
    body = Body({}, None, Settings(data_dir=tmp_path), held.append)

    async def check():
        assert await body.parse(b"{}", process_of) == os.getpid()
        with pytest.raises(Busy, match="ended"):
            await workers.run(partial(os._exit, 1))
        assert await body.parse(bytes(8 << 20), process_of) != os.getpid()

    asyncio.run(check())
    assert held[-1] < 0 < sum(held), "what parsing took is given back"


def test_of_uploads_that_fill_the_budget_the_largest_goes_on():
    admission = Admission(max_requests=9, max_bytes=100, lanes=Lanes(1))
    admission.reserve(60, reserved=0)
    admission.reserve(40, reserved=0)
    with pytest.raises(Busy):
        admission.reserve(1, reserved=40)
    admission.reserve(500, reserved=60)
    with pytest.raises(Busy):
        admission.reserve(1, reserved=0)
    admission.leave(560)
    admission.reserve(500, reserved=40)
    admission.leave(540)
    assert admission.bytes == 0


def test_idle_sockets_hold_neither_bytes_nor_the_queue(tmp_path):
    count = (1 << 28) - 1024
    size = 4 * count
    tensors = binary_message(b"", shape=[count], parameters={"binary_data_size": size})
    entry = {"dtype": "F32", "shape": [count], "data_offsets": [0, size]}
    file = json.dumps({"w": entry}).ljust(600).encode()
    promises = [
        ("execute", {}, b""),
        ("execute", tensors["headers"] | {"Accept": "application/x-npy"}, tensors["content"]),
        ("tensors", tensors["headers"], tensors["content"]),
        ("tensors", {}, len(file).to_bytes(8, "little") + file),
    ]
    limits = {"max_queue": 5, "max_bytes_in_flight": 1 << 20, "read_timeout_seconds": 600}
    with Server(tmp_path, **limits) as server, server.http() as http, ExitStack() as stack:

        def idle(route, headers, start):
            headers = {"Content-Length": len(start) + size, **headers}
            return stack.enter_context(start_post(server, f"/v1/{route}", start, headers))

        first, *_ = [idle(*promise) for promise in promises]
        eventually(lambda: metric(http, "primd_requests_in_flight") == 4)
        np.testing.assert_array_equal(result(http.post("/v1/execute", **binary_message())), Y)
        assert metric(http, "primd_bytes_in_flight") < 20_000
        idle(*promises[0])
        eventually(lambda: metric(http, "primd_requests_in_flight") == 5)
        with server.client(retries=60) as client:
            np.testing.assert_array_equal(client.execute(RELU, src=X)["dst"], Y)
        assert first.recv(100).startswith(b"HTTP/1.1 408")
