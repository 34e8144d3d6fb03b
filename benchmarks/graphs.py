"""How long building and creating large graphs takes, in process: `python -m benchmarks.graphs`.

Each graph is created twice with other sizes, and the second is timed, so no kernel is compiled.
"""

import gc
import time
from collections.abc import Callable

import numpy as np

import primd
from benchmarks.timing import heading, row

Layer = Callable[[primd.Graph, primd.Value, int], primd.Value]
WIDTH = 32
_random = np.random.default_rng(0)


def _weights(*shape: int) -> np.ndarray:
    return _random.standard_normal(shape, np.float32) / 8


def _attention(g: primd.Graph, x: primd.Value, _: int) -> primd.Value:
    heads = x.reshape(-1, 4, WIDTH // 4).swapaxes(0, 1)
    mixed = g.step("softmax", src=heads @ heads.mT) @ heads
    return x + mixed.swapaxes(0, 1).reshape(x.shape)


# What one layer adds, and in how many steps.
LAYERS: dict[str, tuple[Layer, int]] = {
    "eltwise steps, fused 33 at a time": (lambda g, x, i: x.apply("abs"), 1),
    "softmax steps, none fused": (lambda g, x, i: g.step("softmax", src=x), 1),
    "steps that all differ": (
        lambda g, x, i: g.step("layer_normalization", src=x, epsilon=i + 1),
        1,
    ),
    "dense layers, each with its weights": (
        lambda g, x, i: (x @ _weights(WIDTH, WIDTH) + _weights(WIDTH)).apply("relu"),
        3,
    ),
    "attention layers, half of them views": (_attention, 9),
}


def seconds(client: primd.Client, layer: Layer, count: int, rows: int) -> tuple[int, float, float]:
    """The steps, and the seconds to build them and to create them."""
    start, g = time.perf_counter(), primd.Graph()
    x = g.input("x", [rows, WIDTH])
    for index in range(count):
        x = layer(g, x, index)
    spec = g.spec(y=x)
    built = time.perf_counter()
    primitive = client.create(spec)
    created = time.perf_counter()
    primitive.delete()
    return len(spec["steps"]), built - start, created - built


def main() -> None:
    heading("graph", "steps", "build ms", "create ms", "create / that of a quarter the steps")
    with primd.Client(in_process=True, verbose="none") as client:
        gc.freeze()  # as the server does, or each full collection goes through Numba's objects
        for name, (layer, steps_each) in LAYERS.items():
            count = 4096 // steps_each
            seconds(client, layer, count, 7)
            quarter = min(seconds(client, layer, count // 4, 8)[2] for _ in range(3))
            steps, *times = map(
                min, zip(*(seconds(client, layer, count, 8) for _ in range(3)), strict=True)
            )
            row(name, steps, *(1e3 * x for x in times), times[1] / quarter)


if __name__ == "__main__":
    main()
