"""Calls that wait together run as one, and each gets the bits that it would have got alone."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primd
from primd.engine.verbosity import Verbosity
from primd.schemas.errors import InvalidArgument
from primd.service import execution
from primd.service.exchange import Exchange
from primd.service.formats.selection import Selection
from primd.service.formats.uploads import read_model
from primd.service.settings import Settings
from primd.service.state import ServerState
from primd.service.stores.memory import open_memory
from tests.graphs import weights
from tests.onnx_models import X, dense, encoder, ids, model, saved
from tests.servers import CACHE_DIR
from tests.service.wire import refused


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    settings = Settings(cache_dir=CACHE_DIR, num_threads=1, max_output_bytes=7000)
    made = ServerState(settings, open_memory(1 << 30), is_embedded=True)
    upload = read_model(saved(dense(), tmp_path_factory.mktemp("m") / "m.onnx"), exact=False)
    upload.max_batch = 64
    made.session.repository.add("dense", upload)
    upload = read_model(saved(encoder(), tmp_path_factory.mktemp("m") / "m.onnx"), exact=False)
    upload.max_batch = 3
    made.session.repository.add("encoder", upload)
    yield made
    made.close()


async def call(state, name, inputs, verbose="none"):
    exchange, spec = Exchange(state, ""), state.session.resolver.versions.load(name)
    creation = state.session.prepare(spec, inputs)
    selection = Selection(creation.primitive.problem.outputs, {}, (), "")
    whole = execution.Call(spec, creation, inputs, Verbosity.parse(verbose), None, {})
    return await execution.run(exchange, whole, selection, 0, lambda done: done)


def waiting_together(state, calls, cancelled=()):
    """Each call's execution or error, when all have queued behind another job."""

    async def run():
        opened = threading.Event()
        holder = asyncio.create_task(state.lanes.short.run(opened.wait))
        tasks = [asyncio.create_task(call(state, *arguments)) for arguments in calls]
        await asyncio.sleep(0)
        for index in cancelled:
            tasks[index].cancel()
        await asyncio.sleep(0)
        opened.set()
        await holder
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run())


def assert_as_alone(state, arguments, done):
    alone = asyncio.run(call(state, *arguments))
    assert alone.batch_size == 1 and alone.outputs.keys() == done.outputs.keys()
    for name, x in alone.outputs.items():
        assert (x.shape, x.tobytes()) == (done.outputs[name].shape, done.outputs[name].tobytes())


@pytest.mark.parametrize(
    ("shapes", "sizes"),
    [
        ([(1, 9)] * 4, [3, 3, 3, 1]),
        ([(1, 9), (1, 5), (2, 9), (1, 5)], [2, 2, 2, 2]),  # lengths are kept apart
        ([(2, 9), (2, 9), (1, 9)], [2, 1, 2]),  # the limit counts rows
        ([(4, 9), (0, 9), (1, 9)], [1, 1, 1]),
    ],
)
def test_calls_that_are_alike_run_as_one(state, shapes, sizes):
    calls = [("encoder", {"ids": ids(*shape, seed)}) for seed, shape in enumerate(shapes)]
    executions = waiting_together(state, calls)
    assert [x.batch_size for x in executions] == sizes
    for arguments, done in zip(calls, executions, strict=True):
        assert_as_alone(state, arguments, done)


def test_a_bad_call_fails_alone(state):
    calls = [("encoder", {"ids": x}) for x in (ids(1), ids(1) + 50, ids(1, seed=1))]
    first, bad, last = waiting_together(state, calls)
    assert isinstance(bad, InvalidArgument)
    assert_as_alone(state, calls[0], first)
    assert_as_alone(state, calls[2], last)


def test_a_cancelled_call_leaves_its_batch(state):
    calls = [("encoder", {"ids": ids(1, seed=seed)}) for seed in range(3)]
    gone, *rest = waiting_together(state, calls, cancelled=[0])
    assert isinstance(gone, asyncio.CancelledError) and [x.batch_size for x in rest] == [2, 2]
    assert_as_alone(state, calls[2], rest[1])


def test_calls_that_pass_a_limit_only_together_run_alone(state):
    calls = [("dense", {"x": weights(20, 64) + n}) for n in range(2)]
    executions = waiting_together(state, calls)
    assert [x.batch_size for x in executions] == [1, 1]
    assert_as_alone(state, calls[1], executions[1])


def test_each_call_gets_the_lines_that_it_asked_for(state):
    calls = [("dense", {"x": X}, verbose) for verbose in ("none", "profile", "all")]
    silent, whole, steps = waiting_together(state, calls)
    assert silent.lines == [] and len(steps.lines) > 1
    assert len(whole.lines) == 1 and ",9x64," in whole.lines[0]


