"""`examples/train.py` beside eager PyTorch: `python -m benchmarks.training`.

It fails unless both have the same losses from the same start. Our time includes HTTP.
"""

import argparse
import os
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import primd
from benchmarks.timing import heading, interleaved, row
from examples import train
from primd.engine.layout.dtypes import Array

Step = Callable[[Array, Array], float]
_COMPARED_STEPS = 100
_LAYOUTS = {"PyTorch": torch.contiguous_format, "channels last": torch.channels_last}


def torch_step(initial: Mapping[str, Array], layout: torch.memory_format) -> Step:
    w = {name: torch.tensor(x) for name, x in initial.items()}
    w |= {name: w[name].to(memory_format=layout) for name in ("conv1", "conv2")}
    w["out"] = w["out"].flatten(1)
    parameters = [x.requires_grad_() for x in w.values()]
    optimizer = torch.optim.SGD(parameters, train.RATE, train.MOMENTUM, fused=True)

    def step(images: Array, labels: Array) -> float:
        x = torch.from_numpy(images)
        for name in ("conv1", "conv2"):
            x = functional.conv2d(x, w[name], padding=1)
            x = functional.group_norm(x, 8, torch.ones(x.shape[1]), w[f"{name}_bias"]).relu_()
        logits = functional.linear(functional.max_pool2d(x, 2).flatten(1), w["out"], w["out_bias"])
        loss = functional.cross_entropy(logits, torch.from_numpy(labels).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def compare(client: primd.Client, zoom: int, rounds: int) -> None:
    (images, labels), _ = train.digits()
    images, side = images.repeat(zoom, 2).repeat(zoom, 3), 8 * zoom
    initial, batches = (
        train.initial_weights(side),
        list(train.batches(images, labels, _COMPARED_STEPS)),
    )
    steps = {name: torch_step(initial, layout) for name, layout in _LAYOUTS.items()}
    with client.load("digits", train.training_step(initial, side)).sequence() as call:
        rate = np.float32([train.RATE])
        steps["primd"] = lambda x, y: float(call(images=x, labels=y, rate=rate)["loss"])
        theirs, other, ours = (np.array([f(*x) for x in batches]) for f in steps.values())
        np.testing.assert_allclose(ours[:5], theirs[:5], rtol=1e-4)
        # Rounding decides which element of a pooling window wins, so PyTorch's layouts drift too.
        np.testing.assert_allclose(ours, theirs, atol=0.1)
        cells = [f"{side} x {side}", ours[0], ours[-1]]
        cells += [f"{np.abs(x - theirs).max():.0e}" for x in (ours, other)]
        if rounds:
            times = interleaved({x: partial(f, *batches[0]) for x, f in steps.items()}, rounds)
            best = min(times[name] for name in _LAYOUTS)
            cells += [times["primd"], best, f"**{best / times['primd']:.2f}**"]
    row(*cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="0 checks the losses alone")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    columns = ["images", "first loss", "last loss", "largest difference", "of PyTorch's layouts"]
    heading(*columns, *["primd ms", "PyTorch ms", "speed"] * bool(rounds))
    with primd.Client() as client:
        for zoom in (1, 2, 4):
            compare(client, zoom, rounds)


if __name__ == "__main__":
    main()
