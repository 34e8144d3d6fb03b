"""Throughput and p99 against concurrency: `python -m benchmarks.serving`.

`primd load` drives primd, with and without batching, and ONNX Runtime behind FastAPI. It fails if
a call does, or if a result's bits differ from those that the call got alone.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.onnx_exports import MINILM, RESNET
from benchmarks.peer_servers import served
from benchmarks.timing import heading, row
from tests.servers import PRIMD, Server

_COUNTS = (1, 2, 4, 16)
_MAX_BATCH = {"MiniLM": 16, "ResNet-50": 4}
Report = dict[str, Any]


def started(
    url: str, name: str, counts: list[int], seconds: float, *more: str
) -> "subprocess.Popen[bytes]":
    options = ["--concurrency", ",".join(map(str, counts)), "--duration", str(seconds), "--json"]
    command = [*PRIMD, "load", name, "--url", url, *options, *more]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def reports(process: "subprocess.Popen[bytes]") -> list[Report]:
    output, _ = process.communicate()
    assert process.returncode == 0, output
    found = json.loads(output)
    return found if isinstance(found, list) else [found]


def against_concurrency(server: Server, name: str, path: Path, options: argparse.Namespace) -> None:
    with server.client() as client, ExitStack() as stack:
        client.load(name, path)
        client.load(f"{name}-batched", path, max_batch=_MAX_BATCH[name])
        threads = client.info()["threads"]
        contenders = {"primd": (server.url, name), "batched": (server.url, f"{name}-batched")}
        for count in sorted({1, threads}):  # one thread a call is its best under load
            peer = served("benchmarks.runtime_server:app", MODEL=str(path), THREADS=str(count))
            contenders[f"ORT, {count} threads"] = stack.enter_context(peer), "model"
        rounds: dict[str, list[list[Report]]] = {label: [] for label in contenders}
        full: list[Report] = []  # of clients that fill their own batches
        dim = f"{client.model(name).description['inputs'][0]['dims'][0]}={_MAX_BATCH[name]}"
        for target in contenders.values():  # the first batch of each size is planned
            reports(started(*target, options.counts, 1))
        for _ in range(options.rounds):
            for label, target in contenders.items():
                time.sleep(0.2)
                rounds[label].append(reports(started(*target, options.counts, options.seconds)))
            full += reports(started(server.url, name, [threads], options.seconds, "--dim", dim))

    heading(f"{name}, clients", *contenders, "batched / primd", "primd / ORT", "batched / ORT")
    for index, count in enumerate(options.counts):
        rates, p50s, p99s = (
            [statistics.median(x[index][field] for x in found) for found in rounds.values()]
            for field in ("requests_per_second", "p50_ms", "p99_ms")
        )
        cells = [f"{a:.0f} ({b:.1f}, {c:.1f})" for a, b, c in zip(rates, p50s, p99s, strict=True)]
        plain, batched, best = *rates[:2], max(rates[2:])
        row(
            count,
            *cells,
            *(f"**{x:.2f}**" for x in (batched / plain, plain / best, batched / best)),
        )
    ceiling = _MAX_BATCH[name] * statistics.median(x["requests_per_second"] for x in full)
    print(f"\nCalls of {_MAX_BATCH[name]} rows each give {ceiling:.0f} rows a second.")


def beside_a_backlog(server: Server, seconds: float) -> None:
    heading("one MiniLM client, beside", "calls a second", "p50 ms", "p99 ms")
    for other in (None, "MiniLM-batched", "resnet-50", "twin"):
        backlog = other and started(server.url, other, [64], seconds + 6)
        time.sleep(2 if backlog else 0)
        (found,) = reports(started(server.url, "MiniLM", [1], seconds))
        label = f"64 clients of {other}" if other else "nothing"
        row(label, *(found[field] for field in ("requests_per_second", "p50_ms", "p99_ms")))
        if backlog:
            reports(backlog)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--counts", type=int, nargs="+", default=_COUNTS)
    parser.add_argument("--only", choices=_MAX_BATCH)
    options = parser.parse_args()
    paths = {x.name: Path(x.path()) for x in (MINILM, RESNET)}
    print("Calls a second, with p50 and p99 in ms.")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        for name in [options.only] if options.only else paths:
            against_concurrency(server, name, paths[name], options)
        if not options.only:
            with server.client() as client:
                client.load("twin", paths["MiniLM"])
            beside_a_backlog(server, options.seconds)


if __name__ == "__main__":
    main()
