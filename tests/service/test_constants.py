"""Small constants travel in the spec, and keep the ids that uploading them gives."""

import ml_dtypes
import numpy as np
import pytest

import primd
from primd._calls import to_json
from primd._constants import with_literals
from primd.engine.stores import tensor_id
from primd.schemas.wire import MAX_SPEC_BYTES
from tests.service.wire import X

ARRAYS = {
    "f32": np.float32([0.1, -0.0, np.inf, np.nan, 1e-45, 3.4028235e38]),
    "a NaN that JSON lacks": np.uint32([0xFFC00000, 0x7FC00001]).view("f4"),
    "bf16": np.float32([0.1, -np.inf, 3e38]).astype(ml_dtypes.bfloat16),
    "f16": np.float16([0.1, 6e-8]),
    "f64": np.array([[0.1], [1 + 2**-24 + 2**-50]]),
    "s32": np.int32([2**31 - 1, -(2**31)]),
    "s64": np.array([7, -7]),
    "u8": np.uint8([255]),
    "bool": np.array([True, False]),
    "rank 0": np.float32(2),
    "empty": np.zeros((2, 0), "f4"),
    "list": [1.5, 2],
    "large": np.arange(1025, dtype="f4"),
}
RELEASED_IDS = {  # from version 0.1.0, whose client uploaded every constant
    "f32": "000ed0789bda034798c22af47aa3d417",
    "a NaN that JSON lacks": "58f92b3ad0ed257af456f0aef335fbcc",
    "bf16": "8a89fa1c2bddd07a211c297baead6b27",
    "f64": "ecd840ea08c9afc2ef09d244bc42c276",
    "s64": "21c652f2b303b668e665e81a70a0b492",
    "bool": "9e18eeab14704f64474c64764d909998",
    "rank 0": "76604eb6ed21ee2965636c57f42fcc96",
}


def scaled(factor):
    step = {"kind": "binary", "alg": "mul", "args": {"src0": "x", "src1": "factor", "dst": "y"}}
    return {
        "kind": "graph",
        "inputs": {"x": [2, 3]},
        "constants": {"factor": np.float32([factor])},
        "steps": [step],
        "outputs": ["y"],
    }


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("fixture", ["client", "in_process"])
def test_an_array_gives_the_id_of_its_upload(request, fixture, name):
    client, spec = request.getfixturevalue(fixture), {"kind": "reorder"}
    id = client.create(spec, {"src": ARRAYS[name]}).id
    assert client.create(spec, client.upload({"src": ARRAYS[name]})).id == id
    assert id == RELEASED_IDS.get(name, id)


def test_only_creating_stores_a_scalar(each_client):
    spec = scaled(1234.5)
    np.testing.assert_array_equal(each_client.execute(spec, x=X)["y"], X * 1234.5)
    assert each_client.verify(spec, {"x": X}, actual={"y": X * 1234.5})["ok"]
    each_client.benchmark(spec, max_ms=1)
    each_client.compare(spec, max_ms=1)
    each_client.explain(spec)
    id = tensor_id(spec["constants"]["factor"])
    with pytest.raises(primd.Error, match="no tensor"):
        each_client.delete_tensor(id)
    created = each_client.create(spec)
    with pytest.raises(primd.Error, match="binds tensor"):
        each_client.delete_tensor(id)
    created.delete()
    each_client.delete_tensor(id)


def test_literals_never_make_a_spec_too_large_and_scalars_come_first():
    rows = {f"row{i}": np.full(1024, 1 / 3, "f4") for i in range(200)}
    spec, uploaded = with_literals({"kind": "graph"}, {**rows, "scalar": 0.5})
    assert len(to_json(spec)) < MAX_SPEC_BYTES
    assert spec["constants"]["scalar"]["data"] == [0.5] and 0 < len(uploaded) < len(rows)
