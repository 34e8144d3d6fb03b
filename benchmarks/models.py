"""Whole models over HTTP, beside ONNX Runtime and PyTorch: `python -m benchmarks.models`.

It fails if a result is wrong. With `--rounds 0` it checks the results and times nothing.
"""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.memory import watch_peak
from benchmarks.model_peers import minilm_peers, resnet_peers
from benchmarks.timing import heading, interleaved, row
from examples import embed, resnet
from primd.engine.catalog import describe
from primd.engine.layout.dtypes import Array
from tests.servers import Server

_TEXT = "Kernels that fuse their post-ops read and write each element of memory just once."


def inputs_for(model: str, batch: int) -> dict[str, Array]:
    if model == embed.MODEL:  # 128 tokens in the longest sentence, and the others padded
        tokens = embed.tokenized([_TEXT * (8 - i) for i in range(batch)])
        return {name: np.ascontiguousarray(x[:, :128]) for name, x in tokens.items()}
    return {"images": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def live_activations(spec: dict[str, object]) -> int:
    """The most bytes that the graph's values need at once, were its steps run as written."""
    problem = describe(spec)
    last = {name: i for i, step in enumerate(problem.steps) for name in step.args.values()}
    live, most = {name: md.nbytes for name, md in problem.free_inputs.items()}, 0
    for index, (step, names, _) in enumerate(problem.steps):
        live |= {names[n]: md.nbytes for n, md in step.outputs.items() if n in names}
        most = max(most, sum(live.values()))
        live = {name: size for name, size in live.items() if last[name] > index}
    return most


def measure(server: Server, model: str, batch: int, rounds: int, alg: str) -> None:
    path, inputs = hf_hub_download(model, "model.safetensors"), inputs_for(model, batch)
    is_text = model == embed.MODEL
    with server.client(verbose="none") as client:
        peak_so_far = watch_peak(server.process.pid)
        weights = client.upload(path)
        primitive = client.create(embed.minilm(weights) if is_text else resnet.resnet(weights, alg))
        (ours,) = primitive(inputs).values()
        peak = peak_so_far()
        weight_bytes = sum(4 * math.prod(tensor.shape) for tensor in weights.values())
        dims = {"batch": batch} | ({"length": inputs["ids"].shape[1]} if is_text else {})
        activations = live_activations({**primitive.description["spec"], "dims": dims})
        budget = (2 * weight_bytes + activations) / 1e6
        peers = (minilm_peers if is_text else resnet_peers)(path, inputs, client.info()["threads"])
        if is_text:
            cosine = (ours.astype("f8") * peers["ONNX Runtime"](inputs)).sum(1).min()
            assert cosine >= 0.99999, cosine
            agreement = f"cosine {cosine:.7f}"
        else:
            error = np.abs(ours - peers["PyTorch"](inputs)).max()
            assert error <= 1e-3, error
            agreement = f"logits within {error:.0e}"
        cells: list[object] = ["-"] * 5
        if rounds:
            runs = {
                name: partial(run, inputs) for name, run in {"primd": primitive, **peers}.items()
            }
            own, *others = interleaved(runs, rounds, pause=0.15).values()
            cells = [own, *others, *(f"**{own / other:.2f}**" for other in others)]
        row(model.partition("/")[2], batch, *cells, agreement, f"{peak:.0f} of {budget:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="run just the models whose name has this")
    parser.add_argument("--alg", default="auto", help="of the convolutions")
    options = parser.parse_args()
    times = ("primd ms", "ONNX Runtime ms", "PyTorch ms", "time / ORT", "time / PyTorch")
    heading("model", "batch", *times, "agreement", "peak MB of budget")
    for model in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", embed.MODEL):
        for batch in (1, 8) if options.only in model else ():
            with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
                measure(server, model, batch, options.rounds, options.alg)


if __name__ == "__main__":
    main()
