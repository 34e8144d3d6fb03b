"""Stored models under kills, damage, a full disk and other servers."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import primd
from tests.graphs import weights
from tests.onnx_models import B, W, X, dense, saved
from tests.servers import Server, local_client
from tests.service.wire import refusal
from tests.waiting import eventually

WIDE = weights(64, 5000)  # large enough to be mapped


@pytest.fixture
def replica(tmp_path):
    """Opens another client on the test's data folder."""
    opened = []

    def open_one(**settings):
        settings["data_dir"] = tmp_path / "data"
        opened.append(local_client(primd.Client, settings, in_process=True))
        return opened[-1]

    yield open_one
    for client in opened:
        client.close()


@pytest.fixture
def file(tmp_path):
    """The path of a model that adds `number` to a product."""
    return lambda number, w=W: saved(dense(w, np.float32(number)), tmp_path / f"{number}.onnx")


def added(model, w=W):
    return round(float((model(x=X)["y"] - X @ w).mean()))


def sizes(folder):
    return sorted(path.stat().st_size for path in (folder / "data/weights").iterdir())


def test_what_was_acknowledged_survives_a_kill(tmp_path, file, replica):
    acknowledged = []
    with Server(tmp_path) as server, server.client(retries=0) as client, pytest.raises(primd.Error):
        for n in range(1, 10_000):
            acknowledged.append(client.load("m", file(n)).version)
            if n == 3:
                threading.Timer(0.03, server.process.kill).start()
    client = replica()
    versions = client.model("m").description["versions"]
    assert versions[: len(acknowledged)] == acknowledged
    assert [added(client.model("m", n)) for n in versions] == versions
    client.delete_model("m")
    assert not sizes(tmp_path)


def test_weights_are_shared_and_go_with_their_last_model(tmp_path, file, replica):
    client, other = replica(), replica()
    for name, number in (("a", 1), ("a", 2), ("b", 3)):
        assert added(client.load(name, file(number, WIDE)), WIDE) == number
    assert sum(size > WIDE.nbytes for size in sizes(tmp_path)) == 1
    assert client.info()["cache"]["bytes"] < 2 * WIDE.nbytes
    other.delete_model("a")
    assert added(client.model("b"), WIDE) == 3
    client.delete_model("b")
    assert not sizes(tmp_path) and not list((tmp_path / "data/definitions").iterdir())
    assert client.info()["cache"]["bytes"] == 0


def test_a_server_lets_go_of_what_another_deleted(tmp_path, file, replica):
    with Server(tmp_path) as server, server.client() as client:
        model = client.load("m", file(1, WIDE))
        replica().delete_model("m")
        assert refusal(lambda: model(x=X)) == (404, "not_found")
        maps = Path(f"/proc/{server.process.pid}/maps")
        eventually(lambda: client.info()["cache"]["bytes"] == 0, seconds=15)
        eventually(lambda: "/weights/" not in maps.read_text(), seconds=15)


def test_replicas_agree_on_versions_while_they_are_called(file, replica):
    clients, files = [replica(), replica()], {n: file(n) for n in range(9)}
    clients[0].load("m", files[0])
    with ThreadPoolExecutor(4) as pool:
        loads = {n: pool.submit(clients[n % 2].load, "m", files[n]) for n in range(1, 9)}
        while not all(load.done() for load in loads.values()):
            assert added(clients[1].model("m")) in files
    numbers = {load.result().version: n for n, load in loads.items()}
    assert sorted(numbers) == list(range(2, 10))
    for client in clients:
        assert {version: added(client.model("m", version)) for version in numbers} == numbers
        assert added(client.model("m")) == numbers[9]


def test_a_name_that_is_used_again_is_the_new_model(file, replica):
    client, other = replica(), replica()
    model = client.load("m", file(1))
    other.delete_model("m")
    other.load("m", file(2))
    assert added(model) == 2


@pytest.mark.parametrize("folder", ["weights", "definitions"])
@pytest.mark.parametrize("damage", ["flip", "remove"])
def test_damage_is_reported_and_loading_again_mends_it(tmp_path, file, replica, folder, damage):
    replica().load("m", file(1, WIDE))
    path = max((tmp_path / "data" / folder).iterdir(), key=lambda x: x.stat().st_size)
    time.sleep(0.02)  # past the file system's clock tick
    path.write_bytes(path.read_bytes()[:-1] + b"\x01") if damage == "flip" else path.unlink()
    client = replica()
    with pytest.raises(primd.Error, match="again"):
        client.model("m")(x=X)
    assert client.load("m", file(1, WIDE)).version == 1
    assert added(client.model("m"), WIDE) == 1


def test_a_damaged_index_costs_no_other_model_its_weights(tmp_path, file, replica):
    client = replica()
    for name, number in (("a", 1), ("b", 2), ("c", 3)):
        client.load(name, file(number, W + number))
    index = tmp_path / "data/models/a.json"
    whole = index.read_bytes()
    index.write_bytes(whole[:-3])
    assert ["error" in model for model in client.models()] == [True, False, False]
    client.delete_model("b")
    index.write_bytes(whole)
    assert added(replica().model("a"), W + 1) == 1


@pytest.mark.parametrize(
    ("setting", "code"), [("max_store_bytes", "store_full"), ("max_packed_bytes", "over_limit")]
)
def test_a_model_over_a_limit_leaves_nothing_behind(tmp_path, file, replica, setting, code):
    client = replica(**{setting: 1 << 20})
    client.load("m", file(1))
    before = sizes(tmp_path)
    assert refusal(lambda: client.load("m", file(2, WIDE)))[1] == code
    assert sizes(tmp_path) == before and added(client.model("m")) == 1


def test_a_folder_of_the_first_format_takes_models(tmp_path, replica):
    first = Path(__file__).parents[1] / "data_format_1"
    shutil.copytree(first, tmp_path / "data")
    client = replica()
    assert client.models() == []
    client.load("m", saved(dense(W, B), tmp_path / "m.onnx")).delete()
    for path in filter(Path.is_file, first.rglob("*")):
        assert (tmp_path / "data" / path.relative_to(first)).read_bytes() == path.read_bytes()
