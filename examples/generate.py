"""Streams a reply from SmolLM2. Its keys and values stay on the server, so a step sends one id.

python examples/generate.py [PROMPT] [--bits 16|8|4] [--tokens N] [--url URL]
"""

import argparse
import json
from pathlib import Path

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import primd

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, GROUP = 2048, 32
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def dense(g, x, weights, bits):
    """x @ weights.T. Below 16 bits, each group of weights has a scale that its largest sets."""
    if bits == 16:
        return g.step("inner_product", src=x, weights=weights)
    groups, low = weights.astype(np.float32).reshape(-1, GROUP), -(2 ** (bits - 1))
    peaks = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1)
    scales = (peaks / low).astype(np.float16)
    integers = np.rint(groups / np.where(scales, scales, 1)).clip(low, -low - 1)
    narrow = integers.astype(np.int8 if bits == 8 else ml_dtypes.int4).reshape(weights.shape)
    grouped = {"weights": {"mask": 3, "groups": [1, GROUP]}}
    return g.step(
        "inner_product", {"scales.weights": scales}, src=x, weights=narrow, scales=grouped
    )


def llama(g, bits, all_positions=False):
    """Adds the model to a graph. Returns the logits of the token that follows `ids`."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    w = load_file(hf_hub_download(MODEL, "model.safetensors"))
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    depth = config["hidden_size"] // heads

    ids, done = g.input("ids", ["length"], dtype="s32"), g.input("done", [1], dtype="s32")
    positions = g.step("iota", dst={"dims": ["length"], "dtype": "s32"}) + done
    g.keep(done, total := positions[-1:] + 1)
    angles = np.outer(range(CONTEXT), config["rope_theta"] ** -(np.arange(0, depth, 2) / depth))
    cos, sin = np.cos(angles), np.sin(angles)
    rotation = g.constant(np.float32([[cos, sin], [-sin, cos]]).transpose(2, 0, 1, 3))[positions]

    def norm(x, name):
        options = {"rms": True, "use_scale": True, "epsilon": config["rms_norm_eps"]}
        return g.step("layer_normalization", src=x, scale=np.float32(w[name]), **options)

    def cached(name, new):
        cache = g.input(name, [1, key_heads, CONTEXT, depth], dtype="f16")
        at = positions[None, None, :, None]
        g.keep(cache, filled := g.step("scatter", src=cache, indices=at, updates=new, axis=2))
        return filled

    def attention(x, name):
        weights = np.concatenate([w[f"{name}.{part}_proj.weight"] for part in "qkv"])
        qkv = dense(g, x, weights, bits).reshape("length", -1, 2, depth // 2)
        qk, v = qkv[:, :-key_heads], qkv[:, -key_heads:]
        qk = qk[:, :, :1] * rotation[:, :1] + qk[:, :, 1:] * rotation[:, 1:]  # rotary embedding
        qk, v = (y.reshape(1, "length", -1, depth).swapaxes(1, 2) for y in (qk, v))
        key, value = cached(f"{name}.keys", qk[:, heads:]), cached(f"{name}.values", v)
        y = g.step(
            "attention",
            query=qk[:, :heads],
            key=key,
            value=value,
            lengths=total,
            causal="bottom_right",
        )
        return dense(g, y.swapaxes(1, 2).reshape(x.shape), w[f"{name}.o_proj.weight"], bits)

    embeddings = w["model.embed_tokens.weight"]
    x = g.step("gather", src=embeddings, indices=ids, dst={"dtype": "f32"})
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        x = attention(norm(x, f"{layer}.input_layernorm.weight"), f"{layer}.self_attn") + x
        h = norm(x, f"{layer}.post_attention_layernorm.weight")
        up, gate = (
            dense(g, h, w[f"{layer}.mlp.{part}_proj.weight"], bits) for part in ("up", "gate")
        )
        x = dense(g, gate.apply("swish") * up, w[f"{layer}.mlp.down_proj.weight"], bits) + x
    x = norm(x if all_positions else x[-1:], "model.norm.weight")
    return dense(g, x, embeddings, max(bits, 8))


def load(client, bits):
    """With greedy sampling. To sample otherwise, return the logits or their `top_k`."""
    g = primd.Graph()
    best = g.step("reduction", alg="argmax", src=llama(g, bits), axes=[1])
    return client.load(f"smollm2-{bits}", g.spec(next=best[0]))


def generate(model, ids, count):
    with model.sequence() as sequence:
        for _ in range(min(count, CONTEXT - len(ids))):
            ids = sequence(ids=np.int32(ids))["next"]
            yield int(ids[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--bits", type=int, choices=(16, 8, 4), default=16, help="of the weights")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--url", help="a running server; by default, an embedded one")
    options = parser.parse_args()
    tokenizer, text = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")), DecodeStream()
    prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
    if len(prompt) >= CONTEXT:
        parser.error(f"the prompt has {len(prompt)} tokens, and the context only {CONTEXT}")
    with primd.Client(options.url) as client:
        for token in generate(load(client, options.bits), prompt, options.tokens):
            if token == tokenizer.token_to_id("<|im_end|>"):
                break
            print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
