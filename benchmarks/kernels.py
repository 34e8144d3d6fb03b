"""primd's engine beside oneDNN: `python -m benchmarks.kernels [GROUP ...]`.

Both run in this process with the same threads, on the same inputs, into buffers that already exist.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import chart, onednn
from benchmarks.onednn_backward import OneDnnBackward, OneDnnMatmulBackward
from benchmarks.problems import GROUPS, MORE_GROUPS, Case
from benchmarks.random_problems import random_groups
from benchmarks.shape_files import sampled_layers
from benchmarks.timing import geomean, heading, interleaved, row
from benchmarks.training_problems import TRAINING_GROUPS
from primd.engine.catalog import describe, expected, operations
from primd.engine.cpu.jit.isa import AMX
from primd.engine.engine import Engine
from primd.engine.ir.problem import Problem
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array
from primd.engine.reference.layouts import logical
from primd.engine.reference.rounding import mismatches
from primd.engine.workbench.ceilings import fma_loop, plain_copy
from primd.engine.workbench.samples import sample_inputs
from primd.service.settings import Settings

_MEMORY_BOUND = ("streaming", "normalization", "backward_others")
_PEAK_OPERATIONS = 2 * 10**8
_CAP = 3  # so that one slow path of oneDNN's cannot buy the mean


def ours(
    engine: Engine, case: Case, inputs: Mapping[str, Array]
) -> tuple[Callable[[], None], list[Array]]:
    constants = {
        name: Constant(inputs[name], f"{case.name} {name}") for name in case.bound if name in inputs
    }
    problem = describe({**case.spec, "constants": {n: c.key for n, c in constants.items()}})
    primitive = engine.create(problem, constants).primitive
    arrays = primitive.arguments({n: x for n, x in inputs.items() if n not in constants})
    return partial(primitive.program.run, arrays), arrays[-len(problem.outputs) :]


def check(
    problem: Problem[Any], inputs: Mapping[str, Array], own: list[Array], peer: Mapping[str, Array]
) -> str:
    """Stops if primd breaks its contract. Returns a remark if oneDNN's result is far off."""
    remark = ""
    reference = expected(problem, inputs)
    for (name, md), output in zip(problem.outputs.items(), own, strict=True):
        if mismatches(reference[name], logical(md, output), md.dtype).any():
            sys.exit(f"primd's {name} is wrong for {problem.document}")
        lenient = reference[name]._replace(error=100 * reference[name].error + 1e-4)
        if mismatches(lenient, logical(md, peer[name]), md.dtype).any():
            remark = " (wrong result)"
    return remark


def best_of_onednn(
    case: Case, problem: Problem[Any], inputs: Mapping[str, Array]
) -> onednn.OneDnn | onednn.OneDnnSplit | OneDnnMatmulBackward:
    """On the given layouts, or on its own with reorders around it: whichever is faster."""
    if problem.spec.kind == "split":
        return onednn.OneDnnSplit(problem, inputs)
    if problem.forward and problem.spec.kind == "matmul":
        return OneDnnMatmulBackward(problem, inputs)
    peer_of = OneDnnBackward if problem.forward else onednn.OneDnn
    choices = {str(free): free for free in ((), case.free)}
    peers = {name: peer_of(problem, inputs, case.bound, free) for name, free in choices.items()}
    times = interleaved({name: peer.run for name, peer in peers.items()}, len(peers))
    return peer_of(problem, inputs, case.bound, choices[min(times, key=times.__getitem__)])


def copy_of(engine: Engine, problem: Problem[Any]) -> Callable[[], None]:
    """The C library's copy of as many bytes as `problem` reads and writes, on the same threads."""
    touched = (*problem.inputs.values(), *problem.outputs.values())
    return plain_copy(engine, sum(md.count * md.dtype.size for md in touched) // 2)


def measure(engine: Engine, group: str, case: Case, rounds: int) -> float:
    problem = describe(case.spec)
    inputs = sample_inputs(problem)
    run, outputs = ours(engine, case, inputs)
    peer = best_of_onednn(case, problem, inputs)
    run()
    peer.run()
    remark = check(problem, inputs, outputs, peer.outputs)
    if group in _MEMORY_BOUND:
        ceiling, scale = copy_of(engine, problem), 1.0
    else:
        ceiling, scale = fma_loop(engine, _PEAK_OPERATIONS), operations(problem) / _PEAK_OPERATIONS
    times = interleaved({"primd": run, "oneDNN": peer.run, "ceiling": ceiling}, rounds)
    ratio = times["oneDNN"] / times["primd"]
    cells = [times["primd"], times["oneDNN"], peer.impl + remark, f"**{ratio:.2f}**"]
    cells.append(f"{scale * times['ceiling'] / times['primd']:.0%}")
    if group == "matmul":
        bare = partial(np.matmul, *(logical(problem[n], inputs[n]) for n in ("src", "weights")))
        pause = 0.15  # OpenBLAS spins for longer
        pair = interleaved({"primd": run, "NumPy": bare}, 3, pause)
        cells.append(f"{pair['NumPy'] / pair['primd']:.2f}")
    row(case.name, *cells)
    return ratio


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    named, more = ", ".join(GROUPS), ", ".join(MORE_GROUPS | TRAINING_GROUPS)
    parser.add_argument("groups", nargs="*", help=f"any of {named} (the default), or {more}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="run just the problems whose name has this")
    parser.add_argument("--seed", type=int, help="run random shapes instead of the named ones")
    parser.add_argument(
        "--shapes", type=Path, help="sample real layers from this tests/benchdnn/inputs folder"
    )
    parser.add_argument("--count", type=int, default=100, help="of those layers")
    parser.add_argument("--chart", type=Path, help="also draw the ratios, into this SVG file")
    return parser.parse_args()


def _chosen_groups(options: argparse.Namespace) -> dict[str, list[Case]]:
    if options.shapes:
        return {"layers": sampled_layers(options.shapes, options.count, options.seed or 0)}
    named = GROUPS | MORE_GROUPS | TRAINING_GROUPS
    groups = named if options.seed is None else random_groups(options.seed)
    return {name: groups[name] for name in options.groups or GROUPS}


def main() -> None:
    options = _options()
    if not onednn.LIBRARY.exists():
        sys.exit(onednn.ABSENT)
    engine = Settings().engine()
    threads, isa = engine.machine.threads, engine.machine.isa
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if isa.name == "avx2":  # so that PRIMD_MAX_ISA caps both sides
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2_VNNI" if isa.extras else "AVX2"
    elif isa.name == "avx512" and AMX not in isa.extras:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_FP16"
    print(
        f"{isa.name} {' '.join(isa.extras)}, {threads} threads, oneDNN {onednn.library().version}"
    )
    every = {}
    for group, listed in _chosen_groups(options).items():
        cases = [case for case in listed if options.only in case.name]
        if not cases:
            continue
        ceiling = "of a copy" if group in _MEMORY_BOUND else "of f32 peak"
        columns = ["primd ms", "oneDNN ms", "oneDNN's kernel", "speed", ceiling]
        heading(group, *columns, *["vs NumPy"] * (group == "matmul"))
        ratios = [measure(engine, group, case, options.rounds) for case in cases]
        summarize(group, ratios)
        every[group] = ratios
    summarize("all", [ratio for ratios in every.values() for ratio in ratios])
    if options.chart:
        options.chart.write_text(chart.dots(every))


def summarize(name: str, ratios: list[float]) -> None:
    capped = geomean(min(ratio, _CAP) for ratio in ratios)
    print(f"\n{name}: geomean {capped:.2f} (ratios capped at {_CAP}), worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
