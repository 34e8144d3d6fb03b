import json

from tests.service.wire import RELU, json_input, metric


def test_counters_count_what_they_name(http):
    def counts():
        names = ("cache_hits", "cache_misses", "received_bytes")
        return [metric(http, f"primd_{name}_total") for name in names]

    body = json.dumps({"primitive": {**RELU, "alpha": 0.8125}, "inputs": [json_input()]})
    before = counts()
    for _ in range(3):
        assert http.post("/v1/execute", content=body).status_code == 200
    assert [new - old for new, old in zip(counts(), before, strict=True)] == [2, 1, 3 * len(body)]
