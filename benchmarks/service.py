"""What HTTP costs, beside a bare FastAPI echo route: `python -m benchmarks.service`. Needs wrk."""

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.peer_servers import served
from benchmarks.problems import RELU
from benchmarks.timing import heading, row
from primd import _calls
from primd._messages import RequestBody, route
from tests.servers import Server

_ROUNDS, _SECONDS = 5, 1


def requests_a_second(url: str, body: Path, header_length: int, connections: int) -> float:
    script = Path(__file__).with_name("execute.lua")
    options = ["-t1", f"-c{connections}", f"-d{_SECONDS}s", "-s", script]
    report = subprocess.check_output(
        ["wrk", *options, url, "--", body, str(header_length)], text=True
    )
    assert "Non-2xx" not in report, report
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


def throughput(server: Server, echo: str, folder: Path) -> None:
    heading("request", "primd a second", "echo a second", "rate ratio", "time ratio")
    for name, shape, connections in (
        ("relu of 2 KB", (16, 32), 8),
        ("relu of 16 MB", (2048, 2048), 1),
    ):
        with server.client() as client:
            relu = client.create({**RELU, "src": shape})
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        for way, call in (
            ("by id", _calls.execute_stored(relu.id, {"src": x})),
            ("/v1/execute", _calls.execute(RELU, {"src": x})),
        ):
            content, (_, path) = b"".join(RequestBody(call)), route(call.operation, call.id)
            (body := folder / "body").write_bytes(content)
            rounds = [
                [
                    requests_a_second(url, body, len(content) - x.nbytes, connections)
                    for url in (server.url + path, f"{echo}/echo")
                ]
                for _ in range(_ROUNDS)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            row(
                f"{name}, {way}",
                round(ours),
                round(theirs),
                f"{ours / theirs:.2f}",
                f"{theirs / ours:.2f}",
            )


def responsiveness(server: Server) -> None:
    heading("while the server", "slowest health ms", "slowest small execute ms")
    large = {"kind": "matmul", "src": [3000, 3000], "weights": [3000, 3000]}
    heavy = [{**large, "post_ops": [{"kind": "eltwise", "alg": "mish"}] * n} for n in range(20, 32)]
    with (
        server.client() as client,
        server.client() as busy,
        server.http() as http,
        ThreadPoolExecutor(1) as pool,
    ):
        calls = (lambda: http.get("/v2/health/ready"), lambda: client.execute(RELU, src=[1.0]))
        for name, work in (
            ("idles", lambda: time.sleep(1)),
            ("compiles", lambda: [busy.create(spec) for spec in heavy]),
            ("runs long matmuls", lambda: busy.benchmark(large, max_ms=2000)),
        ):
            for call in calls:  # the first of each connects
                call()
            slowest, running = [0.0] * len(calls), pool.submit(work)
            while not running.done():
                slowest = [
                    max(before, _seconds(call)) for before, call in zip(slowest, calls, strict=True)
                ]
                time.sleep(0.005)
            running.result()
            row(name, *(1e3 * seconds for seconds in slowest))


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as name, served("benchmarks.echo:app") as echo:
        folder = Path(name)
        heading("start", "seconds until ready")
        for cache in ("cold", "warm"):
            began = time.perf_counter()
            with Server(folder, cache_dir=folder / "cache"):
                row(f"{cache} cache", time.perf_counter() - began)
        with Server(folder, cache_dir=folder / "cache") as server:
            throughput(server, echo, folder)
            responsiveness(server)


if __name__ == "__main__":
    main()
