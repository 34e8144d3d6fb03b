"""Seeded random shapes, which no rule was tuned on."""

import math
import random

from benchmarks import problems
from benchmarks.problems import GELU, RELU, RESIDUAL, Case

_EACH = 6


def random_groups(seed: int) -> dict[str, list[Case]]:
    rng = random.Random(seed)

    def between(low: int, high: int, multiple: int = 1) -> int:
        return (
            max(round(math.exp(rng.uniform(math.log(low), math.log(high))) / multiple), 1)
            * multiple
        )

    def image() -> list[int]:
        """Of 1 to 15 MB."""
        channels, size = between(16, 512, 4), between(10, 80)
        return [
            math.ceil(between(250_000, 3_000_000) / (channels * size * size)),
            channels,
            size,
            size,
        ]

    def dense() -> Case:
        size = (between(8, 600), between(64, 2500), between(64, 2500))
        return problems.dense("dense", *size, rng.choice([GELU, RELU, RESIDUAL]))

    def convolution(tag: str) -> Case:
        channels = (between(16, 384, 8), between(7, 48), between(16, 384, 8))
        return problems.convolution(
            "conv", tag, between(1, 4), *channels, rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 2])
        )

    def streaming(index: int) -> Case:
        dims = image()
        if index % 3 == 0:
            alg = rng.choice(["relu", "exp", "gelu_tanh", "logistic", "hardswish"])
            return problems.unary(alg, "eltwise", dims, alg=alg)
        if index % 3 == 1:
            return problems.binary(f"add {dims}", dims, rng.choice([dims, [1, dims[1], 1, 1]]))
        return problems.reorder(dims, *rng.sample(["nchw", "nhwc", "nChw8c"], 2))

    def normalization(index: int) -> Case:
        kind = ("batch_normalization", "layer_normalization", "softmax", "pooling")[index % 4]
        if kind in ("layer_normalization", "softmax"):
            return problems.unary(kind, kind, [between(300, 3000), between(100, 2000)])
        window = {
            "alg": rng.choice(["max", "avg_exclude_padding"]),
            "kernel": rng.choice([2, 3]),
            "strides": 2,
        }
        return problems.unary(kind, kind, image(), "nhwc", **(window if kind == "pooling" else {}))

    return {
        "matmul": [dense() for _ in range(_EACH)],
        "streaming": [streaming(index) for index in range(_EACH)],
        "convolution": [convolution(tag) for tag in ("nhwc", "nchw") * (_EACH // 2)],
        "normalization": [normalization(index) for index in range(_EACH)],
        "int8": [
            problems.quantized(case)
            for _ in range(_EACH // 2)
            for case in (dense(), convolution("nhwc"))
        ],
    }
