"""Checks other people's ONNX files against ONNX Runtime: `python -m benchmarks.onnx_files`.

It fails if a result differs, or if a load takes more memory than it may.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.memory import watch_peak
from benchmarks.onnx_exports import CLOSE, TUNED, UNTUNED, OnnxFile, light_networks
from benchmarks.runtimes import in_onnx_runtime
from benchmarks.timing import heading, row
from tests.servers import Server

_SPARE_MB = 200


def check(server: Server, file: OnnxFile) -> None:
    path = Path(file.path())
    size = path.stat().st_size / 1e6
    with server.client(verbose="none") as client:
        peak_so_far = watch_peak(server.process.pid)
        model = client.load("model", path)
        peak = peak_so_far()
        budget = "-" if file.name.startswith("light_") else round(2 * size + _SPARE_MB)
        assert isinstance(budget, str) or peak < budget, (file.name, peak, budget)
        peer, differences = in_onnx_runtime(str(path), client.info()["threads"]), []
        for inputs in file.calls():
            for ours, theirs in zip(model(inputs).values(), peer(inputs), strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), file.name
                differences.append(np.abs(ours - theirs).max() / np.abs(theirs).max())
        error = np.max(differences)
        assert min(differences) <= CLOSE and error <= file.tolerance, (file.name, differences)
        row(file.name, f"{size:.0f}", f"{peak:.0f}", budget, f"{error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="check just the files whose name has this")
    parser.add_argument("--untuned", action="store_true", help="check those files instead")
    options = parser.parse_args()
    heading("file", "file MB", "peak MB", "budget", "difference")
    for file in UNTUNED if options.untuned else (*TUNED, *light_networks()):
        if options.only in file.name:
            with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
                check(server, file)


if __name__ == "__main__":
    main()
