"""Models by name and version, over HTTP."""

import json
import re

import numpy as np
import pytest
import tritonclient.http as triton

from tests.onnx_models import B, W, X, assert_agrees, dense, model, saved
from tests.service.wire import RELU, npy, refused, result
from tests.waiting import eventually

CALL = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3, 64], "data": X.tolist()}]}


@pytest.fixture
def path(request, http):
    """That of a model which only this test uses."""
    route = "/v1/models/" + re.sub(r"\W", "-", request.node.name)[:100]
    yield route
    http.delete(route)


def put(http, path, proto, **options):
    return http.put(path, content=proto.SerializeToString(), **options)


def assert_serves(http, path, w=W, b=B):
    found = result(http.post(f"{path}/execute", json=CALL))
    np.testing.assert_allclose(found, X @ w + b, atol=1e-4)


def test_a_file_is_described_by_its_own_names(http, path):
    reply = put(http, path, dense())
    assert reply.status_code == 201
    assert reply.json() == http.get(path).json() == http.get(f"{path}/versions/1").json()
    assert reply.json() in http.get("/v1/models", params={"limit": 1000}).json()["items"]
    assert reply.json()["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 64], "dims": ["batch", 64]}
    ]
    assert_serves(http, path)


def test_each_change_is_a_version_and_no_number_comes_back(http, path):
    def loaded(b, **options):
        reply = put(http, path, dense(b=b), **options)
        return reply.status_code, reply.json()["version"]

    assert [loaded(B), loaded(B), loaded(B + 1), loaded(B)] == [
        (201, 1),
        (200, 1),
        (201, 2),
        (201, 3),
    ]
    assert_serves(http, f"{path}/versions/2", b=B + 1)
    assert http.delete(f"{path}/versions/3").status_code == 204
    assert_serves(http, path, b=B + 1)
    refused(http.post(f"{path}/versions/3/execute", json=CALL), 404, words="1, 2")
    assert loaded(B + 1, params={"exact": "true"}) == (201, 4)
    assert http.get(path).json()["versions"] == [1, 2, 4]
    assert http.delete(path).status_code == 204
    for reply in (http.get(path), http.delete(path), http.post(f"{path}/execute", json=CALL)):
        refused(reply, 404, words="there is no model")


@pytest.mark.parametrize("name", ["a" * 129, "-a", "a b", "é", "0" * 32, "%2E%2E"])
def test_a_bad_name_is_refused(http, name):
    refused(put(http, f"/v1/models/{name}", dense()), 422, "name")
    refused(http.get(f"/v1/models/{name}"), 404)


def test_a_spec_is_a_model_too(http, path):
    spec = {
        "kind": "graph",
        "inputs": {"x": {"dims": ["rows", 64]}},
        "constants": {"w": {"data": W.tolist()}},
        "steps": [{"kind": "matmul", "args": {"src": "x", "weights": "w", "dst": "y"}}],
        "outputs": ["y"],
    }
    reply = http.put(path, json={"primitive": spec})
    assert reply.status_code == 201 and reply.json()["outputs"][0]["shape"] == [-1, 48]
    assert_serves(http, path, b=0)
    refused(http.put(path, json=spec), 422)
    refused(http.put(path, json={"primitive": spec}, params={"exact": 1}), 422, "exact")


def test_a_tensor_that_a_model_binds_cannot_be_deleted(http, client, path):
    stored = client.upload({"x": X + 14})["x"]
    assert http.put(path, json={"primitive": {**RELU, "constants": {"src": stored.id}}}).is_success
    refused(http.delete(f"/v1/tensors/{stored.id}"), 409, words=path.rpartition("/")[2])
    http.delete(path)
    assert http.delete(f"/v1/tensors/{stored.id}").status_code == 204


def _changed(change):
    proto = dense()
    change(proto)
    return proto.SerializeToString()


def _text(body, opset=17):
    return model(f"(float[2] x) => (float[2] y) {{ {body} }}", opset).SerializeToString()


