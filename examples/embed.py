"""Embeds sentences with all-MiniLM-L6-v2, from token ids to unit vectors in one call.

python examples/embed.py [SENTENCE...] [--url URL]
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import primd

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH = 6, 12, 384
SENTENCES = ["The cat sat on the mat.", "A kitten rests on a small rug.", "Rates rose again."]


def minilm(w, batch, length):
    """The graph for the weights `w`, as `Client.upload` returns them."""
    g = primd.Graph()

    def dense(x, name):  # PyTorch stores the weights transposed
        weights = g.constant(w[f"{name}.weight"]).read(tag="ba")
        return g.step("matmul", src=x, weights=weights, bias=w[f"{name}.bias"])

    def norm(x, name):
        affine = {"scale": w[f"{name}.LayerNorm.weight"], "shift": w[f"{name}.LayerNorm.bias"]}
        return g.step(
            "layer_normalization", src=x, epsilon=1e-12, use_scale=True, use_shift=True, **affine
        )

    def first_rows(name, count):
        table = w[f"embeddings.{name}_embeddings.weight"]
        return g.constant(table).read(view={"dims": [count, WIDTH]})

    ids, mask = g.input("ids", [batch, length], dtype="s32"), g.input("mask", [batch, length])
    x = g.step("gather", src=w["embeddings.word_embeddings.weight"], indices=ids)
    x = norm(x + (first_rows("position", length) + first_rows("token_type", 1)), "embeddings")
    hidden = mask.apply("log").read([batch, 1, 1, length])  # 0 for a token, -inf for padding
    size = WIDTH // HEADS
    for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
        q, k, v = (dense(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
        q, v = (t.read([batch, HEADS, length, size], tag="acbd") for t in (q, v))
        k = k.read([batch, HEADS, size, length], tag="adbc")
        scores = g.step("softmax", src=g.step("matmul", src=q, weights=k) * size**-0.5 + hidden)
        heads = g.step("matmul", src=scores, weights=v, dst={"tag": "acbd"})
        attended = dense(heads.read([batch, length, WIDTH]), f"{layer}.attention.output.dense")
        x = norm(attended + x, f"{layer}.attention.output")
        inner = dense(x, f"{layer}.intermediate.dense").apply("gelu_erf")
        x = norm(dense(inner, f"{layer}.output.dense") + x, f"{layer}.output")
    # The mean's divisor would cancel in the normalization.
    total = g.step("matmul", src=mask.read([batch, 1, length]), weights=x).read([batch, WIDTH])
    return g.spec(
        vectors=total / g.step("reduction", alg="norm_lp_max", src=total, axes=[1], eps=1e-24)
    )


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
        vectors = client.create(minilm(weights, *tokens["ids"].shape))(tokens)["vectors"]
    for sentence, cosines in zip(options.sentences, vectors @ vectors.T, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), sentence)


if __name__ == "__main__":
    main()
