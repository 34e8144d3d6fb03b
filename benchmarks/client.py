"""What a tiny call costs from Python, by each way of making it: `python -m benchmarks.client`."""

import os
import tempfile
from pathlib import Path

import numpy as np

import primd
from benchmarks.problems import RELU
from benchmarks.timing import heading, interleaved, row
from primd import _calls
from primd._messages import RequestBody, route
from tests.servers import CACHE_DIR, Server

_ROUNDS = 15


def main() -> None:
    os.environ.setdefault("PRIMD_CACHE_DIR", str(CACHE_DIR))
    spec, x = {**RELU, "src": [16]}, np.linspace(-1, 1, 16, dtype="f4")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        server.http() as http,
        server.client() as remote,
        primd.Client(in_process=True) as local,
    ):

        def bare(call: _calls.Call) -> object:
            """The same request, built beforehand; its reply is read but not parsed."""
            body, (_, path) = RequestBody(call), route(call.operation, call.id)
            content = b"".join(body)
            return lambda: http.post(path, content=content, headers=body.headers).raise_for_status()

        here, there = local.create(spec), remote.create(spec)
        ways = {
            "a created primitive": {
                "in process": lambda: here(src=x),
                "our client": lambda: there(src=x),
                "bare httpx": bare(_calls.execute_stored(there.id, {"src": x})),
            },
            "client.execute": {
                "in process": lambda: local.execute(RELU, src=x),
                "our client": lambda: remote.execute(RELU, src=x),
                "bare httpx": bare(_calls.execute(RELU, {"src": x})),
            },
        }
        heading("relu of 16 floats, in microseconds", "in process", "our client", "bare httpx")
        for name, contenders in ways.items():
            milliseconds = interleaved(contenders, _ROUNDS)
            row(name, *(f"{1e3 * each:.1f}" for each in milliseconds.values()))


if __name__ == "__main__":
    main()
