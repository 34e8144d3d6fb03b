"""What long work costs other callers, and how soon it stops: `python -m benchmarks.long_work`."""

import json
import signal
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks.problems import RELU, Json, eltwise
from benchmarks.timing import heading, milliseconds, row
from primd.engine.catalog import describe
from primd.engine.engine import Engine
from tests.costly import ENDLESS, NORM, SLOW_TO_PLAN, repeated
from tests.servers import Server
from tests.service.wire import queue_depth, start_post

_ALGS = ["abs", "elu", "exp", "log", "logistic", "mish", "sqrt", "square", "swish", "tanh"]


def _call(spec: Json, *names: str) -> tuple[str, Json]:
    return "/v1/execute", {"primitive": spec, "inputs": [{"name": n, "data": [1.5]} for n in names]}


def _chain(steps: int) -> Json:
    softmaxes = [
        {"kind": "softmax", "args": {"src": f"x{i}", "dst": f"x{i + 1}"}} for i in range(steps)
    ]
    return {"kind": "graph", "inputs": {"x0": [8, 8]}, "steps": softmaxes, "outputs": [f"x{steps}"]}


_DEEP = {"kind": "matmul", "src": repeated(2048, 120_000), "weights": repeated(120_000, 2048)}
JOBS = {
    "a norm of 1e12 elements": _call(NORM, "src"),
    "one pooling window of 1e12 taps": _call(ENDLESS["one window"], "src"),
    "a matmul with K = 120,000": _call(_DEEP, "src", "weights"),
    "creating a concat of 64,000 launches": ("/v1/primitives", SLOW_TO_PLAN),
    "creating a graph of 4,096 steps": ("/v1/primitives", _chain(4096)),
}


def _wait_until_idle(http: httpx.Client) -> None:
    while queue_depth(http):
        time.sleep(0.002)


def beside_long_work(server: Server) -> None:
    heading("during", "slowest health ms", "a new tiny chain, median ms", "ms to stop")
    with server.http() as http, server.client() as client:
        for (name, (path, body)), first in zip(
            {"nothing": ("/v2", {}), **JOBS}.items(), _ALGS, strict=False
        ):
            health, creations = [], []
            with start_post(server, path, json.dumps(body)):
                for second in _ALGS[:5]:
                    spec = {**RELU, "post_ops": [eltwise(first), eltwise(second)]}
                    for _ in range(25):
                        time.sleep(0.005)
                        health.append(milliseconds(partial(http.get, "/v2/health/ready")))
                    creations.append(milliseconds(partial(client.execute, spec, src=[1.0] * 64)))
                is_running = queue_depth(http) > 0
            stop = milliseconds(partial(_wait_until_idle, http)) if is_running else "-"
            row(name, max(health), statistics.median(creations), stop)


def at_the_limits(folder: Path) -> None:
    heading("the norm is ended by", "ms past the limit")
    path, body = JOBS["a norm of 1e12 elements"]
    with Server(folder, max_call_seconds=2, drain_seconds=1) as server, server.http() as http:
        taken = milliseconds(lambda: (http.post(path, json=body), _wait_until_idle(http)))
        row("the deadline", taken - 2000)
        with start_post(server, path, json.dumps(body)) as connection:
            time.sleep(0.2)
            server.process.send_signal(signal.SIGTERM)
            row("the drain: until its 503", milliseconds(lambda: connection.recv(99)) - 1000)
            row("then, until the process is gone", milliseconds(server.process.wait))


def subnormals() -> None:
    heading("on subnormal inputs", "times slower", "with PRIMD_FLUSH_SUBNORMALS")
    problems = {
        "matmul 256x256x256": {"kind": "matmul", "src": [256, 256], "weights": [256, 256]},
        "mul of 65,536": {"kind": "binary", "alg": "mul", "src0": [65536], "src1": [65536]},
    }
    for name, spec in problems.items():
        row(name, *(_slowdown(Engine(flush_subnormals=flush), spec) for flush in (False, True)))


def _slowdown(engine: Engine, spec: Json) -> float:
    primitive = engine.create(describe(spec)).primitive
    (first, md), (second, _) = primitive.problem.inputs.items()

    def best(value: float) -> float:
        inputs = {first: np.full(md.shape, value, "f4"), second: np.full(md.shape, 0.75, "f4")}
        return min(primitive.execute(inputs).milliseconds for _ in range(50))

    return best(1e-40) / best(1.0)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        with Server(Path(name)) as server:
            beside_long_work(server)
        at_the_limits(Path(name))
    subnormals()


if __name__ == "__main__":
    main()
