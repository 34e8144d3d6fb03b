"""The real tritonclient, the OpenAPI document, and Schemathesis over it."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from primd.engine.catalog import KINDS
from tests.servers import Server
from tests.service.wire import RELU, X, Y


@pytest.fixture
def triton_client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


@pytest.fixture
def model(client):
    return client.create({**RELU, "src": [2, 3]}).id


def source(x=X, datatype="FP32", binary=True):
    return [triton.InferInput("src", list(x.shape), datatype).set_data_from_numpy(x, binary)]


def test_metadata(triton_client, model):
    assert triton_client.is_server_live() and triton_client.is_server_ready()
    assert "binary_tensor_data" in triton_client.get_server_metadata()["extensions"]
    assert triton_client.is_model_ready(model) and triton_client.is_model_ready(model, "1")
    assert not triton_client.is_model_ready(model, "2") and not triton_client.is_model_ready(
        "0" * 32
    )
    assert triton_client.get_model_metadata(model)["inputs"] == [
        {"name": "src", "datatype": "FP32", "shape": [2, 3]}
    ]
    assert triton_client.get_model_config(model)["output"] == [
        {"name": "dst", "data_type": "TYPE_FP32", "dims": [2, 3]}
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_inference(triton_client, model, binary, compression):
    result = triton_client.infer(
        model,
        source(binary=binary),
        model_version="1" if binary else "",
        outputs=[triton.InferRequestedOutput("dst", binary)],
        request_id="seven",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    np.testing.assert_array_equal(result.as_numpy("dst"), Y)
    assert result.get_response()["id"] == "seven"
    assert ",exec,cpu,eltwise," in result.get_response()["parameters"]["verbose"]


def test_bf16_and_nan(triton_client, client, model):
    narrow = client.create({**RELU, "src": {"dims": [2, 3], "dtype": "bf16"}}).id
    result = triton_client.infer(narrow, source(X.astype(ml_dtypes.bfloat16), "BF16"))
    np.testing.assert_array_equal(result.as_numpy("dst").astype("f4"), Y)
    result = triton_client.infer(
        model, source(X * np.nan, binary=False), outputs=[triton.InferRequestedOutput("dst", False)]
    )
    assert np.isnan(result.as_numpy("dst")).all()


def test_errors(triton_client, model):
    with pytest.raises(InferenceServerException, match=r"need \[2, 3\]"):
        triton_client.infer(model, source(X.T))
    for absent, words in (("absent", "no model"), ("0" * 32, "no primitive")):
        with pytest.raises(InferenceServerException, match=words):
            triton_client.infer(absent, source())


def test_hints_pass_and_what_we_lack_is_refused(triton_client, model):
    hinted = triton_client.infer(model, source(), priority=1, timeout=10**6)
    np.testing.assert_array_equal(hinted.as_numpy("dst"), Y)
    with pytest.raises(InferenceServerException, match="sequence_id is not supported"):
        triton_client.infer(model, source(), sequence_id=1, sequence_start=True)
    shared = triton.InferRequestedOutput("dst")
    shared.set_shared_memory("region", Y.nbytes)
    with pytest.raises(InferenceServerException, match="shared_memory_region"):
        triton_client.infer(model, source(), outputs=[shared])


def test_probes_may_use_head_or_a_trailing_slash(http, model):
    assert http.get("/v2/").json() == http.get("/v2").json()
    for path in ("health/live", "health/ready", f"models/{model}/ready"):
        reply = http.head(f"/v2/{path}")
        assert (reply.status_code, reply.content) == (200, b"")
    assert http.head(f"/v2/models/{model}/versions/2/ready").status_code == 404


def test_the_document_is_complete_and_its_examples_run(http):
    document = http.get("/openapi.json").json()
    text, schemas = str(document), document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/([\w-]+)", text)) <= schemas.keys()
    assert all(repr(kind) in text for kind in KINDS)
    posts = {path: item["post"] for path, item in document["paths"].items() if "post" in item}
    spec = {**RELU, "src": [2, 2]}
    id = http.post("/v1/primitives", json=spec).json()["id"]
    http.put("/v1/models/example", json={"primitive": spec})
    for path, operation in posts.items():
        media_type, content = next(iter(operation["requestBody"]["content"].items()))
        path = path.format(id=id, name="example", version=1)
        body = {"json" if "json" in media_type else "content": content["example"]}
        assert http.post(path, **body).is_success, path


def test_the_docs_page_needs_no_other_host(http):
    links = re.findall(r'(?:src|href)="([^"]+)"', http.get("/docs").text)
    assert links and all(link.startswith("/") and http.get(link).is_success for link in links)


def test_schemathesis_finds_no_server_error(tmp_path):
    limits = {"max_benchmark_ms": 300, "max_output_bytes": 1 << 20, "max_work": 10**8}
    with Server(tmp_path, **limits) as server:
        options = "--checks not_a_server_error --phases examples,fuzzing --max-examples 15 --seed 1"
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        done = subprocess.run(
            [*command, *options.split()], cwd=tmp_path, capture_output=True, text=True, timeout=200
        )
    assert done.returncode == 0, done.stdout[-4000:]
