"""A model repository that changes while it is served, and models that are warm at the start."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

import primd
from primd.service.repository.watcher import Watcher
from primd.service.settings import Settings
from primd.service.state import ServerState
from primd.service.stores.memory import open_memory
from tests.cases import TRITON_CONFIG
from tests.onnx_models import B, W, dense, model, saved
from tests.servers import CACHE_DIR, Server, run_primd
from tests.service.wire import metric, refused
from tests.waiting import eventually


def put(path, bias, **options):
    """A model that gives `bias` for zeros."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return saved(dense(W + bias, B * 0 + bias), path, **options)


def answer(model, rows=1):
    return float(model(x=np.zeros((rows, 64), "f4"))["y"][0, 0])


def states(http, name):
    entries = http.post("/v2/repository/index").json()
    return [(x["version"], x["state"]) for x in entries if x["name"] == name]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    put(folder / "flat.onnx", 1)
    for version in (2, 10):
        put(folder / f"dense/{version}/model.onnx", version, location="model.data")
    (folder / "dense/config.pbtxt").write_text(TRITON_CONFIG)
    (folder / "mixed/1").mkdir(parents=True)
    saved(model("(float[n] x) => (float[n] y) { y = Softmax(x) }"), folder / "mixed/1/model.onnx")
    (folder / "mixed/config.pbtxt").write_text("max_batch_size: 4")
    (folder / "torch/1").mkdir(parents=True)
    (folder / "torch/1/model.pt").touch()
    return folder


