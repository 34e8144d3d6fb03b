"""The data folder and the compiled-code cache, under kills, damage and a full disk."""

import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import primd
from primd.service.stores.folder import DataFolder
from tests.servers import Server, environment
from tests.service.wire import RELU, X, Y, refusal
from tests.waiting import eventually

BIG = np.arange(400_000, dtype="f4")  # large enough to be mapped


def test_what_was_acknowledged_survives_a_kill(tmp_path):
    acknowledged = {}
    with Server(tmp_path) as server, server.client(retries=0) as client, pytest.raises(primd.Error):
        for n in range(10_000):
            acknowledged[n] = client.create(
                {"kind": "binary", "alg": "add", "src0": [1]}, {"src1": BIG + n}
            ).id
            if n == 3:
                threading.Timer(0.03, server.process.kill).start()
    with Server(tmp_path) as server, server.client() as client:
        for n, id in acknowledged.items():
            np.testing.assert_array_equal(client.primitive(id)(src0=[1.0])["dst"], BIG + n + 1)
    for path in (server.data_dir / "tensors").iterdir():
        assert safetensors.numpy.load_file(path)["tensor"].shape == BIG.shape


def test_the_first_data_format_opens(tmp_path):
    """tests/data_format_1 is a folder as the first release wrote it. It never changes."""
    shutil.copytree(Path(__file__).parents[1] / "data_format_1", tmp_path / "data")
    with Server(tmp_path) as server, server.client() as client:
        (path,) = (server.data_dir / "primitives").iterdir()
        np.testing.assert_array_equal(client.primitive(path.stem)(src=X)["dst"], 2 * Y)


def test_a_newer_data_format_is_left_alone(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="upgrade primd"):
        DataFolder(tmp_path, 1 << 20)


@pytest.mark.parametrize("full", ["disk", "budget"])
def test_a_full_store_loses_nothing(tmp_path, full):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    options = {"preexec_fn": limit_files} if full == "disk" else {"max_store_bytes": 1 << 20}
    with Server(tmp_path, **options) as server, server.client() as client:
        kept = client.upload({"x": X})["x"]
        assert refusal(lambda: client.upload({"big": BIG})) == (507, "store_full")
        np.testing.assert_array_equal(client.execute(RELU, src=kept)["dst"], Y)
    assert not list((server.data_dir / "partial").iterdir())


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty"])
@pytest.mark.parametrize("values", [BIG, X], ids=["mapped", "read"])
def test_a_damaged_tensor_is_reported_and_an_upload_mends_it(server, client, damage, values):
    values = values + len(damage) + 0.25
    stored = client.upload({"x": values})["x"]
    bound = client.create(RELU, {"src": stored})
    client.execute(RELU, src=stored)
    path = server.data_dir / "tensors" / f"{stored.id}.safetensors"
    content = path.read_bytes()
    time.sleep(0.02)  # past the file system's clock tick
    path.write_bytes(
        {"flip": content[:-1] + b"\x01", "truncate": content[:-9], "empty": b""}[damage]
    )
    assert refusal(lambda: client.execute(RELU, src=stored)) == (422, "damaged")
    if values.size == BIG.size:  # a small tensor was read, and that copy is still whole
        assert refusal(bound) == (422, "damaged")
    client.upload({"x": values})
    np.testing.assert_array_equal(bound()["dst"], np.maximum(values, 0))


@pytest.mark.parametrize("count", [1, "count"])
def test_no_step_of_a_graph_computes_on_a_damaged_tensor(server, client, count):
    values = BIG + len(str(count)) + 0.125
    stored = client.upload({"x": values})["x"]

    def looked_up(output):
        g = primd.Graph()
        spec = g.spec({output: g.constant(stored)[g.input("ids", [count], dtype="s32")]})
        return client.execute(spec, ids=[-1])[output]

    assert looked_up("y") == values[-1]
    time.sleep(0.02)  # past the file system's clock tick
    with (server.data_dir / "tensors" / f"{stored.id}.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    assert refusal(lambda: looked_up("z")) == (422, "damaged")
    client.upload({"x": values})
    assert looked_up("z") == looked_up("y") == values[-1]  # the first has an equal step


def test_a_cleared_data_folder_is_made_again(tmp_path):
    with Server(tmp_path) as server, server.client() as client, server.http() as http:
        for folder in ("partial", "tensors", "primitives", "."):
            shutil.rmtree(server.data_dir / folder)
            assert http.get("/v1/tensors").is_success and http.get("/v1/primitives").is_success
            x = X + len(folder)
            np.testing.assert_array_equal(client.create(RELU, {"src": x})()["dst"], x.clip(0))
        assert (server.data_dir / "format.json").exists()


@pytest.mark.parametrize("deleter", ["this server", "another"])
def test_a_deleted_tensor_gives_its_disk_space_back(server, client, deleter):
    stored = client.upload({"x": BIG + len(deleter) + 0.5})["x"]
    client.execute(RELU, src=stored)
    client.execute({**RELU, "constants": {"src": stored}})

    def is_mapped():
        return stored.id in Path(f"/proc/{server.process.pid}/maps").read_text()

    assert is_mapped()
    if deleter == "another":
        (server.data_dir / "tensors" / f"{stored.id}.safetensors").unlink()
    else:
        client.delete_tensor(stored)
    eventually(lambda: not is_mapped(), seconds=15 if deleter == "another" else 1)


def test_a_damaged_spec_is_reported(tmp_path):
    spec = {**RELU, "src": [2, 3], "alpha": 0.5}
    with (
        Server(tmp_path, cache_capacity=0) as server,
        server.client() as client,
        server.http() as http,
    ):
        relu = client.create(spec)
        path = server.data_dir / "primitives" / f"{relu.id}.json"
        path.write_text(path.read_text().replace("0.5", "0.7"))
        assert refusal(lambda: relu(src=X)) == (422, "damaged")
        assert "damaged" in http.get("/v1/primitives").json()["items"][0]["error"]
        assert client.create(spec)(src=X)["dst"][0, 0] == -0.5


def test_the_compiled_cache_may_be_shared_damaged_or_unwritable(tmp_path):
    script = (
        "import numpy; from primd.service.settings import Settings;"
        "from primd.engine.catalog import describe;"
        "relu = Settings().engine().create(describe(dict(kind='eltwise', alg='relu', src=[2])));"
        "outputs = relu.primitive.execute({'src': numpy.array([-1., 2])}).outputs;"
        "assert outputs['dst'].tolist() == [0, 2]"
    )

    def run_together(*folders):
        processes = [
            subprocess.Popen([sys.executable, "-c", script], env=environment(cache_dir=f))
            for f in folders
        ]
        assert [process.wait() for process in processes] == [0] * len(folders)

    cache = tmp_path / "absent" / "cache"
    run_together(cache, cache)
    files = list(cache.rglob("*.nbc"))
    assert files
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content[:2000] + bytes(2000) + content[4000:])
    run_together(cache, Path(os.devnull) / "cannot-be-made")
