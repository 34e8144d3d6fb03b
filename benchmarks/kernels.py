"""primd's engine beside oneDNN: `python -m benchmarks.kernels [GROUP ...]`.

Both run in this process with the same threads, on the same inputs, into buffers that already exist.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks import onednn
from benchmarks.problems import GROUPS, Case
from benchmarks.timing import geomean, heading, interleaved, row
from engine.core.dtypes import Array
from engine.core.plan import Constant
from engine.core.problem import Problem
from engine.engine import Engine, describe, operations
from engine.primitives import KINDS
from engine.reference.evaluate import evaluate, mismatches
from engine.reference.layouts import logical
from engine.samples import sample_inputs
from service.settings import Settings


def ours(
    engine: Engine, case: Case, inputs: Mapping[str, Array]
) -> tuple[Callable[[], None], list[Array]]:
    constants = {name: Constant(inputs[name], f"{case.name} {name}") for name in case.bound}
    problem = describe({**case.spec, "constants": {n: c.key for n, c in constants.items()}})
    primitive = engine.create(problem, constants).primitive
    arrays = primitive.arguments({n: x for n, x in inputs.items() if n not in constants})
    return partial(primitive.program.run, arrays), arrays[-len(problem.outputs) :]


def check(
    problem: Problem[Any], inputs: Mapping[str, Array], own: list[Array], peer: Mapping[str, Array]
) -> str:
    """Stops if primd breaks its contract. Returns a remark if oneDNN's result is far off."""
    remark = ""
    expected = evaluate(problem, KINDS[problem.spec.kind].reference, inputs)
    for (name, md), output in zip(problem.outputs.items(), own, strict=True):
        if mismatches(expected[name], logical(md, output), md.dtype).any():
            sys.exit(f"primd's {name} is wrong for {problem.document}")
        lenient = expected[name]._replace(error=100 * expected[name].error + 1e-4)
        if mismatches(lenient, logical(md, peer[name]), md.dtype).any():
            remark = " (wrong result)"
    return remark


def measure(engine: Engine, case: Case, rounds: int) -> float:
    problem = describe(case.spec)
    inputs = sample_inputs(problem)
    run, outputs = ours(engine, case, inputs)
    peer = onednn.OneDnn(problem, inputs, case.bound)
    run()
    peer.run()
    remark = check(problem, inputs, outputs, peer.outputs)
    times = interleaved({"primd": run, "oneDNN": peer.run}, rounds)
    bare = partial(np.matmul, *(logical(problem[n], inputs[n]) for n in ("src", "weights")))
    pair = interleaved({"primd": run, "NumPy": bare}, 3, pause=0.15)  # OpenBLAS spins for longer
    ratio = times["oneDNN"] / times["primd"]
    gflops = operations(problem) / times["primd"] / 1e6
    row(
        case.name,
        *times.values(),
        peer.impl + remark,
        f"**{ratio:.2f}**",
        gflops,
        pair["NumPy"] / pair["primd"],
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="run just the problems whose name has this")
    options = parser.parse_args()
    if not onednn.LIBRARY.exists():
        sys.exit(onednn.ABSENT)
    engine = Settings().engine()
    threads = engine.machine.threads
    os.environ["OMP_NUM_THREADS"] = str(threads)
    print(f"{engine.machine.isa.name}, {threads} threads, oneDNN {onednn.library().version}")
    for group in options.groups or GROUPS:
        heading(group, "primd ms", "oneDNN ms", "oneDNN impl", "speed", "GFLOP/s", "x NumPy")
        cases = [case for case in GROUPS[group] if options.only in case.name]
        ratios = [measure(engine, case, options.rounds) for case in cases]
        if ratios:
            print(f"\n{group}: geomean {geomean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
