"""The problems that primd and oneDNN are compared on."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    spec: Json
    bound: tuple[str, ...] = ()  # packed ahead of time, by both


def eltwise(alg: str) -> Json:
    return {"kind": "eltwise", "alg": alg}


def add(mask: int) -> Json:
    return {"kind": "binary", "alg": "add", "mask": mask}


def dense(name: str, m: int, k: int, n: int, *post_ops: Json) -> Case:
    spec = {"kind": "matmul", "src": [m, k], "weights": [k, n], "bias": [n], "post_ops": post_ops}
    return Case(f"{name} {m}x{k}x{n}", spec, ("weights",))


def attention(name: str, heads: int, m: int, k: int, n: int, tag: str) -> Case:
    weights = {"dims": [heads, k, n], "tag": tag}
    spec = {"kind": "matmul", "src": [heads, m, k], "weights": weights}
    return Case(f"{name} {heads}x{m}x{k}x{n}", spec)


GELU, RELU, RESIDUAL = eltwise("gelu_erf"), eltwise("relu"), add(3)

MATMUL = [
    dense("BERT up + gelu", 128, 768, 3072, GELU),
    dense("BERT down + residual", 128, 3072, 768, RESIDUAL),
    dense("BERT qkv", 384, 768, 2304),
    dense("ViT up + gelu", 197, 768, 3072, GELU),
    dense("ViT out + residual", 197, 768, 768, RESIDUAL),
    dense("MiniLM up + gelu", 32, 384, 1536, GELU),
    dense("MiniLM out + residual", 132, 384, 384, RESIDUAL),
    attention("BERT scores", 12, 128, 64, 128, "acb"),
    attention("ViT context", 12, 197, 197, 64, "abc"),
    dense("decode + gelu", 1, 768, 3072, GELU),
    dense("classifier", 1, 2048, 1000),
    dense("ragged + relu", 77, 333, 1001, RELU),
    dense("small + relu", 17, 129, 65, RELU),
    dense("square", 1024, 1024, 1024),
]

GROUPS = {"matmul": MATMUL}
