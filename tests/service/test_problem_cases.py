"""Problem strings over HTTP, against what benchdnn means by them."""

import json
from pathlib import Path

import pytest

CASES = json.loads((Path(__file__).parents[1] / "cases" / "notation" / "problems.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_meaning(http, case):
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
