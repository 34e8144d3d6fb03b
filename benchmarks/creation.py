"""How long creating a primitive takes, over HTTP: `python -m benchmarks.creation`."""

import statistics
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import primd
from benchmarks.problems import Json, add, dense, eltwise
from benchmarks.timing import heading, row
from tests.servers import Server

_ALGS = ("gelu_erf", "gelu_tanh", "swish", "mish", "tanh", "elu", "relu", "hardswish", "soft_relu")


def report(client: primd.Client, name: str, specs: Iterable[Json]) -> None:
    times = []
    for spec in specs:
        start = time.perf_counter()
        created = client.create(spec)
        times.append(1e3 * (time.perf_counter() - start))
        assert created.description["cache"] == "miss"
    row(name, len(times), statistics.median(times), max(times))


def main() -> None:
    random = np.random.default_rng(0)

    def chain(length: int) -> list[Json]:
        return [
            add(int(random.integers(4))) if i % 2 else eltwise(random.choice(_ALGS))
            for i in range(length)
        ]

    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        server.client() as client,
    ):
        heading("created", "count", "median ms", "slowest ms")
        for length in (1, 4, 12, 32):
            chains = [[eltwise(alg), *chain(length - 1)] for alg in _ALGS]
            report(
                client,
                f"a new chain of {length}",
                (dense("", 128, 384, 384, *c).spec for c in chains),
            )
        sizes = random.integers(8, 2000, (100, 3)).tolist()
        report(client, "a new shape", (dense("", *s, eltwise("gelu_erf")).spec for s in sizes))


if __name__ == "__main__":
    main()
