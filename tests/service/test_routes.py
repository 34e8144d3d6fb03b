import io

import numpy as np
import pytest
import safetensors.numpy

import primd
from primd.engine.catalog import describe
from tests.servers import Server
from tests.service.wire import RELU, X, Y, json_input, npy, refusal, refused, result

GELU = {"kind": "eltwise", "alg": "gelu_erf"}


def events(lines):
    return [line.split(",")[3] for line in lines]


def test_the_life_of_a_primitive(http):
    spec = {**RELU, "src": [2, 3], "post_ops": [{"kind": "binary", "alg": "max", "mask": 2}]}
    first, second = (http.post("/v1/primitives", json=spec) for _ in range(2))
    assert (first.status_code, second.status_code) == (201, 200)
    assert events(first.json()["verbose"] + second.json()["verbose"]) == [
        "create:cache_miss",
        "create:cache_hit",
    ]
    assert first.json()["inputs"][1] == {
        "name": "post_op.0.src1",
        "datatype": "FP32",
        "shape": [1, 3],
        "md": {"dims": [1, 3], "dtype": "f32"},
        "broadcast": "per_oc",
    }
    path = f"/v1/primitives/{first.json()['id']}"
    assert http.get(path).json()["cache"] == "hit"
    inputs = [json_input(), json_input("post_op.0.src1", shape=[3], data=[1, 0, 0])]
    reply = http.post(f"{path}/execute", json={"inputs": inputs})
    np.testing.assert_array_equal(result(reply), [[1, 2, 0], [4, 0, 6]])
    assert events(reply.json()["verbose"]) == ["exec"]
    assert http.delete(path).status_code == 204
    for gone in (http.get(path), http.delete(path), http.post(f"{path}/execute", json={})):
        refused(gone, 404)


def test_execute_caches_but_does_not_store(http):
    spec = {**RELU, "alpha": 0.37, "src": [2, 3]}
    http.post("/v1/execute", json={"primitive": spec, "inputs": [json_input()]})
    refused(http.get(f"/v1/primitives/{describe(spec).id}"), 404)
    assert http.post("/v1/primitives", json=spec).status_code == 200
    assert http.get(f"/v1/primitives/{describe(spec).id}").status_code == 200


def test_lists_come_in_pages(http):
    ids = {
        http.post("/v1/primitives", json={**RELU, "src": [n]}).json()["id"] for n in range(40, 45)
    }
    listed, after = [], ""
    while after is not None:
        page = http.get("/v1/primitives", params={"limit": 4, "after": after}).json()
        listed, after = listed + [item["id"] for item in page["items"]], page["next"]
    assert ids <= set(listed) and listed == sorted(set(listed))
    assert len(http.get("/v1/primitives?limit=2").json()["items"]) == 2
    refused(http.get("/v1/primitives?limit=0"), 422, "limit")


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("none", set()),
        ("1", {"exec"}),
        ("dispatch", {"create:dispatch"}),
        ("profile_exec,dispatch", {"exec", "create:dispatch"}),
    ],
)
def test_verbose_levels(http, level, expected):
    reply = http.post(
        f"/v1/execute?verbose={level}", json={"primitive": RELU, "inputs": [json_input()]}
    )
    assert set(events(reply.json()["verbose"])) == expected


def test_unknown_routes_levels_and_ids(http):
    refused(http.get("/v1/nothing"), 404)
    refused(http.put("/v1/info"), 405)
    refused(http.get("/v1/tensors/..%2Fformat"), 404)
    refused(http.post("/v1/primitives?verbose=loud", json=RELU), 422, "verbose", "profile")


def test_equal_uploads_share_an_id(http):
    replies = [
        http.post("/v1/tensors", content=npy(X.astype("f8"))),
        http.post("/v1/tensors", content=safetensors.numpy.save({"tensor": X, "other": Y})),
        http.post("/v1/tensors", json={"inputs": [json_input("tensor")]}),
        http.post("/v1/tensors", files={"tensor": npy(X)}),
    ]
    stored = {"id": "731b28c8e1199113fb51b1b8a91e6f29", "datatype": "FP32", "shape": [2, 3]}
    assert [reply.json()["tensors"]["tensor"] for reply in replies] == [stored] * 4
    assert stored in http.get("/v1/tensors?limit=1000").json()["items"]
    download = http.get(f"/v1/tensors/{stored['id']}", headers={"Accept": "application/x-npy"})
    np.testing.assert_array_equal(np.load(io.BytesIO(download.content)), X)


