"""One row times weights too large for the cache: `python -m benchmarks.narrow_weights`.

The ceiling is the fastest bare read of as many bytes as the 8-bit weights have, in the same run.
"""

import argparse
from functools import partial

from benchmarks.ceilings import plain_reads
from benchmarks.timing import heading, interleaved, row
from primd.engine.catalog import describe
from primd.engine.cpu.jit.isa import best_isa
from primd.engine.engine import Engine
from primd.engine.layout.buffers import Constant
from primd.engine.workbench.samples import sample_inputs

_GROUPS = "per_ocic:f16:32x1"
_ZERO_POINTS = "--attr-zero-points=wei:per_ocic:u4:32x1"
CASES = {
    "bf16": "--dt=f32:bf16:f32",
    "s8, a scale for each column": "--dt=f32:s8:f32 --attr-scales=wei:per_oc",
    "s8 in groups of 32": f"--dt=f32:s8:f32 --attr-scales=wei:{_GROUPS}",
    "s8 with u8 src": "--dt=u8:s8:f32 --attr-scales=wei:per_oc",
    "f8_e4m3": "--dt=f32:f8_e4m3:f32 --attr-scales=wei:per_oc",
    "s4 in groups of 32": f"--dt=f32:s4:f32 --attr-scales=wei:{_GROUPS}",
    "u4 with zero points": f"--dt=f32:u4:f32 --attr-scales=wei:{_GROUPS} {_ZERO_POINTS}",
    "f4_e2m1 with e8m0": "--dt=f32:f4_e2m1:f32 --attr-scales=wei:per_ocic:e8m0:32x1",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--shape", type=int, nargs=2, default=[4096, 65536], metavar=("K", "N"))
    parser.add_argument("--isa")
    options = parser.parse_args()
    engine, (k, n) = Engine(best_isa(options.isa)), options.shape
    reads = {f"read {i}": x for i, x in enumerate(plain_reads(engine, k * n))}
    heading("weights", "MB", "ms", "GB/s", "of the read bandwidth")
    for name, flags in CASES.items():
        problem = describe({"problem": f"--matmul {flags} 1x{k}:{k}x{n}"})
        inputs = sample_inputs(problem)
        bound = {x: Constant(inputs.pop(x), name + x) for x in list(inputs) if x != "src"}
        nbytes = sum(x.array.nbytes for x in bound.values())
        spec = {**problem.document, "constants": {x: y.key for x, y in bound.items()}}
        primitive = engine.build(describe(spec), bound)
        run = partial(primitive.program.run, primitive.arguments(inputs))
        times = interleaved({"ours": run, **reads}, options.rounds)
        ours = times.pop("ours")
        share = nbytes / ours / (k * n / min(times.values()))
        row(name, round(nbytes / 1e6), ours, nbytes / ours / 1e6, f"{share:.0%}")


if __name__ == "__main__":
    main()