@pytest.fixture(scope="module")
def server(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    with Server(folder, model_repository=root, repository_poll_seconds=0.05) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client(retries=0) as connected:
        yield connected


@contextmanager
def under_load(model):
    """Gives the answers so far. Each call has a new shape, and so needs the model's files."""
    answers, over = [], threading.Event()

    def call():
        while not over.is_set():
            answers.append(answer(model, 1 + len(answers) % 500))

    with ThreadPoolExecutor(3) as threads:
        callers = [threads.submit(call) for _ in range(3)]
        try:
            eventually(lambda: answers)
            yield answers
        finally:
            over.set()
        for caller in callers:
            caller.result()


def test_what_is_there_is_served_from_the_start(server, client, http):
    assert [answer(client.model(*x)) for x in (["flat"], ["dense"], ["dense", 2])] == [1, 10, 2]
    assert client.model("dense").description["max_batch"] == 8
    assert "max_batch" not in client.model("mixed").description
    log = server.stderr.read_text()
    assert "config.pbtxt: name, platform, input, parameters, dynamic_batching\n" in log
    assert "mixed unbatched, as calls of this model cannot be batched" in log
    assert states(http, "torch") == [("1", "UNAVAILABLE")]
    refused(http.get("/v2/models/torch/ready"), 404, words="has no ONNX file")
    refused(http.delete("/v1/models/flat"), 409)
    refused(http.put("/v1/models/dense", content=dense().SerializeToString()), 409)
    assert not list(server.data_dir.glob("weights/*"))


def test_versions_come_and_go_without_a_failed_call(root, client, http):
    idle = metric(http, "primd_cache_size")
    put(root / "live/1/model.onnx", 21)
    eventually(lambda: states(http, "live"))
    with under_load(client.model("live")) as answers:
        put(root / "live/2/model.onnx", 22)
        shutil.rmtree(root / "live/1")
        eventually(lambda: states(http, "live") == [("2", "READY")] and answers[-1] == 22)
        put(root / "live/2/model.onnx", 23)  # in place
        eventually(lambda: answers[-1] == 23)

        cut = put(root / "live/.3/model.onnx", 24)
        whole = cut.read_bytes()
        cut.write_bytes(whole[:5000])
        cut.parent.rename(root / "live/3")
        shutil.rmtree(root / "live/2")
        eventually(lambda: states(http, "live") == [("2", "READY"), ("3", "UNAVAILABLE")])
        count = len(answers)
        eventually(lambda: len(answers) > count + 100)
        assert answers[-1] == 23
        (root / "live/3/model.onnx").write_bytes(whole)
        eventually(lambda: states(http, "live") == [("3", "READY")] and answers[-1] == 24)
    assert set(answers) == {21, 22, 23, 24}
    shutil.rmtree(root / "live")
    eventually(lambda: not states(http, "live") and metric(http, "primd_cache_size") == idle)


def test_a_version_is_tried_again_when_its_data_or_its_config_arrives(root, client, http, tmp_path):
    put(tmp_path / "model.onnx", 31, location="late.data")
    (folder := root / "late/1").mkdir(parents=True)
    shutil.copy(tmp_path / "model.onnx", folder)
    eventually(lambda: "late.data" in http.get("/v1/models/late").text)
    shutil.copy(tmp_path / "late.data", folder)
    eventually(lambda: states(http, "late") == [("1", "READY")])
    (root / "late/config.pbtxt").write_text("max_batch_size: eight")
    eventually(lambda: "eight" in http.post("/v2/repository/index").text)
    assert states(http, "late") == [("1", "READY")] and answer(client.model("late")) == 31
    (root / "late/config.pbtxt").write_text("max_batch_size: 8192")
    eventually(lambda: client.model("late").description.get("max_batch") == 4096)


def test_a_file_that_keeps_its_size_and_date_is_loaded_again(root, client, http):
    before = put(root / "dated.onnx", 41).stat()
    eventually(lambda: states(http, "dated"))
    os.utime(put(root / "dated.onnx", 42), ns=(before.st_atime_ns, before.st_mtime_ns))
    eventually(lambda: answer(client.model("dated")) == 42)


@pytest.mark.parametrize("unreadable", ["m", "m/3"])
def test_a_folder_that_cannot_be_read_changes_nothing(tmp_path, monkeypatch, unreadable):
    def listdir(path, real=os.listdir):
        if path == tmp_path / unreadable:
            raise PermissionError(13, "Permission denied")
        return real(path)

    for version in (1, 2):
        put(tmp_path / f"m/{version}/model.onnx", version)
    state = ServerState(Settings(cache_dir=CACHE_DIR), open_memory(1 << 30), is_embedded=True)
    with closing(state):
        (watcher := Watcher(state, tmp_path)).start()
        put(tmp_path / "m/3/model.onnx", 3)
        monkeypatch.setattr(os, "listdir", listdir)
        for _ in range(3):
            watcher.start()
        assert list(state.served.versions("m")) == ["1", "2"]


def test_models_stay_while_the_folder_is_away(server, root, client):
    away = root.rename(root.with_name("away"))
    try:
        eventually(lambda: "cannot be read, so its models stay" in server.stderr.read_text())
        assert answer(client.model("flat"), 7) == 1
    finally:
        away.rename(root)


def test_a_server_whose_one_model_is_broken_is_not_ready(tmp_path):
    (folder := tmp_path / "mounted").mkdir()
    (folder / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    settings = {"model_name": "own", "max_batch": 4, "repository_poll_seconds": 0.05}
    with Server(tmp_path, model_repository=folder, **settings) as server, server.http() as http:
        refused(http.get("/v2/health/ready"), 503)
        assert http.get("/v2/health/live").is_success
        put(folder / "model.onnx", 5)
        eventually(lambda: http.get("/v2/health/ready").is_success)
        assert http.get("/v2/models/own/config").json()["max_batch_size"] == 4


def test_stored_models_are_warm_after_a_restart(tmp_path):
    with Server(tmp_path) as server, server.client() as client:
        client.load("kept", put(tmp_path / "m.onnx", 3))
        client.load("hurt", put(tmp_path / "m.onnx", 4))
    (server.data_dir / "models/hurt.json").write_text("{")
    with Server(tmp_path) as server, server.client(verbose="all") as client:
        lines = client.model("kept")(x=np.zeros((1, 64), "f4")).verbose
        assert lines and not any("cache_miss" in line for line in lines)
        assert "cannot warm hurt" in server.stderr.read_text()
        with pytest.raises(primd.Error, match="damaged"):
            client.model("hurt")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model-repository", "absent"], "--model-repository"),
        (["--model-name", "x"], "needs --model-repository"),
        (["--model-repository", ".", "--model-name", "a/b"], "cannot name a model"),
        (["--max-batch", "8"], "for served files"),
    ],
)
def test_a_mistaken_flag_is_named(tmp_path, flags, words):
    done = run_primd("serve", *flags, cwd=tmp_path, timeout=60, data_dir=tmp_path)
    assert done.returncode == 1 and words in done.stderr
