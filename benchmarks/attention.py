"""Attention beside PyTorch's, and beside our own three steps: `python -m benchmarks.attention`."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import primd
from benchmarks.timing import geomean, heading, interleaved, row
from primd.engine.catalog import describe
from primd.engine.engine import Engine
from primd.engine.layout.dtypes import Array
from primd.engine.limits import Limits
from primd.engine.workbench.samples import sample_inputs

# Heads, key heads, depth, and whether it is causal.
MODELS = {
    "BERT": (12, 12, 64, False),
    "GPT-2": (12, 12, 64, True),
    "Llama 3": (32, 8, 128, True),
    "FLUX": (24, 24, 128, False),
}
TOKENS = (128, 512, 1024, 2048, 4096)
_SCRATCH_TOKENS = 16384


def spec_of(model: str, queries: int, keys: int) -> dict[str, Any]:
    heads, key_heads, depth, is_causal = MODELS[model]
    return {
        "kind": "attention",
        "query": [1, heads, queries, depth],
        **{name: [1, key_heads, keys, depth] for name in ("key", "value")},
        "causal": "bottom_right" if is_causal else "none",
    }


def three_steps(engine: Engine, inputs: dict[str, Array], mask: Array | None) -> Callable[[], None]:
    """With the scale and the mask as post-ops. At 5 dims, the graph is not rewritten."""
    g, (_, key_heads, _, depth) = primd.Graph(), inputs["key"].shape
    given = {name: x.reshape(1, key_heads, -1, *x.shape[2:]) for name, x in inputs.items()}
    given |= {"scale": np.float32([depth**-0.5])} | ({} if mask is None else {"mask": mask})
    x = {name: g.input(name, array.shape) for name, array in given.items()}
    scores = x["query"] @ x["key"].mT * x["scale"]
    weights = g.step("softmax", src=scores if mask is None else scores + x["mask"])
    primitive = engine.build(describe(g.spec(y=weights @ x["value"])), {})
    assert not any(",attention," in section.line for section in primitive.lines.sections)
    return partial(primitive.program.run, primitive.arguments(given))


def ratio(engine: Engine, model: str, queries: int, keys: int, rounds: int) -> float:
    primitive = engine.build(describe(spec_of(model, queries, keys)), {})
    inputs, is_causal = sample_inputs(primitive.problem), MODELS[model][3] and queries > 1
    arrays, tensors = primitive.arguments(inputs), [torch.from_numpy(x) for x in inputs.values()]
    sdpa = torch.nn.functional.scaled_dot_product_attention
    mask = np.triu(np.full((queries, keys), -np.inf, np.float32), 1) if is_causal else None
    contenders = {
        "fused": partial(primitive.program.run, arrays),
        "torch": partial(
            sdpa, *tensors, is_causal=is_causal, enable_gqa=MODELS[model][0] != MODELS[model][1]
        ),
        "steps": three_steps(engine, inputs, mask),
    }
    times = interleaved(contenders, rounds if queries < 2048 else 1)
    np.testing.assert_allclose(arrays[-1], contenders["torch"]().numpy(), atol=1e-5)
    speedup = min(times["torch"], times["steps"]) / times["fused"]
    row(model, queries, keys, *times.values(), speedup)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, engine = parser.parse_args().rounds, Engine(limits=Limits(max_scratch_bytes=8 << 30))
    torch.set_num_threads(engine.machine.threads)
    heading("heads of", "queries", "keys", "fused ms", "PyTorch", "three steps", "speed-up")
    prompts = [ratio(engine, model, n, n, rounds) for model in MODELS for n in TOKENS]
    steps = [ratio(engine, model, 1, n, rounds) for model in ("GPT-2", "Llama 3") for n in TOKENS]
    for name, ratios in (("as many queries as keys", prompts), ("one query", steps)):
        print(f"{name}: geomean {geomean(ratios):.2f}, worst {min(ratios):.2f}")
    spec = spec_of("Llama 3", _SCRATCH_TOKENS, _SCRATCH_TOKENS) | {
        "query": [1, 16, _SCRATCH_TOKENS, 128]
    }
    scratch = engine.build(describe(spec), {}).program.scratch_bytes
    print(f"scratch at {_SCRATCH_TOKENS} tokens: {scratch / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
