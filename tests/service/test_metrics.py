"""What the server reports of itself: metrics, request ids and timings."""

import json
import re

from tests.service.wire import RELU, SMALL, json_input, metric


def test_counters_count_what_they_name(http):
    def counts():
        names = ("cache_hits", "cache_misses", "received_bytes")
        return [metric(http, f"primd_{name}_total") for name in names]

    body = json.dumps({"primitive": {**RELU, "alpha": 0.8125}, "inputs": [json_input()]})
    before = counts()
    for _ in range(3):
        assert http.post("/v1/execute", content=body).status_code == 200
    assert [new - old for new, old in zip(counts(), before, strict=True)] == [2, 1, 3 * len(body)]


def test_request_ids_timings_and_metrics(http):
    before = metric(http, 'primd_kernel_seconds_count{kind="eltwise"}')
    reply = http.post("/v1/execute", json=SMALL, headers={"X-Request-Id": "abc-1"})
    assert reply.headers["x-request-id"] == "abc-1"
    assert re.fullmatch(
        r"read;dur=[\d.]+, queue;dur=[\d.]+, compute;dur=[\d.]+", reply.headers["server-timing"]
    )
    reply = http.get("/v1/tensors/odd-name", headers={"X-Request-Id": "a b"})
    assert " " not in reply.headers["x-request-id"]
    http.get("/odd-path")
    text = http.get("/metrics").text
    assert "odd-" not in text and 'route="/v1/tensors/{id}"' in text
    assert metric(http, 'primd_kernel_seconds_count{kind="eltwise"}') == before + 1
