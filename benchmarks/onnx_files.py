"""Other people's ONNX files over HTTP, beside ONNX Runtime: `python -m benchmarks.onnx_files`.

It fails if a result differs, or if a load takes more memory than it may.
With `--rounds 0` it checks those and times no call.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.memory import megabytes, reset_peak
from benchmarks.model_peers import runtime_session
from benchmarks.onnx_exports import CLOSE, OnnxFile, files
from benchmarks.timing import heading, interleaved, row
from tests.servers import Server

_SPARE_MB = 200


def measure(server: Server, file: OnnxFile, rounds: int) -> None:
    path, calls = Path(file.path()), file.calls()
    size = path.stat().st_size / 1e6
    with server.client(verbose="none") as client:
        reset_peak(server)
        idle, start = megabytes(server), time.perf_counter()
        model = client.load("model", path)
        seconds, peak = time.perf_counter() - start, megabytes(server, "VmHWM") - idle
        # The light networks make their weights when they are loaded, so their size says nothing.
        budget = "-" if file.name.startswith("light_") else round(2 * size + _SPARE_MB)
        assert isinstance(budget, str) or peak < budget, (file.name, peak, budget)
        session, differences = runtime_session(str(path), client.info()["threads"]), []
        for inputs in calls:
            for ours, theirs in zip(model(inputs).values(), session.run(None, inputs), strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), file.name
                differences.append(np.abs(ours - theirs).max() / np.abs(theirs).max())
        error = np.max(differences)
        assert min(differences) <= CLOSE and error <= file.tolerance, (file.name, differences)
        cells: list[object] = ["-"] * 3
        if rounds:
            runs = {"primd": partial(model, calls[0]), "ORT": partial(session.run, None, calls[0])}
            own, other = interleaved(runs, rounds, pause=0.15).values()
            cells = [own, other, f"**{own / other:.2f}**"]
        row(
            file.name,
            f"{size:.0f}",
            f"{seconds:.1f}",
            f"{peak:.0f}",
            budget,
            *cells,
            f"{error:.0e}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run just the files whose name has this")
    options = parser.parse_args()
    loading = "file MB", "load s", "peak MB", "budget"
    heading("file", *loading, "primd ms", "ONNX Runtime ms", "time / ORT", "difference")
    for file in files():
        if options.only in file.name:
            with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
                measure(server, file, options.rounds)


if __name__ == "__main__":
    main()
