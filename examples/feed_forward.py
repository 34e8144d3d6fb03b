"""One feed-forward block of all-MiniLM-L6-v2, on its real weights.

python examples/feed_forward.py [URL]      # without a URL, in this process
"""

import math
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import primd

TOKENS, WIDTH = 128, 384
UP, DOWN = "encoder.layer.0.intermediate.dense", "encoder.layer.0.output.dense"


def block(x, w, gelu):
    """The same lines serve NumPy's arrays and a graph's values."""
    h = gelu(x @ w[f"{UP}.weight"].T + w[f"{UP}.bias"])
    return h @ w[f"{DOWN}.weight"].T + w[f"{DOWN}.bias"] + x


def exact_gelu(h):
    return h * (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2


def main(url=None):
    w = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))
    x = np.random.default_rng(0).standard_normal((TOKENS, WIDTH), np.float32)
    g = primd.Graph()
    spec = g.spec(y=block(g.input("x", x.shape), w, lambda h: h.apply("gelu_erf")))
    with primd.Client(url, in_process=url is None) as client:
        result = client.create(spec)(x=x)
        print(*result.verbose, sep="\n")  # two matmuls, with the rest as their post-ops

        expected = block(x.astype(np.float64), w, exact_gelu)
        np.testing.assert_allclose(result["y"], expected, rtol=1e-5, atol=1e-4)
        print(f"agrees with NumPy in float64 to {np.abs(result['y'] - expected).max():.1e}")

        report = client.compare(spec)
        fused, chained = (report[form]["median_ms"] for form in ("fused", "chained"))
        print(f"fused {fused:.3f} ms, step by step {chained:.3f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
