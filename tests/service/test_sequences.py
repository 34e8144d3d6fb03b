"""Sequences, as clients meet them."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import primd
from tests.servers import Server, local_client
from tests.service.stateful import counter, message, outcome
from tests.service.wire import start_post
from tests.waiting import eventually


def slow_counter(in_place, work=24):
    """A call takes most of a second."""
    g = primd.Graph()
    x, total = g.input("x", [1]), g.input("total", [8])
    h = x.broadcast_to(1500, 1500) * 0
    for _ in range(work):
        h = h @ h
    one = h[0, :1] + total[:1] + x
    g.keep(
        total,
        g.step("scatter", src=total, indices=np.int32([0]), updates=one)
        if in_place
        else one.broadcast_to(8),
    )
    return g.spec(y=one)


@pytest.fixture
def call(http, client, request):
    model = client.load(name := request.node.name[:40], counter())
    yield lambda *x, **y: http.post(f"/v1/models/{name}/execute", json=message(*x, **y))
    model.delete()


def test_each_sequence_has_its_own_state(each_client):
    for model in (each_client.create(counter()), each_client.load("counter", counter())):
        assert [x["name"] for x in model.description["inputs"]] == ["at", "x"]
        assert [x["name"] for x in model.description["state"]] == ["log", "total"]
        before = each_client.info()["sequences"]["count"]
        with model.sequence() as a, model.sequence() as b:
            assert [a(x=[2.0], at=[0])["y"], b(x=[10.0], at=[0])["y"]] == [2, 10]
            result = a(x=[3.0], at=[2])
            assert (result["y"], result["first"].tolist(), len(result)) == (5, [2, 0, 3], 2)
            assert each_client.info()["sequences"]["count"] == before + 2
        assert each_client.info()["sequences"]["count"] == before
        with pytest.raises(primd.Error, match="closed"):
            a(x=[1.0], at=[0])
        with pytest.raises(primd.Error, match="keeps state"):
            model(x=[1.0], at=[0])
        model.delete()


def test_a_failed_call_leaves_the_state_or_says_that_it_ended(each_client):
    with each_client.create(counter()).sequence() as s:
        s(x=[1.0], at=[0])
        for wrong in ({"x": [1.0, 2.0]}, {"x": [1.0], "total": [5.0]}):
            with pytest.raises(primd.Error):
                s(wrong, at=[0])
        assert s(x=[1.0], at=[0])["y"] == 2
        with pytest.raises(primd.Error, match="the sequence has ended"):
            s(x=[1.0], at=[99])
        with pytest.raises(primd.Error, match="a call failed") as refusal:
            s(x=[1.0], at=[0])
        assert refusal.value.status == 404


def test_a_sequence_stays_on_its_version(each_client):
    each_client.load("versioned", counter())
    with each_client.model("versioned").sequence() as s:
        s(x=[1.0], at=[0])
        each_client.load("versioned", counter(rows=4))
        assert s(x=[1.0], at=[7])["y"] == 2
    each_client.delete_model("versioned")


def test_named_dims_of_a_state_are_fixed_at_the_start(in_process):
    g = primd.Graph()
    x, total = g.input("x", ["batch", "length"]), g.input("total", ["batch"])
    g.keep(total, new := total + x.sum(1))
    with in_process.create(g.spec(y=new)).sequence() as s:
        s(x=np.ones((2, 3)))
        with pytest.raises(primd.Error, match="began as"):
            s(x=np.ones((3, 3)))
        assert s(x=np.ones((2, 1)))["y"].tolist() == [4, 4]


def test_a_benchmark_times_the_first_call(in_process):
    g = primd.Graph()
    count, log = g.input("count", [1], dtype="s32"), g.input("log", [2])
    g.keep(log, filled := g.step("scatter", src=log, indices=count, updates=g.input("x", [1])))
    g.keep(count, g.step("scatter", src=count, indices=np.int32([0]), updates=np.int32([5])))
    assert in_process.benchmark(g.spec(y=filled[:1]), max_ms=20)["runs"] > 2


def test_deleting_a_model_during_a_call_ends_the_sequence(in_process):
    model = in_process.load("brief", slow_counter(False, work=8))
    with model.sequence() as s, ThreadPoolExecutor(1) as pool:
        s(x=[1.0])
        running = pool.submit(s, x=[1.0])
        time.sleep(0.03)
        model.delete()
        running.exception()
        in_process.load("brief", slow_counter(False, work=8))
        with pytest.raises(primd.Error, match="was deleted"):
            s(x=[1.0])
    model.delete()


def test_the_async_client(server):
    async def main():
        async with primd.AsyncClient(server.url) as client:
            async with (await client.create(counter())).sequence() as s:
                results = await asyncio.gather(*(s(x=[1.0], at=[0]) for _ in range(5)))
            return [x["y"].item() for x in results]

    assert asyncio.run(main()) == [1, 2, 3, 4, 5]


def test_tritons_client(server, client):
    client.load("for-triton", counter())
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as other:
        inputs = [
            triton.InferInput("x", [1], "FP32").set_data_from_numpy(np.float32([2])),
            triton.InferInput("at", [1], "INT32").set_data_from_numpy(np.int32([0])),
        ]
        for step in range(3):
            flags = {"sequence_start": step == 0, "sequence_end": step == 2}
            assert (
                other.infer("for-triton", inputs, sequence_id=9, **flags).as_numpy("y")
                == 2 * step + 2
            )
        with pytest.raises(InferenceServerException, match="sequence_end"):
            other.infer("for-triton", inputs, sequence_id=9)
    client.delete_model("for-triton")


def test_start_and_end(call):
    assert outcome(call(1, id=1)) == 404
    assert [outcome(call(1, id=1, start=True)), outcome(call(1, id="1"))] == [1, 2]
    assert outcome(call(5, at=99, id=1, start=True)) == 422  # and the old one is as it was
    assert [outcome(call(1, id=1)), outcome(call(7, id=1, start=True))] == [3, 7]
    assert [outcome(call(1, id=1, end=True)), outcome(call(1, id=1))] == [8, 404]
    for wrong in (
        {"start": True},
        {"id": -1},
        {"id": [1]},
        {"id": True},
        {"id": "x" * 300},
        {"id": 1, "step": -1},
    ):
        assert outcome(call(1, **wrong)) == 422


def test_a_retry_is_answered_and_not_applied(call):
    for step, flags in enumerate([{"start": True}, {}, {}]):
        assert [outcome(call(1, id="r", step=step, **flags)) for _ in range(2)] == [step + 1] * 2
    for x, step in ((9, 2), (1, 1), (1, 4)):
        assert outcome(call(x, id="r", step=step)) == 409
    assert [outcome(call(1, id="r", step=step, start=True)) for step in (0, 3)] == [409, 422]
    assert [outcome(call(1, id="r", step=3, end=True)) for _ in range(2)] == [4, 4]


def test_a_retried_start_stays_on_its_version(client, http):
    client.load("restarted", counter())
    start = message(1, id="r", step=0, start=True)
    first = http.post("/v2/models/restarted/infer", json=start).json()
    client.load("restarted", counter(rows=4))
    assert http.post("/v2/models/restarted/infer", json=start).json() == first
    anew = http.post("/v2/models/restarted/infer", json=message(1, id="r", start=True)).json()
    assert (first["model_version"], anew["model_version"]) == ("1", "2")
    client.delete_model("restarted")


def test_calls_at_once_take_turns(call):
    call(0, id="c", start=True)
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda _: outcome(call(1, id="c")), range(64))
        assert sorted(totals) == list(range(1, 65))


def test_other_routes_take_no_sequence(http):
    body = message(1, at=None, id=3) | {"primitive": {"kind": "reorder"}}
    body["inputs"][0]["name"] = "src"
    for path in ("/v1/execute", "/v1/verify", "/v1/tensors"):
        assert http.post(path, json=body).json()["field"] == "parameters.sequence_id"


def test_the_budget_and_expiry(monkeypatch):
    settings = {"max_state_bytes": 2_500_000, "max_sequence_idle_seconds": 1000}
    with local_client(primd.Client, settings, in_process=True) as client:
        with pytest.raises(primd.Error, match="PRIMD_MAX_STATE_BYTES") as refusal:
            client.create(counter(rows=700_000))
        assert refusal.value.status == 413
        a, b, c = (client.create(counter(rows=250_000)).sequence() for _ in range(3))
        inputs, now = {"x": [1.0], "at": [0]}, time.monotonic
        a(inputs), b(inputs)
        with pytest.raises(primd.Error, match="2 sequences hold") as refusal:
            c(inputs)
        assert refusal.value.status == 503
        monkeypatch.setattr(time, "monotonic", lambda: now() + 600)
        assert b(inputs)["y"] == 2
        monkeypatch.setattr(time, "monotonic", lambda: now() + 1200)
        assert [c(inputs)["y"], b(inputs)["y"]] == [1, 3]
        with pytest.raises(primd.Error, match="idle for 1000 seconds"):
            a(inputs)
        b.close(), c.close()
        assert client.info()["sequences"]["bytes"] < 10_000


@pytest.mark.system
@pytest.mark.parametrize("in_place", [False, True])
def test_a_cancelled_call_is_all_or_ends_the_sequence(server, http, client, in_place):
    path = f"/v1/primitives/{client.create(slow_counter(in_place)).id}/execute"
    assert outcome(http.post(path, json=message(1, None, id="k", start=True))) == 1
    with start_post(server, path, json.dumps(message(1, None, id="k"))):
        time.sleep(0.1)
    reply = http.post(path, json=message(1, None, id="k"))
    assert outcome(reply) == (404 if in_place else 2)
    assert not in_place or "was stopped while it was writing" in reply.json()["error"]


@pytest.mark.system
def test_a_timeout_ends_the_sequence_and_an_idle_one_is_freed(tmp_path):
    settings = {"max_call_seconds": 2, "max_sequence_idle_seconds": 1}
    with Server(tmp_path, **settings) as server, server.client() as client:
        with pytest.raises(primd.Error, match=r"stopped after 2 seconds.*the sequence has ended"):
            client.create(slow_counter(False, work=400)).sequence()(x=[1.0])
        client.create(counter()).sequence()(x=[1.0], at=[0])
        eventually(lambda: client.info()["sequences"]["bytes"] == 0, seconds=30)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("route", ["", "/versions/2"])
def test_an_id_starts_anew_once_another_server_has_deleted_its_version(
    server, client, http, steps, route
):
    client.load(name := f"orphan{steps}{len(route)}", counter())
    for step in range(steps):
        begun = http.post(
            f"/v2/models/{name}/infer", json=message(1, id=1, step=step, start=not step)
        )
        assert outcome(begun) == step + 1
    client.load(name, counter(rows=4))
    with local_client(primd.Client, {"data_dir": server.data_dir}, in_process=True) as other:
        other.delete_model(name, 1)
    anew = http.post(f"/v2/models/{name}{route}/infer", json=message(5, id=1, step=0, start=True))
    assert (outcome(anew), anew.json()["model_version"]) == (5, "2")
    client.delete_model(name)


def test_state_is_freed_once_another_server_has_deleted_its_version(tmp_path):
    kind = partial(local_client, primd.Client, {"data_dir": tmp_path}, in_process=True)
    with kind() as client, kind() as other:
        lost, kept = (client.load("shared", counter(rows)).sequence() for rows in (4, 8))
        lost(x=[1.0], at=[0]), kept(x=[1.0], at=[0])
        other.delete_model("shared", 1)
        client.delete_tensor(client.upload({"x": np.ones(2, "f4")})["x"])  # any delete sweeps
        assert client.info()["sequences"]["count"] == 1
        assert kept(x=[1.0], at=[0])["y"] == 2
