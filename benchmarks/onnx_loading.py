"""From an ONNX file to its first result, beside the peers: `python -m benchmarks.onnx_loading`.

Each starts in a new process that has imported its library. Memory is the peak above that.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.memory import megabytes, watch_peak
from benchmarks.onnx_exports import TUNED, UNTUNED, Inputs
from benchmarks.runtimes import Run, in_onnx_runtime, in_openvino
from benchmarks.timing import heading, row
from tests.servers import Server


def _measured(pid: int, work: Callable[[], object]) -> tuple[str, str]:
    peak_so_far, start = watch_peak(pid), time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.1f}", f"{peak_so_far():.0f}"


def _peer(
    load: Callable[[str, int], Run], path: str, threads: int, inputs: Inputs
) -> tuple[str, str]:
    return _measured(os.getpid(), lambda: load(path, threads)(inputs))


def measure(name: str, path: str, inputs: Inputs) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        server.client() as client,
    ):
        threads, idle = client.info()["threads"], megabytes(server.process.pid)
        results = [_measured(server.process.pid, lambda: client.load("model", path)(inputs))]
    for load in (in_onnx_runtime, in_openvino):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(_peer, load, path, threads, inputs).result())
    seconds, peaks = zip(*results, strict=True)
    row(name, f"{Path(path).stat().st_size / 1e6:.0f}", *seconds, *peaks, f"{idle:.0f}")


def main() -> None:
    names = ("primd", "ONNX Runtime", "OpenVINO")
    units = [f"{name} {unit}" for unit in ("s", "MB") for name in names]
    heading("model", "file MB", *units, "primd's idle MB")
    for file in (*TUNED, *UNTUNED):
        measure(file.name, str(file.path()), file.calls()[0])


if __name__ == "__main__":
    main()
