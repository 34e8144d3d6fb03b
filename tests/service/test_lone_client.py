"""A lone client's short work skips the lanes."""

import re

from tests.servers import Server


def test_work_waits_in_a_lane_only_while_there_is_another_client(tmp_path):
    with Server(tmp_path) as server, server.http() as http:
        upload = {"name": "x", "datatype": "FP32", "shape": [1024], "data": [0] * 1024}
        x = http.post("/v1/tensors", json={"inputs": [upload]}).json()["tensors"]["x"]["id"]
        spec = {"kind": "binary", "alg": "add", "src0": [1024, 1], "src1": [1, 1024]}
        id = http.post("/v1/primitives", json=spec).json()["id"]
        inputs = [{"name": name, "parameters": {"tensor_id": x}} for name in ("src0", "src1")]

        def queued_ms():
            message = {"inputs": inputs, "parameters": {"binary_data_output": True}}
            reply = http.post(f"/v1/primitives/{id}/execute", json=message).raise_for_status()
            return float(re.findall(r"queue;dur=([\d.]+)", reply.headers["server-timing"])[0])

        assert queued_ms() > 0  # as nothing is known of its real time
        assert any(queued_ms() == 0 for _ in range(100))
        with server.http() as other:
            other.get("/v2/health/live")
            assert queued_ms() > 0
