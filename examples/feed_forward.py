"""One feed-forward block of all-MiniLM-L6-v2, on its real weights.

python examples/feed_forward.py [URL]      # without a URL, on an embedded server
"""

import math
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import primd

TOKENS, WIDTH, HIDDEN = 128, 384, 1536
UP, DOWN = "encoder.layer.0.intermediate.dense", "encoder.layer.0.output.dense"


def dense(layer, stored, k, n, post_op):
    return {
        "kind": "matmul",
        "src": [TOKENS, k],
        "weights": {"dims": [k, n], "tag": "ba"},  # PyTorch stores them as [n, k]
        "post_ops": [post_op],
        "constants": {"weights": stored[f"{layer}.weight"].id, "bias": stored[f"{layer}.bias"].id},
    }


def with_numpy(path, x):
    w = load_file(path)
    h = x.astype(np.float64) @ w[f"{UP}.weight"].T + w[f"{UP}.bias"]
    h *= (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2
    return h @ w[f"{DOWN}.weight"].T + w[f"{DOWN}.bias"] + x


def main(url=None):
    path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    x = np.random.default_rng(0).standard_normal((TOKENS, WIDTH), np.float32)
    with primd.Client(url) as client:
        stored = client.upload(path)
        up = dense(UP, stored, WIDTH, HIDDEN, {"kind": "eltwise", "alg": "gelu_erf"})
        down = dense(DOWN, stored, HIDDEN, WIDTH, {"kind": "binary", "alg": "add", "mask": 3})

        hidden = client.create(up)(src=x)
        y = client.create(down)({"post_op.0.src1": x}, src=hidden["dst"])
        print(*hidden.verbose, *y.verbose, sep="\n")

        expected = with_numpy(path, x)
        np.testing.assert_allclose(y["dst"], expected, rtol=1e-5, atol=1e-4)
        print(f"agrees with NumPy in float64 to {np.abs(y['dst'] - expected).max():.1e}")

        for name, spec in (("matmul + bias + gelu", up), ("matmul + bias + residual", down)):
            report = client.compare(spec)
            fused, chained = (report[form]["median_ms"] for form in ("fused", "chained"))
            print(f"{name}: fused {fused:.3f} ms, chained {chained:.3f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
