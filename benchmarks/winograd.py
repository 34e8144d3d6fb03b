"""Winograd beside primd's own direct convolution: `python -m benchmarks.winograd`."""

from dataclasses import replace

from benchmarks.kernels import ours
from benchmarks.problems import convolution
from benchmarks.timing import geomean, heading, interleaved, row
from primd.engine.catalog import describe
from primd.engine.workbench.samples import sample_inputs
from primd.service.settings import Settings

_ROUNDS = 9
_ALGS = ("winograd", "auto")
RESNET_3X3 = [
    convolution("ResNet", "nhwc", batch, channels, size, channels, 3)
    for batch in (1, 8)
    for channels, size in ((64, 56), (128, 28), (256, 14), (512, 7))
]


def main() -> None:
    engine, speeds = Settings().engine(), []
    heading(f"layer, on {engine.machine.isa.name}", "direct ms", *(f"speed of {x}" for x in _ALGS))
    for case in RESNET_3X3:
        inputs = sample_inputs(describe(case.spec))
        runs = {
            alg: ours(engine, replace(case, spec={**case.spec, "alg": alg}), inputs)[0]
            for alg in ("direct", *_ALGS)
        }
        times = interleaved(runs, _ROUNDS)
        speeds.append([times["direct"] / times[alg] for alg in _ALGS])
        row(case.name, times["direct"], *speeds[-1])
    row("geomean", "", *map(geomean, zip(*speeds, strict=True)))


if __name__ == "__main__":
    main()
