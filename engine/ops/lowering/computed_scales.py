"""dst's scales, where they are an output: each group's follows from its largest magnitude."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.ir.quantization import COMPUTED_SCALES
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder


@contextmanager
def computed_scales(build: Builder[Any]) -> Iterator[None]:
    """Inside, dst is f32 scratch with no scales. Afterwards it is quantized into the true dst."""
    if COMPUTED_SCALES not in build.problem.outputs:
        yield
        return
    dst, scale = build["dst"], build.chain.parameter("scales", "dst")
    scales = build.tensors.pop(COMPUTED_SCALES)
    exact = build.tensors["dst"] = build.temporary(Memory.dense(dst.md.dims))
    yield
    formula, largest = _scale_formula(build), build.problem["dst"].dtype.largest
    if not dst.md.count:
        build.stream(scales, formula.with_result(scalar(0)))
        return
    counts = build.problem.group_counts("scales", "dst")
    groups, peaks = exact, scales.reshaped(counts)
    for axis, count in reversed(list(enumerate(counts))):
        groups, peaks = groups.split_axis(axis, count), peaks.split_axis(axis, count)
    dims, magnitudes = groups.md.dims, apply("abs", load(groups))
    build.add(
        *reduce(build.machine, magnitudes, dims, range(1, len(dims), 2), Fold.max, peaks, formula)
    )
    assert scale
    x = load(exact)
    quotient = apply("select", x / scale, x, x)  # a zero stays, even if its scale is flushed to 0
    if not dst.md.dtype.is_integer:
        quotient = apply("clip", quotient, -largest, largest)
    build.stream(dst, quotient)


def _scale_formula(build: Builder[Any]) -> Expr:
    """oneDNN's, from a group's largest magnitude. Storing an e8m0 rounds down."""
    largest, dtype = build.problem["dst"].dtype.largest, build.problem[COMPUTED_SCALES].dtype
    if build.spec.scales["dst"].mode == "mx":
        return RESULT * 2.0 ** -math.floor(math.log2(largest))
    return apply("clip", RESULT / largest, dtype.least_scale, dtype.largest)
