"""ONNX files over HTTP, beside ONNX Runtime and OpenVINO: `python -m benchmarks.onnx_speed`."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import onnx_exports as files
from benchmarks.onnx_exports import Inputs, OnnxFile, tokens
from benchmarks.runtimes import in_onnx_runtime, in_openvino
from benchmarks.timing import geomean, heading, interleaved, row
from tests.servers import Server

Case = tuple[OnnxFile, Inputs]
_PAUSE = 0.15  # the peers' threads spin for long after a call


def _tuned() -> list[Case]:
    lengths = ((1, 16), (1, 128), (8, 128))
    images = files.noise("pixel_values", (1, 3, 224, 224), (8, 3, 224, 224))
    return [
        *[(file, tokens(*n)) for file in (files.MINILM, files.MINILM_INT8) for n in lengths],
        *[(files.RESNET, inputs) for inputs in images],
        (files.VIT, images[0]),
        (files.DISTILBERT, tokens(1, 384, types=False)),
        (files.WHISPER, files.WHISPER.calls()[0]),
    ]


GROUPS: dict[str, Callable[[], list[Case]]] = {
    "tuned": _tuned,
    "untuned": lambda: [(file, file.calls()[0]) for file in files.UNTUNED],
    "light": lambda: [(file, file.calls()[0]) for file in files.light_networks()],
}


def measure(server: Server, file: OnnxFile, inputs: Inputs, rounds: int) -> float:
    """primd's time over that of the faster peer."""
    path = str(file.path())
    with server.client(verbose="none") as client:
        model, threads = client.load("model", path), client.info()["threads"]
        peers = {
            "ONNX Runtime": in_onnx_runtime(path, threads),
            "OpenVINO": in_openvino(path, threads),
            "OpenVINO for one shape": in_openvino(path, threads, inputs),
        }
        ours, theirs = next(iter(model(inputs).values())), peers["ONNX Runtime"](inputs)[0]
        assert np.abs(ours - theirs).max() <= file.tolerance * np.abs(theirs).max(), file.name
        runs = {name: partial(run, inputs) for name, run in {"primd": model, **peers}.items()}
        own, runtime, *openvino = interleaved(runs, rounds, _PAUSE).values()
    ratio, shape = own / min(runtime, *openvino), next(iter(inputs.values())).shape
    row(file.name, " x ".join(map(str, shape)), own, runtime, min(openvino), f"**{ratio:.2f}**")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", choices=GROUPS, default="tuned")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="time just the files whose name has this")
    options, ratios = parser.parse_args(), []
    heading("model", "input", "primd ms", "ONNX Runtime ms", "OpenVINO ms", "time / the faster")
    for file, inputs in GROUPS[options.group]():
        if options.only in file.name:
            with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
                ratios.append(measure(server, file, inputs, options.rounds))
    print(f"\ngeomean {geomean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
