"""Every call gives in process what it gives over HTTP: results, documents and errors."""

import asyncio
import inspect
import re
import threading

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import primd
from tests.cases import PASTED
from tests.servers import local_client
from tests.service.wire import RELU, X, npy

SIZED = {**RELU, "src": [2, 3]}
GATHER = {"kind": "gather"}
ANY_ROWS = {
    "kind": "graph",
    "inputs": {"x": ["rows", 3]},
    "steps": [{**RELU, "args": {"src": "x", "dst": "y"}}],
    "outputs": ["y"],
}
ABSENT = primd.StoredTensor("0" * 32, "FP32", (2, 3))
FILES = {
    "x.npy": npy(X),
    "x.safetensors": safetensors.numpy.save({"a": X, "b": np.arange(3)}),
    "short.safetensors": safetensors.numpy.save({"a": X})[:-1],
    "short.npy": npy(X)[:-1],
    "page.html": b"<html></html>",
    "empty": b"",
    "run.log": PASTED.encode(),
}
# What depends on the clock, or on the calls that other tests have made.
VARYING = {"cache", "sequences", "min_ms", "median_ms", "runs", "speedup", "create_ms", "threads"}
VARYING |= {"low_ms", "high_ms", "speedup_low", "speedup_high", "within_spread"}


def deleted(client):
    primitive = client.create({**SIZED, "alpha": 0.375})
    primitive.delete()
    return primitive


RESULTS = {
    "execute": lambda c, _: c.execute(RELU, src=X),
    "by id": lambda c, _: c.primitive(c.create(SIZED).id)(src=X.ravel().tolist()),
    "description": lambda c, _: c.create(SIZED).description,
    "rank 0": lambda c, _: c.execute(RELU, src=np.float32(2)),
    "bf16": lambda c, _: c.execute(RELU, src=X.astype(ml_dtypes.bfloat16)),
    "bool": lambda c, _: c.execute(RELU, src=X > 0),
    "unaligned": lambda c, _: c.execute(RELU, src=np.frombuffer(bytes(range(129)), "f4", -1, 1)),
    "outputs": lambda c, _: c.execute({"kind": "split", "axis": 1, "sections": 3}, src=X),
    "problem": lambda c, _: c.execute({"problem": "--eltwise --alg=relu 2x3"}, src=X),
    "named dims": lambda c, _: [c.create(ANY_ROWS)(x=x)["y"] for x in (X, X[:1], X)],
    "named dims by spec": lambda c, _: [c.execute(ANY_ROWS, x=x)["y"] for x in (X, X[:1], X)],
    "stored input": lambda c, _: c.execute(RELU, c.upload({"src": X})),
    "upload": lambda c, _: c.upload({"a": X, "wide": np.arange(3), "scalar": 1.5}),
    "npy": lambda c, folder: c.upload(folder / "x.npy"),
    "npz": lambda c, folder: c.upload(str(folder / "x.npz")),
    "safetensors": lambda c, folder: c.upload(folder / "x.safetensors"),
    "delete_tensor": lambda c, _: c.delete_tensor(c.upload({"x": X + 0.375})["x"].id),
    "benchmark": lambda c, _: c.benchmark(SIZED, max_ms=1),
    "compare": lambda c, _: c.compare({**SIZED, "post_ops": [RELU]}, max_ms=1),
    "verify": lambda c, _: c.verify(RELU, {"src": X}, actual={"dst": X * np.nan}),
    "explain": lambda c, _: c.explain(SIZED),
    "assembly": lambda c, _: len(c.explain(SIZED, asm=True)["asm"]),
    "log": lambda c, _: c.analyze_log(PASTED),
    "log file": lambda c, folder: c.analyze_log(folder / "run.log"),
    "info": lambda c, _: c.info(),
}
REFUSALS = {
    "kind": lambda c, _: c.execute({"kind": "matmull"}, src=X),
    "field": lambda c, _: c.create({**SIZED, "alfa": 1}),
    "nan": lambda c, _: c.execute({**RELU, "alpha": np.nan}, src=X),
    "not an object": lambda c, _: c.execute([], src=X),
    "too deep": lambda c, _: c.create({**RELU, "src": np.zeros([1] * 40).tolist()}),
    "too long": lambda c, _: c.create({"kind": "x" * (2 << 20)}),
    "too large": lambda c, _: c.create({**RELU, "src": [1 << 40]}),
    "no input": lambda c, _: c.create(SIZED)(),
    "another input": lambda c, _: c.create(SIZED)(src=X, weights=X),
    "name": lambda c, _: c.execute(RELU, {0: X}),
    "name by id": lambda c, _: c.create(SIZED)({None: X}),
    "name of an upload": lambda c, _: c.upload({0: X}),
    "shape": lambda c, _: c.create(SIZED)(src=X.T),
    "shape with named dims": lambda c, _: c.create(ANY_ROWS)(x=X.T),
    "no input with named dims": lambda c, _: c.create(ANY_ROWS)(),
    "dtype": lambda c, _: c.create(SIZED)(src=X.astype("i1")),
    "complex": lambda c, _: c.execute(RELU, src=X * 1j),
    "ragged": lambda c, _: c.execute(RELU, src=[[1], [2, 3]]),
    "rank": lambda c, _: c.execute(RELU, src=np.ones([1] * 40)),
    "overflow": lambda c, _: c.execute(RELU, src=[1e300]),
    "index": lambda c, _: c.execute(GATHER, src=X, indices=[2]),
    "fraction": lambda c, _: c.execute(GATHER, src=X, indices=[0.5]),
    "many inputs": lambda c, _: c.execute(RELU, {str(i): X for i in range(5000)}),
    "absent input": lambda c, _: c.execute(RELU, src=ABSENT),
    "absent constant": lambda c, _: c.create(RELU, {"src": ABSENT}),
    "constants": lambda c, _: c.create({**SIZED, "constants": [X]}),
    "literal": lambda c, _: c.create({**RELU, "constants": {"src": {"dat": [1]}}}),
    "absent id": lambda c, _: c.primitive("relu"),
    "deleted": lambda c, _: deleted(c)(src=X),
    "deleted twice": lambda c, _: deleted(c).delete(),
    "absent tensor": lambda c, _: c.delete_tensor(ABSENT),
    "empty upload": lambda c, _: c.upload({}),
    "upload by id": lambda c, _: c.upload(c.upload({"x": X})),
    **{
        name: lambda c, folder, name=name: c.upload(folder / name)
        for name in ("short.safetensors", "short.npy", "page.html", "empty", "run.log")
    },
    "max_ms": lambda c, _: c.benchmark(SIZED, max_ms=1e9),
    "negative max_ms": lambda c, _: c.compare(SIZED, max_ms=-1),
    "no actual": lambda c, _: c.verify(RELU, {"src": X}, actual={}),
    "asm": lambda c, _: c.explain(SIZED, asm="perhaps"),
}