_WHOLE = dense().SerializeToString()
BAD_FILES = {
    "empty": (b"", 400, "0 bytes"),
    "cut": (_WHOLE[:5000], 400, "cut off"),
    "cut-before-opset": (_changed(lambda x: x.ClearField("opset_import")), 400, "cut off"),
    "text": (b"hello there", 400, "not an ONNX model"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", 400, "Git LFS"),
    "npy": (npy(X), 400, "NumPy file"),
    "cycle": (_text("a = Add(x, b)  b = Relu(a)  y = Relu(b)"), 422, "cycle"),
    "dangling": (_text("y = Add(x, nowhere)"), 422, "nowhere"),
    "operators": (_text("a = Frobnicate(x)  y = com.acme.Twirl(a)"), 422, "Frobnicate; com.acme"),
    "newer-operator": (_text("y = Gelu(x)"), 422, "Gelu in opset 17"),
    "attribute": (_text("y = Relu<slope = 1.0>(x)"), 422, "slope"),
    "opset": (_text("y = Relu(x)", 99), 422, "opset 99"),
    "strings": (
        model("(string[2] x) => (string[2] y) { y = Identity(x) }").SerializeToString(),
        422,
        "STRING",
    ),
    "shapes": (dense(w=W[:63]).SerializeToString(), 422, "MatMul"),
    "short-weight": (_changed(lambda x: x.graph.initializer[0].dims.append(2)), 400, "'w'"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_leaves_the_last_version_serving(http, path, name):
    content, status, words = BAD_FILES[name]
    put(http, path, dense())
    refused(http.put(path, content=content), status, words=words)
    assert http.get(path).json()["versions"] == [1]
    assert_serves(http, path)


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"name": "X"}, "X", "use one of: x"),
        ({"shape": [192]}, "x", "rank 1, not 2"),
        ({"shape": [6, 32]}, "x", "[batch, 64]"),
        ({"datatype": "INT32", "data": [0] * 192}, "x", "f32"),
    ],
)
def test_a_wrong_input_is_named(http, path, change, field, words):
    put(http, path, dense())
    entry = {**CALL["inputs"][0], "data": X.ravel().tolist(), **change}
    refused(http.post(f"{path}/execute", json={"inputs": [entry]}), 422, field, words)
    refused(http.post(f"{path}/execute", json={"inputs": []}), 422, "x", "missing")


def test_no_query_is_ignored(http, path):
    refused(put(http, path, dense(), params={"exacct": 1}), 422, "exacct", "exact")
    refused(put(http, path, dense(), params={"max_batch": -8}), 422, "max_batch")


def test_external_data_comes_in_the_same_form(http, path, tmp_path):
    file = saved(dense(), tmp_path / "m.onnx", location="m.data").read_bytes()
    data = (tmp_path / "m.data").read_bytes()
    refused(http.put(path, content=file), 422, words="m.data")
    refused(http.put(path, files={"model": file}), 422, words="the form lacks")
    refused(http.put(path, files={"model": file, "m.data": data[:-4]}), 422, words="whole file")
    refused(http.put(path, files={"model": file, "m.data": data, "more": b"1"}), 422, "more")
    assert http.put(path, files={"model": file, "x": ("m.data", data)}).status_code == 201
    assert_serves(http, path)
    assert put(http, path, dense()).status_code == 200


def test_wide_types_and_rank_0_are_kept(http, path):
    text = """(int64 n, double[k] x) => (int64 next, double[k] y, bool[k] sign) {
        next = Add(n, one)  y = Add(x, x)  sign = Less(x, y) }"""
    put(http, path, model(text, one=np.int64(1)))
    inputs = [
        {"name": "n", "datatype": "INT64", "data": 2**62},
        {"name": "x", "data": [0.1, -1e300]},
    ]
    outputs = http.post(f"{path}/execute", json={"inputs": inputs}).json()["outputs"]
    assert [(x["datatype"], x["shape"], x["data"]) for x in outputs] == [
        ("INT64", [], [2**62 + 1]),
        ("FP64", [2], [0.2, -2e300]),
        ("BOOL", [2], [True, False]),
    ]


