"""A seeded sample of the real networks' layers that benchdnn lists in its `shapes_*` files."""

import random
import re
from pathlib import Path

from benchmarks.problems import Case
from primd.engine.catalog import describe, operations
from primd.schemas.errors import Refusal

# The other files hold shapes that were made up to reach corner cases.
_NETWORKS = re.compile(
    "a3c|alexnet|bert|cosmictagger|deepbench_inference|dense?net|dlrm|efficientdet|g[mn]{2}t"
    "|googlenet|i3d|llama|mobilenet|movinet|ncf|pointnet|rcnn|resne|rnn_t|segnet|ssd"
    "|stable_diffusion|transformer|unet|vgg|vit|wavenet|wd|x3d|xception|yolo"
)
# Images are channels-last, which is what oneDNN picks for itself.
_OPTIONS = {
    "conv": "--dir=FWD_B --stag=axb --dtag=axb",
    "ip": "--dir=FWD_B",
    "matmul": "",
    "pool": "--dir=FWD_I --tag=axb",
    "bnorm": "--dir=FWD_I --tag=axb --flags=GCH",
}
_MINIBATCH = 2  # benchdnn's default
_MAX_OPERATIONS, _MAX_BYTES = 2 * 10**10, 200 << 20  # or the float64 reference takes minutes


def sampled_layers(inputs: Path, count: int, seed: int) -> list[Case]:
    """`inputs` is tests/benchdnn/inputs of a checkout of oneDNN."""
    layers = [
        (driver, path.name.removeprefix("shapes_"), line)
        for driver in _OPTIONS
        for path in sorted((inputs / driver).glob("shapes_*"))
        if _NETWORKS.search(path.name) and not re.search("converted|fused", path.name)
        for line in map(str.strip, path.read_text().splitlines())
        if line and not line.startswith(("#", "-"))
    ]
    random.Random(seed).shuffle(layers)
    cases: dict[str, Case] = {}
    for driver, network, line in layers:
        shape = re.sub(r'_?n".*', "", line.split()[0])
        batch = f"--mb={_MINIBATCH}" * (driver not in ("ip", "matmul"))
        try:
            problem = describe({"problem": f"--{driver} {_OPTIONS[driver]} {batch} {shape}"})
        except Refusal as refusal:
            print(f"skipped {network} {shape}: {refusal}")
            continue
        nbytes = sum(md.nbytes for md in (problem.inputs | problem.outputs).values())
        if operations(problem) <= _MAX_OPERATIONS and nbytes <= _MAX_BYTES:
            has_weights = "weights" in problem.inputs and problem["weights"].rank != 3
            bound = ("weights",) if has_weights or driver == "conv" else ()
            free = ("src", "dst") if driver == "conv" else ()
            case = Case(f"{network} {driver} {shape}", dict(problem.document), bound, free)
            cases.setdefault(problem.id, case)
        if len(cases) == count:
            break
    return list(cases.values())
