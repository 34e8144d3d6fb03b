"""Models from Python and from the command line."""

import asyncio
import json

import numpy as np
import onnx
import pytest

import primd
from tests.graphs import weights
from tests.onnx_models import B, W, X, assert_agrees, dense, saved
from tests.servers import Server, run_primd
from tests.service.wire import refusal


def test_a_model_is_loaded_called_and_deleted(each_client, tmp_path):
    sent = []
    first = each_client.load("dense", saved(dense(), tmp_path / "a.onnx"), progress=sent.append)
    latest = each_client.model("dense")
    each_client.load("dense", saved(dense(b=B + 1), tmp_path / "b.onnx", location="b.data"))
    assert_agrees(first(x=X), dense(), x=X)
    assert_agrees(latest({"x": X[:1]}), dense(b=B + 1), x=X[:1])
    assert sent[-1] == (tmp_path / "a.onnx").stat().st_size
    first.delete()
    assert [x["versions"] for x in each_client.models() if x["name"] == "dense"] == [[2]]
    latest.delete()
    assert refusal(lambda: latest(x=X)) == (404, "not_found")


def test_a_built_graph_owns_its_weights(each_client):
    w = weights(64, 100) + 3
    g = primd.Graph()
    model = each_client.load("built", g.spec(y=g.input("x", ["rows", 64]) @ w))
    np.testing.assert_allclose(model(x=X)["y"], X @ w, atol=1e-3)
    each_client.delete_tensor(each_client.upload({"w": w})["w"])  # which nothing binds
    np.testing.assert_allclose(model(x=X[:2])["y"], X[:2] @ w, atol=1e-3)
    model.delete()


def test_the_async_client(server, tmp_path):
    async def main():
        async with primd.AsyncClient(server.url) as client:
            await client.load("awaited", saved(dense(), tmp_path / "m.onnx", location="m.data"))
            model = await client.model("awaited", 1)
            assert_agrees(await model(x=X), dense(), x=X)
            await client.delete_model("awaited")
            assert "awaited" not in [x["name"] for x in await client.models()]

    asyncio.run(main())


@pytest.mark.parametrize("location", ["../m.data", "{folder}/m.data", "link", "..\\m.data"])
def test_external_data_outside_the_folder_is_not_read(each_client, tmp_path, location):
    proto = onnx.load(
        saved(dense(), tmp_path / "m.onnx", location="m.data"), load_external_data=False
    )
    (inner := tmp_path / "inner").mkdir()
    (inner / "link").symlink_to(tmp_path / "m.data")
    proto.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    (inner / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(primd.Error, match="outside its folder"):
        each_client.load("outside", inner / "m.onnx")


def test_a_hubs_cache_of_links_is_one_folder(in_process, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    saved(dense(), blobs / "m.onnx", location="m.data")
    for name in ("m.onnx", "m.data"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / name.encode().hex()))
    assert_agrees(in_process.load("linked", snapshot / "m.onnx")(x=X), dense(), x=X)


def test_serving_a_file_stores_nothing(tmp_path):
    path = saved(dense(), tmp_path / "my model.onnx", location="m.data")
    with Server(tmp_path, path) as server, server.client() as client:
        assert_agrees(client.model("my_model")(x=X), dense(), x=X)
        assert not (server.data_dir / "weights").exists()
        assert refusal(lambda: client.load("my_model", path)) == (409, "in_use")
        assert refusal(lambda: client.delete_model("my_model")) == (409, "in_use")
        client.load("other", path).delete()
        assert_agrees(client.model("my_model")(x=X[:2]), dense(), x=X[:2])


def test_the_models_command(server, tmp_path):
    def output(*words):
        done = run_primd("models", *words, "--url", server.url, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    saved(dense(), tmp_path / "typed.onnx")
    assert "typed, version 1" in output("load", "typed.onnx")
    assert "[batch, 64]" in output()
    output("delete", "typed")
    assert "typed" not in [x["name"] for x in json.loads(output("list", "--json"))]


def test_commands_take_a_file_and_leave_no_model(server, client, tmp_path):
    saved(dense(), tmp_path / "passing.onnx")
    np.save(tmp_path / "x.npy", X)
    url = "--url", server.url
    done = run_primd("run", "passing.onnx", "x=x.npy", "-o", "y.npy", *url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), X @ W + B, atol=1e-4)
    done = run_primd("explain", "passing.onnx", "--dim", "batch=5", "--json", *url, cwd=tmp_path)
    assert json.loads(done.stdout)["outputs"][0]["shape"] == [5, 48]
    done = run_primd("bench", "passing.onnx", "--dim", "size=5", *url, cwd=tmp_path)
    assert done.returncode == 1 and "batch" in done.stderr
    assert not [x for x in client.models() if x["name"].startswith("passing")]
