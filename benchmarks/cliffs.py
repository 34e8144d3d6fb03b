"""Hunts for variants that are 3 times slower than a plain problem: `python -m benchmarks.cliffs`.

Each variant changes one thing: a layout, a dtype, a mask or a post-op.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.problems import RELU, Json, add, eltwise, laid_out
from benchmarks.timing import heading, row
from primd.engine.catalog import describe
from primd.engine.engine import Engine
from primd.engine.workbench.measure import Trial
from primd.service.settings import Settings

_CLIFF = 3
_nhwc = partial(laid_out, [4, 64, 56, 56], "nhwc")
_IMAGE = {"src": _nhwc(), "dst": {"tag": "nhwc"}}
_PLAIN: dict[str, Json] = {
    "relu": {**RELU, **_IMAGE},
    "matmul": {"kind": "matmul", "src": laid_out([4, 128, 256], "abc"), "weights": [256, 256]},
    "convolution": {"kind": "convolution", **_IMAGE, "weights": [64, 64, 1, 1]},
    "depthwise": {"kind": "convolution", **_IMAGE, "weights": [64, 1, 3, 3], "groups": 64},
    "pooling": {"kind": "pooling", **_IMAGE, "alg": "max", "kernel": 3, "strides": 2},
    "batch norm": {"kind": "batch_normalization", **_IMAGE},
    "layer norm": {"kind": "layer_normalization", "src": laid_out([8, 128, 768], "abc")},
    "softmax": {"kind": "softmax", "src": laid_out([48, 128, 128], "abc")},
    "reduction": {"kind": "reduction", **_IMAGE, "alg": "sum", "axes": [2, 3]},
}


def variants(spec: Json) -> Iterator[tuple[str, Json]]:
    src, dst, rank = spec["src"], spec.get("dst", {}), len(spec["src"]["dims"])
    for tag in ("nchw", "nChw8c") if rank == 4 else ("acb", "aBc8b"):
        yield f"src {tag}", {**spec, "src": {**src, "tag": tag}}
        yield f"dst {tag}", {**spec, "dst": {"tag": tag}}
        yield f"both {tag}", {**spec, "src": {**src, "tag": tag}, "dst": {"tag": tag}}
    for dtype in ("bf16", "f16", "s8"):
        yield dtype, {**spec, "src": {**src, "dtype": dtype}, "dst": {**dst, "dtype": dtype}}
    for mask in (2, 2**rank - 1, 2**rank - 3, 2 ** (rank - 1)):
        yield f"add mask {mask}", {**spec, "post_ops": [add(mask)]}
    yield "gelu", {**spec, "post_ops": [eltwise("gelu_erf")]}


def milliseconds(engine: Engine, spec: Json) -> float:
    trial = Trial(engine, describe(spec), {})
    return trial.benchmark(trial.as_given(), 20).min_ms


def main() -> None:
    engine, count = Settings().engine(), 0
    heading("problem", f"variants over {_CLIFF} times slower")
    for name, spec in _PLAIN.items():
        plain = milliseconds(engine, spec)
        ratios = {
            change: milliseconds(engine, variant) / plain for change, variant in variants(spec)
        }
        row(
            name,
            ", ".join(f"{change} ({x:.1f})" for change, x in ratios.items() if x > _CLIFF)
            or "none",
        )
        count += len(ratios)
    print(f"\n{count} variants")


if __name__ == "__main__":
    main()