class Blocking:
    """An async client or primitive, with the interface of a blocking one."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        return Blocking(found) if inspect.ismethod(found) else found

    def __call__(self, *arguments, **more):
        result = asyncio.run(self._inner(*arguments, **more))
        return Blocking(result) if isinstance(result, primd.AsyncPrimitive) else result


@pytest.fixture(scope="module")
def others(in_process):
    awaited = Blocking(local_client(primd.AsyncClient, in_process=True))
    yield in_process, awaited
    awaited.aclose()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("files")
    for name, content in FILES.items():
        (path / name).write_bytes(content)
    np.savez(path / "x.npz", a=X, b=X.T)
    return path


def comparable(value):
    if isinstance(value, primd.Result):
        return comparable([dict(value), value.verbose, value.assumed])
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {name: name in VARYING or comparable(x) for name, x in value.items()}
    if isinstance(value, list):
        return list(map(comparable, value))
    is_line = isinstance(value, str) and value.startswith("onednn_verbose")
    return re.sub(r":cache_\w+|[^,]*$", "", value) if is_line else value


def refusal(call, *arguments):
    with pytest.raises(primd.Error) as raised:
        call(*arguments)
    error = raised.value
    return error.status, error.code, error.field, str(error)


@pytest.mark.parametrize("name", RESULTS)
def test_results_are_those_of_http(client, others, folder, name):
    expected = comparable(RESULTS[name](client, folder))
    for other in others:
        assert comparable(RESULTS[name](other, folder)) == expected


@pytest.mark.parametrize("name", REFUSALS)
def test_errors_are_those_of_http(client, others, folder, name):
    expected = refusal(REFUSALS[name], client, folder)
    assert 400 <= expected[0] < 500
    for other in others:
        assert refusal(REFUSALS[name], other, folder) == expected


@pytest.mark.parametrize("verbose", ["none", "all", 1, None, "loud"])
def test_verbose_levels_are_those_of_http(server, verbose):
    def outcome(client):
        with client:
            if verbose == "loud":
                return refusal(client.execute, RELU, {"src": X})
            return comparable(client.execute(RELU, src=X))

    local = local_client(primd.Client, in_process=True, verbose=verbose)
    assert outcome(local) == outcome(server.client(verbose=verbose))


def test_progress_is_reported_on_the_callers_thread(client, others, folder):
    def record(size):
        seen.append((size, threading.current_thread()))

    for each in (client, *others):
        seen = []
        each.analyze_log(folder / "run.log", progress=record)
        assert seen == [(len(FILES["run.log"]), threading.current_thread())]
