"""Known answers, over HTTP: oneDNN's own, and the faults that users of such libraries report."""

import numpy as np
import pytest

from tests.cases import KNOWN_ANSWERS, KNOWN_MEANINGS


@pytest.mark.parametrize("case", KNOWN_ANSWERS, ids=lambda case: case["name"])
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


@pytest.mark.parametrize("case", KNOWN_MEANINGS, ids=lambda case: case["name"])
def test_known_meaning(http, case):
    """What benchdnn means by a problem string."""
    created = http.post("/v1/primitives", json={"problem": case["problem"]})
    assert created.is_success, created.text
    description = created.json()
    arguments = {x["name"]: x for x in (*description["outputs"], *description["inputs"])}
    assert len(description.get("alternatives") or [description]) == case.get("alternatives", 1)
    for key, field in (("shapes", "shape"), ("datatypes", "datatype")):
        expected = case.get(key, {})
        assert {name: arguments[name][field] for name in expected} == expected
    if "dst" in case:
        inputs = [
            {"name": name, "data": data} | {x: arguments[name][x] for x in ("datatype", "shape")}
            for name, data in case["inputs"].items()
        ]
        reply = http.post(f"/v1/primitives/{description['id']}/execute", json={"inputs": inputs})
        assert reply.status_code == 200, reply.text
        assert reply.json()["outputs"][0]["data"] == case["dst"]