def test_constants(each_client):
    weights = each_client.upload({"w": np.arange(12, dtype="f4").reshape(3, 4) - 5.5})["w"]
    spec = {"kind": "matmul", "src": [2, 3]}
    dense = each_client.create(spec, constants={"weights": weights})
    assert [argument["name"] for argument in dense.description["inputs"]] == ["src"]
    expected = X @ (np.arange(12).reshape(3, 4) - 5.5)
    np.testing.assert_array_equal(dense(src=X)["dst"], expected)
    np.testing.assert_array_equal(
        each_client.execute({"kind": "matmul"}, src=X, weights=weights)["dst"], expected
    )
    assert refusal(lambda: dense(src=X, weights=weights))[0] == 422
    unfit = {"kind": "matmul", "src": [2, 4], "weights": [4, 3]}
    assert refusal(lambda: each_client.create(unfit, {"weights": weights}))[0] == 422
    assert refusal(lambda: each_client.delete_tensor(weights))[0] == 409
    dense.delete()
    each_client.delete_tensor(weights)
    assert refusal(lambda: each_client.delete_tensor(weights))[0] == 404
    assert refusal(lambda: each_client.create(spec, {"weights": weights}))[0] == 404


def test_benchmark(each_client):
    timing = each_client.benchmark(
        {"kind": "matmul", "src": [1, 64], "weights": [64, 64]}, max_ms=20
    )
    assert 0 < timing["min_ms"] <= timing["median_ms"] and timing["runs"] >= 1
    assert timing["impl"].startswith("jit:")  # as with bound weights, and so not in place


def test_compare_runs_the_same_work_both_ways(each_client):
    ops = [GELU, {"kind": "binary", "alg": "mul", "mask": 1}, {"kind": "prelu", "mask": 2}]
    ops += [{"kind": "sum", "scale": 0.5, "zero_point": 2}, {"kind": "sum"}]
    spec = {"kind": "matmul", "src": [9, 20], "weights": [20, 33], "scales": {"dst": 2}}
    report = each_client.compare({**spec, "dst": {"tag": "ba"}, "post_ops": ops}, max_ms=20)
    assert report["max_abs_diff"] < 1e-5
    assert report["speedup"] == report["chained"]["median_ms"] / report["fused"]["median_ms"]


def test_stored_things_outlive_eviction_and_a_kill(tmp_path):
    with (
        Server(tmp_path, cache_capacity=1, verbose="all", max_isa="baseline") as first,
        first.client() as client,
    ):
        dense = client.create({"kind": "matmul", "src": [2, 3]}, {"weights": np.eye(3)})
        client.execute(RELU, src=X)
        assert events(dense(src=X).verbose) == ["create:cache_miss", "exec"]
        info = client.info()
        assert info["isa"] == "baseline"
        assert (info["cache"]["size"], info["cache"]["evictions"]) == (1, 2)
        logged = set(events(first.stdout.read_text().splitlines()))
        assert logged == {"create:cache_miss", "create:dispatch", "exec"}
    with Server(tmp_path) as second, second.client() as client:
        np.testing.assert_array_equal(client.primitive(dense.id)(src=X)["dst"], X)


def test_a_graph_through_every_route(each_client):
    g = primd.Graph()
    w = np.arange(12, dtype="f4").reshape(3, 4) - 5
    y = (g.step("matmul", src=g.input("x"), weights=w) + 1).apply("relu")
    result = each_client.execute(g.spec(y=y), x=X)
    np.testing.assert_array_equal(result["y"], np.maximum(X @ w + 1, 0))
    assert [line.split(",")[5] for line in result.verbose if ",exec," in line] == ["matmul"]
    spec = {**g.spec(y=y), "inputs": {"x": [2, 3]}}
    assert events(each_client.create({**spec, "fuse": False})(x=X).verbose) == ["exec"] * 3
    assert each_client.compare(spec, max_ms=10)["max_abs_diff"] < 1e-5
    assert each_client.verify(spec, {"x": X}, actual=result)["ok"]
    wrong = {"y": result["y"] + np.float32(0.01)}
    assert not each_client.verify(spec, {"x": X}, actual=wrong)["ok"]
