"""Known answers, over HTTP: oneDNN's own, and the faults that users of such libraries report."""

import json
from pathlib import Path

import numpy as np
import pytest

CASES = [
    case
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.json"))
    for case in json.loads(path.read_text())
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_answer(http, case):
    created = http.post("/v1/primitives", json=case["spec"])
    assert created.is_success, created.text
    message = {"inputs": [{"name": name, **tensor} for name, tensor in case["inputs"].items()]}
    for reply in (
        http.post(f"/v1/primitives/{created.json()['id']}/execute", json=message),
        http.post("/v1/execute", json={"primitive": case["spec"], **message}),
    ):
        assert reply.status_code == 200, reply.text
        outputs = {output["name"]: output for output in reply.json()["outputs"]}
        assert outputs.keys() == case["outputs"].keys()
        for name, expected in case["outputs"].items():
            found = outputs[name]
            assert (found["datatype"], found["shape"]) == (expected["datatype"], expected["shape"])
            dtype = np.float64 if "INT" in found["datatype"] else np.float32
            values = (np.array(tensor["data"], dtype) for tensor in (found, expected))
            np.testing.assert_allclose(*values, rtol=case["rtol"], atol=case["atol"])
