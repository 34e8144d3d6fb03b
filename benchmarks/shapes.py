"""What a shape costs the first time, on MiniLM over HTTP: `python -m benchmarks.shapes`."""

import argparse
import itertools
import random
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import primd
from benchmarks.memory import megabytes
from benchmarks.onnx_exports import MINILM, MINILM_INT8, tokens
from benchmarks.timing import heading, milliseconds, row
from tests.servers import Server

_PARTS = 4


def measure(server: Server, model: primd.Model, shapes: list[tuple[int, int]]) -> None:
    """The extra time is that of a shape's first call, less that of its second."""
    extra, sizes = [], [megabytes(server.process.pid)]
    for done, shape in enumerate(shapes, 1):
        call = partial(model, tokens(*shape))
        extra.append(milliseconds(call) - milliseconds(call))
        sizes += [megabytes(server.process.pid)] * (done % (len(shapes) // _PARTS) == 0)
    times = map(float, np.percentile(extra, [50, 95, 100]))
    row(model.name, len(shapes), *times, ", ".join(f"{size:.0f}" for size in sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=2000)
    count = parser.parse_args().shapes
    every = [x for x in itertools.product(range(1, 65), range(1, 513)) if x[0] * x[1] <= 512]
    shapes = random.Random(0).sample(every, count)
    extra = "extra ms: median", "95th percentile", "most"
    heading("file", "new shapes", *extra, "MB at first, and after each quarter")
    for name, file in (("model", MINILM), ("model_quantized", MINILM_INT8)):
        with (
            tempfile.TemporaryDirectory() as folder,
            Server(Path(folder)) as server,
            server.client(verbose="none") as client,
        ):
            measure(server, client.load(name, file.path()), shapes)


if __name__ == "__main__":
    main()
