"""What fusing one `add` gains over running it afterwards: `python -m benchmarks.fusion`."""

from benchmarks.problems import RELU, add, laid_out
from benchmarks.timing import heading, row
from primd.engine.catalog import describe
from primd.engine.workbench.measure import Trial
from primd.service.settings import Settings

_STEPS = 200
_DIMS = [8, 64, 56, 56]
_PRODUCERS = {
    "relu, nchw": {**RELU, "src": _DIMS},
    "relu, nhwc": {**RELU, "src": laid_out(_DIMS, "nhwc"), "dst": {"tag": "nhwc"}},
    "matmul, K = 64": {"kind": "matmul", "src": [8, 64, 56, 64], "weights": [64, 56]},
}


def main() -> None:
    engine = Settings().engine()
    heading("strategy", "mask", *_PRODUCERS)
    for mask in (0, 1, 2, 3, 8, 9, 12, 13, 14, 15):
        gains = []
        for spec in _PRODUCERS.values():
            problem = describe({**spec, "post_ops": [add(mask)]})
            trial = Trial(engine, problem, {})
            gains.append(f"{trial.compare(trial.fused(), trial.chained(), 250).speedup:.2f}")
        row(problem.broadcasts["post_op.0.src1"], mask, *gains)
    heading("a graph of tiny steps", "microseconds a step")
    steps = [{**RELU, "args": {"src": f"v{i}", "dst": f"v{i + 1}"}} for i in range(_STEPS)]
    graph = {"kind": "graph", "inputs": {"v0": [8]}, "steps": steps, "outputs": [f"v{_STEPS}"]}
    trial = Trial(engine, describe({**graph, "fuse": False}), {})
    row(f"{_STEPS}, unfused", 1e3 * trial.benchmark(trial.as_given(), 100).median_ms / _STEPS)


if __name__ == "__main__":
    main()
