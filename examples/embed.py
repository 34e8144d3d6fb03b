"""Embeds sentences with all-MiniLM-L6-v2, from token ids to unit vectors in one call.

python examples/embed.py [SENTENCE...] [--url URL]
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import primd

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS = 6, 12
SENTENCES = ["The cat sat on the mat.", "A kitten rests on a small rug.", "Rates rose again."]


def minilm(stored):
    """The graph, for any batch and length. `stored` is what `Client.upload` returns."""
    g = primd.Graph()
    w = {name: g.constant(tensor) for name, tensor in stored.items()}

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        affine = {"scale": w[f"{name}.LayerNorm.weight"], "shift": w[f"{name}.LayerNorm.bias"]}
        return g.step(
            "layer_normalization", src=x, epsilon=1e-12, use_scale=True, use_shift=True, **affine
        )

    def attention(x, mask_bias, name):
        batch, length, width = x.shape
        q, k, v = (
            dense(x, f"{name}.self.{part}").reshape(batch, length, HEADS, -1).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = q @ k.mT * (width // HEADS) ** -0.5 + mask_bias[:, None, None]
        context = g.step("softmax", src=scores) @ v
        return dense(context.swapaxes(1, 2).reshape(x.shape), f"{name}.output.dense")

    ids = g.input("ids", ["batch", "length"], dtype="s32")
    mask = g.input("mask", ["batch", "length"])
    words, positions, types = (
        w[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    x = norm(words[ids] + (positions[: ids.shape[1]] + types[0]), "embeddings")
    mask_bias = mask.apply("log")  # 0 for a token, -inf for padding
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        x = norm(attention(x, mask_bias, f"{layer}.attention") + x, f"{layer}.attention.output")
        inner = dense(x, f"{layer}.intermediate.dense").apply("gelu_erf")
        x = norm(dense(inner, f"{layer}.output.dense") + x, f"{layer}.output")
    total = (mask[:, None] @ x)[:, 0]  # the mean's divisor would cancel in the normalization
    l2_norm = g.step("reduction", alg="norm_lp_max", src=total, axes=[1], eps=1e-24)
    return g.spec(vectors=total / l2_norm)


def tokenized(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    return {
        "ids": np.int32([e.ids for e in encoded]),
        "mask": np.float32([e.attention_mask for e in encoded]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--url", help="a running server; by default, an embedded one")
    options = parser.parse_args()
    tokens = tokenized(options.sentences)
    with primd.Client(options.url) as client:
        weights = client.upload(hf_hub_download(MODEL, "model.safetensors"))
        vectors = client.create(minilm(weights))(tokens)["vectors"]
    for sentence, cosines in zip(options.sentences, vectors @ vectors.T, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), sentence)


if __name__ == "__main__":
    main()
