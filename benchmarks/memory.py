"""The server's resident memory: `python -m benchmarks.memory`. Linux only."""

import itertools
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.problems import RELU, eltwise
from benchmarks.timing import heading, row
from tests.servers import Server


def megabytes(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6


def watch_peak(pid: int) -> Callable[[], float]:
    """The function that it returns gives the peak since now, in MB above the present size."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # which resets VmHWM
    idle = megabytes(pid)
    return lambda: megabytes(pid, "VmHWM") - idle


def churn(server: Server) -> None:
    algs = ("relu", "tanh", "abs", "swish", "square", "elu", "logistic")
    chains = itertools.islice(itertools.product(algs, repeat=3), 300)
    work = {
        "3,000 shapes": [([], 8 + i % 60, 20 + i // 60) for i in range(3000)],
        "300 chains": [(list(map(eltwise, chain)), 16, 32) for chain in chains],
    }
    heading("distinct", "MB before", "after a third", "two thirds", "all")
    with server.client() as client:
        for name, problems in work.items():
            sizes = [megabytes(server.process.pid)]
            for done, (post_ops, m, n) in enumerate(problems, 1):
                spec = {"kind": "matmul", "post_ops": post_ops}
                client.execute(spec, src=np.ones((m, 16), "f4"), weights=np.ones((16, n), "f4"))
                sizes += [megabytes(server.process.pid)] * (done % (len(problems) // 3) == 0)
            row(name, *(f"{size:.1f}" for size in sizes))


def peaks(server: Server) -> None:
    heading("input MB", "input + output MB", "peak above idle MB", "ratio")
    with server.client() as client:
        client.execute(RELU, src=np.ones(100_000, "f4"))
        for size in (25, 250):
            peak_so_far = watch_peak(server.process.pid)
            client.execute(RELU, src=np.ones(size * 250_000, "f4"))
            peak = peak_so_far()
            row(size, 2 * size, peak, peak / (2 * size))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), cache_capacity=64) as server:
        churn(server)
        peaks(server)


if __name__ == "__main__":
    main()