def test_many_clients_get_their_own_bits(client, http, tmp_path):
    batched = client.load("batched", saved(encoder(), tmp_path / "m.onnx"), max_batch=8)
    inputs = [ids(1 + seed % 2, 100, seed) for seed in range(16)]
    alone = [batched(ids=x) for x in inputs]
    assert {x.batch_size for x in alone} == {1}
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(lambda x: batched(ids=x), inputs * 10))
    for result, expected in zip(results, alone * 10, strict=True):
        assert all(result[name].tobytes() == x.tobytes() for name, x in expected.items())

    (stats,) = http.get("/v2/models/batched/stats").json()["model_stats"]
    assert (
        stats["inference_count"] == 24 * 11 and stats["inference_stats"]["success"]["count"] == 176
    )
    assert stats["execution_count"] == 16 + round(sum(1 / x.batch_size for x in results))
    config = http.get("/v2/models/batched/config").json()
    assert config["max_batch_size"] == 8 and config["input"][0]["dims"] == [-1]
    reply = http.post("/v2/models/batched/infer", json={"inputs": [{"name": "ids", "data": [[1]]}]})
    assert reply.json()["parameters"]["batch_size"] == 1


def test_the_limit_is_a_part_of_the_version(each_client, tmp_path):
    path = saved(dense(), tmp_path / "m.onnx")
    loaded = [each_client.load("limits", path, max_batch=n) for n in (None, 1, 8, 8, 0)]
    assert [x.version for x in loaded] == [1, 1, 2, 2, 3]
    assert [x.description.get("max_batch") for x in loaded] == [None, None, 8, 8, None]
    assert loaded[2](x=X)["y"].tobytes() == loaded[0](x=X)["y"].tobytes()
    each_client.delete_model("limits")


def test_a_spec_batches_too_and_takes_flat_tensors(client):
    graph = {
        "kind": "graph",
        "inputs": {"x": {"dims": ["batch", 4]}},
        "steps": [{"kind": "softmax", "axis": 1, "args": {"src": "x", "dst": "y"}}],
        "outputs": ["y"],
    }
    rows = client.load("rows", graph, max_batch=4)
    assert rows(x=np.zeros(8, "f4"))["y"].tolist() == [[0.25] * 4] * 2
    graph["steps"][0]["axis"] = 0
    with pytest.raises(primd.Error, match="changes when other rows"):
        client.load("rows", graph, max_batch=4)
    assert client.model("rows").version == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[n, 4] x) => (float[n, 4] y) { m = ReduceMax(x)  y = Div(x, m) }", "other rows"),
        (  # which only pixels from 0 to 255 show
            "(float[n, 4] x) => (float[n, 4] y) <float top = {20}, float full = {255}> {"
            " m = ReduceMax(x)  big = Greater(m, top)  s = Div(x, full)  y = Where(big, s, x) }",
            "other rows",
        ),
        ("(float[n, 4] x) => (float[4, n] y) { y = Transpose(x) }", "first dim is not the batch"),
        ("(float[n, 4] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }", "not the batch"),
        ("(float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }", "no free first dim"),
        ("(float[n] x, float s) => (float[n] y) { y = Mul(x, s) }", "no free first dim"),
        (
            "(float[n, 4] x) => (float[n, 4] y) { z = Sub(x, x)  y = Div(z, z) }",
            "gives NaN",
        ),
        (  # on most samples, each row has the same extremes
            "(float[n, 64] x) => (float[n, 64] y) { s = Sign(x)  q, d, z = DynamicQuantizeLinear(s)"
            "  y = DequantizeLinear(q, d, z) }",
            "quantizes dynamically",
        ),
        (
            "(int64[n, 3] x) => (int64[n, 3] y) { a = Constant<value = int64 {0}>()"
            "  y = CumSum(x, a) }",
            "other rows",
        ),
    ],
)
def test_a_model_that_mixes_its_rows_is_refused_with_the_reason(http, text, reason):
    content = model(text).SerializeToString()
    refused(http.put("/v1/models/mixed?max_batch=8", content=content), 422, "max_batch", reason)
    refused(http.get("/v1/models/mixed"), 404)


def test_samples_are_found_for_a_model_that_takes_only_positive_numbers(http):
    content = model("(float[n, 4] x) => (float[n, 4] y) { y = Log(x) }").SerializeToString()
    assert http.put("/v1/models/logs?max_batch=4", content=content).json()["max_batch"] == 4


@pytest.mark.parametrize("value", ["-1", "5000", "eight", "2.5", ""])
def test_a_bad_limit_is_refused(http, value):
    content = dense().SerializeToString()
    refused(http.put(f"/v1/models/bad?max_batch={value}", content=content), 422, "max_batch")