def test_an_input_may_decide_a_shape(http, path):
    put(http, path, model("(float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"))
    for shape in ([2, 3], [3, 2], [2, 3]):
        inputs = [{"name": "x", "data": list(range(6))}, {"name": "to", "data": shape}]
        assert list(result(http.post(f"{path}/execute", json={"inputs": inputs})).shape) == shape
    inputs[1]["data"] = [4, 2]
    refused(http.post(f"{path}/execute", json={"inputs": inputs}), 422, words="Reshape")


def test_a_call_has_one_verbose_line_unless_asked(http, client, path):
    put(http, path, dense())
    (line,) = http.post(f"{path}/execute", json=CALL).json()["verbose"]
    assert ",exec," in line and path.rpartition("/")[2] in line
    lines = http.post(f"{path}/execute?verbose=all", json=CALL).json()["verbose"]
    step, whole = (x for x in lines if ",exec," in x)
    assert ",matmul," in step and "nested:1" in step
    total = client.analyze_log("\n".join(lines))["total_ms"]
    assert total == pytest.approx(float(whole.rpartition(",")[2]), abs=1e-5)


def test_a_model_goes_wherever_a_spec_does(http, client, path):
    name = put(http, path, dense()).json()["name"]
    spec = {"model": name, "dims": {"batch": 3}}
    assert client.explain(spec)["inputs"][0]["shape"] == [3, 64]
    assert "batch = 1" in client.explain({"model": name})["assumed"][0]
    assert client.benchmark(spec, max_ms=1)["runs"] > 0
    assert client.compare(spec, max_ms=1)["max_abs_diff"] < 1e-4
    assert_agrees(found := client.execute(spec, x=X), dense(), x=X)
    assert client.verify({"model": name}, {"x": X}, actual=found)["ok"]
    assert not client.verify(spec, {"x": X}, actual={"y": found["y"] + 1})["ok"]
    primitive = client.create(spec)
    message = {"primitive": {"model": name, "dims": {"bacth": 1}}}
    refused(http.post("/v1/explain", json=message), 422, words="batch")
    http.delete(path)
    np.testing.assert_array_equal(primitive(x=X)["y"], found["y"])


def test_tritons_client_calls_it_by_name(http, server, path):
    name = put(http, path, dense()).json()["name"]
    put(http, path, dense(b=B + 1))
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_model_ready(name) and not client.is_model_ready(name, "3")
        assert client.get_model_metadata(name)["versions"] == ["1", "2"]
        assert client.get_model_config(name)["input"][0]["dims"] == [-1, 64]
        index = client.get_model_repository_index()
        assert {"name": name, "version": "2", "state": "READY"} in index
        x = triton.InferInput("x", [3, 64], "FP32").set_data_from_numpy(X)
        for version, answered, b in (("", "2", B + 1), ("1", "1", B)):
            reply = client.infer(name, [x], version)
            assert reply.get_response()["model_version"] == answered
            np.testing.assert_allclose(reply.as_numpy("y"), X @ W + b, atol=1e-4)


def test_metrics_have_the_name_while_the_model_exists(http, path):
    name = put(http, path, dense()).json()["name"]
    http.post(f"{path}/execute", json=CALL)
    http.post(f"/v2/models/{name}/infer", content=json.dumps(CALL))
    http.post(f"{path}/execute", json={"inputs": []})
    http.post(f"{path}-unknown/execute", json=CALL)
    series = f'primd_model_requests_total{{model="{name}",status="%d",version="1"}} %.1f'
    eventually(lambda: series % (422, 1) in http.get("/metrics").text, seconds=5)
    text = http.get("/metrics").text
    assert series % (200, 2) in text and "-unknown" not in text
    assert f'primd_model_kernel_seconds_count{{model="{name}",version="1"}} 2.0' in text
    http.delete(path)
    assert name not in http.get("/metrics").text
