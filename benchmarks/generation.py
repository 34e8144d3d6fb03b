"""SmolLM2 over HTTP, beside transformers and llama.cpp: `python -m benchmarks.generation`.

It fails if the tokens at 16 bits are not those of transformers, or if decoding creates anything.
With `--rounds 0` it checks just that, and needs no llama.cpp.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import primd
from benchmarks.memory import megabytes
from benchmarks.timing import heading, row
from examples import generate
from primd.engine.layout.dtypes import Array
from tests.servers import Server

Generator = Callable[[Sequence[int], int], Iterator[int]]
_PROMPTS = ("Why is the sky blue?", "Write a haiku about a compiler.", "What is 17 times 23?")
_CHECKED_TOKENS, _TIMED_TOKENS, _PERPLEXITY_TOKENS = 40, 64, 1024


def check_tokens(client: primd.Client, reference: Any, tokenizer: Any) -> None:
    model = generate.load(client, 16)
    for prompt in _PROMPTS:
        ids = tokenizer.encode(generate.CHAT.format(prompt))
        wanted, cache, following = [], None, ids
        for _ in range(_CHECKED_TOKENS):
            result = reference(torch.tensor([following]), past_key_values=cache, use_cache=True)
            cache, following = result.past_key_values, [int(result.logits[0, -1].argmax())]
            wanted += following
        tokens = generate.generate(model, ids, _CHECKED_TOKENS)
        found, before = [next(tokens)], client.info()["cache"]
        found += tokens
        if found != wanted:
            raise SystemExit(f"{prompt} gives {found}, but in transformers {wanted}")
        if any(client.info()["cache"][x] != before[x] for x in ("misses", "kernels", "bytes")):
            raise SystemExit("something was created after the prompt")
    model.delete()
    print(
        f"At 16 bits, {len(_PROMPTS)} prompts give transformers' {_CHECKED_TOKENS} greedy tokens."
    )


def perplexity(logits: Array, ids: Sequence[int]) -> float:
    loss = torch.nn.functional.cross_entropy(torch.from_numpy(logits[:-1]), torch.tensor(ids[1:]))
    return float(loss.exp())


def our_logits(client: primd.Client, bits: int, ids: Sequence[int]) -> Array:
    g = primd.Graph()
    model = client.load("logits", g.spec(logits=generate.llama(g, bits, all_positions=True)))
    with model.sequence() as sequence:
        logits = sequence(ids=np.int32(ids))["logits"]
    model.delete()
    return logits


def greedy(peer: Any, ids: Sequence[int], count: int) -> Iterator[int]:
    peer.restart()
    for _ in range(count):
        ids = [int(peer.logits(ids).argmax())]
        yield ids[0]


def speeds(contenders: dict[str, Generator], prompt: list[int], rounds: int) -> dict[str, Array]:
    """Tokens a second in the prompt, and after it: medians over rounds that take turns."""
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):  # the first creates, and is dropped
        for name, tokens in contenders.items():
            time.sleep(0.1)
            times = [
                time.perf_counter(),
                *(time.perf_counter() for _ in tokens(prompt, _TIMED_TOKENS + 1)),
            ]
            found[name].append(
                (len(prompt) / (times[1] - times[0]), _TIMED_TOKENS / (times[-1] - times[1]))
            )
    return {
        name: np.array([*map(statistics.median, zip(*x[1:], strict=True))])
        for name, x in found.items()
    }


def compare(server: Server, folder: Path, text: list[int], options: argparse.Namespace) -> None:
    from benchmarks.llama_cpp_peer import LlamaCpp, model_file

    heading(
        "bits",
        "prompt tokens",
        "prompt/s",
        "llama.cpp",
        "ratio",
        "tokens/s",
        "llama.cpp",
        "ratio",
        "server MB",
    )
    with server.client() as client:
        for bits in options.bits:
            model, path = generate.load(client, bits), model_file(folder, bits)
            peers = [
                LlamaCpp(path, client.info()["threads"], flash_attention=x) for x in (False, True)
            ]
            contenders = {"primd": partial(generate.generate, model)}
            contenders |= {f"peer {i}": partial(greedy, peer) for i, peer in enumerate(peers)}
            for length in options.prompts:
                found = speeds(contenders, text[:length], options.rounds)
                ours, theirs = found.pop("primd"), np.max(list(found.values()), axis=0)
                cells = [
                    x
                    for a, b in zip(ours, theirs, strict=True)
                    for x in (round(a), round(b), a / b)
                ]
                row(bits, length, *cells, round(megabytes(server.process.pid)))
            model.delete()
            for peer in peers:
                peer.close()


def compare_perplexity(client: primd.Client, folder: Path, ids: list[int], reference: Any) -> None:
    from benchmarks.llama_cpp_peer import LlamaCpp, model_file

    heading("weights", "perplexity", "llama.cpp")
    row(
        "f32, in transformers",
        f"{perplexity(reference(torch.tensor([ids])).logits[0].numpy(), ids):.2f}",
        "",
    )
    for bits in (16, 8, 4):
        peer = LlamaCpp(model_file(folder, bits), client.info()["threads"], flash_attention=False)
        both = our_logits(client, bits, ids), np.stack([peer.logits([id]).copy() for id in ids])
        row(f"{bits} bits", *(f"{perplexity(x, ids):.2f}" for x in both))
        peer.close()


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bits", type=int, nargs="*", default=[16, 8, 4])
    parser.add_argument("--prompts", type=int, nargs="+", default=[32, 512], help="their lengths")
    parser.add_argument("--perplexity", action="store_true")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(generate.MODEL)
    reference = AutoModelForCausalLM.from_pretrained(generate.MODEL, dtype=torch.float32)
    text = tokenizer.encode(topics["execmodel"])  # from Python's manual, which every machine has
    with tempfile.TemporaryDirectory() as name, Server(Path(name)) as server:
        with server.client() as client:
            check_tokens(client, reference, tokenizer)
            if options.perplexity:
                compare_perplexity(client, Path(name), text[:_PERPLEXITY_TOKENS], reference)
        if options.rounds:
            compare(server, Path(name), text, options)


if __name__ == "__main__":
    main()
