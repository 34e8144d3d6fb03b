"""Max and average pooling."""

import math
from collections.abc import Mapping
from functools import reduce

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary, format_windows
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.geometry import Window1d
from primd.engine.ops.kind import Kind
from primd.engine.ops.pooling import plans
from primd.engine.ops.pooling.shape_rules import (
    empty_maximum,
    infer,
    is_max_of_integers,
    windows_of,
)
from primd.engine.reference.estimate import Estimate, of_sum
from primd.engine.reference.taps import taps
from primd.schemas.ops.pooling import PoolingSpec


def reference(problem: Problem[PoolingSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    src, dims = Estimate.of_input(problem, "src", x), problem["dst"].dims
    windows = windows_of(problem.spec, src.value.shape[2:])

    def pooled(values: Array, combine: np.ufunc, start: float, windows: list[Window1d]) -> Array:
        result = np.full((*values.shape[:2], *dims[2:]), start)
        for _, written, read in taps(windows, dims[2:]):
            result[written] = combine(result[written], values[read])
        return result

    if problem.spec.alg == "max":
        src = Estimate.of_operand(problem, "src", x)
        src = src.as_floats() if problem.is_quantized("src") else src
        dst = src.rearranged(lambda part: pooled(part, np.maximum, -np.inf, windows))
        if not problem.spec.allow_empty_windows:
            return {"dst": dst}
        is_s32 = is_max_of_integers(problem) and problem["src"].dtype == DType.s32
        is_empty = dst.value <= (-(2**31) if is_s32 else -np.inf)
        dst = dst if is_s32 and problem["dst"].dtype.is_integer else dst.as_floats()
        value = np.where(is_empty, empty_maximum(problem), dst.value)
        return {"dst": type(dst)(value, np.where(is_empty, 0, dst.error))}
    total, magnitude = (pooled(v, np.add, 0.0, windows) for v in (src.value, np.abs(src.value)))
    mean, count = of_sum(total, magnitude), divisors(problem)
    return {"dst": Estimate(mean.value / count, mean.error / count)}


def divisors(problem: Problem[PoolingSpec]) -> Array:
    """For the reference: what each output of an average is divided by."""
    windows, dims = windows_of(problem.spec, problem["src"].dims[2:]), problem["dst"].dims
    count = np.zeros((1, 1, *dims[2:]))
    for _, written, _ in taps(windows, dims[2:]):
        count[written] += 1
    if problem.spec.alg == "avg_include_padding":  # every tap but those that overhang the padding
        ends = (
            w.before + w.extent + w.after - np.arange(n) * w.stride
            for w, n in zip(windows, dims[2:], strict=True)
        )
        each = [
            np.minimum(np.ceil(end / w.dilation), w.kernel)
            for end, w in zip(ends, windows, strict=True)
        ]
        count = reduce(np.multiply.outer, each)
    return count


def summarize(problem: Problem[PoolingSpec]) -> Summary:
    spec, src = problem.spec, problem["src"].dims
    windows = windows_of(spec, src[2:])
    overhang = f" ceil_mode:1 padding_r:{'x'.join(str(w.after) for w in windows)}" * spec.ceil_mode
    shape = format_windows(windows, problem["dst"].dims[2:])
    return Summary(f"mb{src[0]}ic{src[1]}_{shape}", auxiliary=f"alg:pooling_{spec.alg}{overhang}")


KIND = Kind(
    infer,
    {
        "jit_f64": plans.in_f64,
        "jit_global": plans.whole_image,
        "jit_planes": plans.along_rows,
        "jit": plans.along_channels,
    },
    reference,
    summarize,
    lambda problem: math.prod(map(min, problem.spec.kernel, problem["src"].dims[2:])),
)
