import math
from collections.abc import Mapping

import numpy as np

from primd.engine.cpu.kernels.pooling_gradient import pooling_gradient
from primd.engine.cpu.kernels.taps import MAX_F32_TAPS, WindowAlg
from primd.engine.ir.expression import load
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.sliding import channels_last
from primd.engine.ops.pooling import divisors
from primd.engine.ops.pooling.shape_rules import windows_of
from primd.engine.reference.estimate import Estimate, of_sum
from primd.engine.reference.taps import taps
from primd.schemas.ops.pooling import PoolingSpec


def plan(build: Builder[PoolingSpec]) -> None:
    output, md = build["diff_src"], build["diff_src"].md
    windows = windows_of(build.spec, md.dims[2:])
    is_max = build.spec.alg == "max"
    if not is_max and all(window.is_global for window in windows):
        build.stream(output, load(build.unblocked(build["diff_dst"])) / math.prod(md.dims[2:]))
        return
    diff = channels_last(build, load(build["diff_dst"]), contiguous=True)
    src = channels_last(build, load(build["src"]), contiguous=True) if is_max else diff
    counts = zip(windows, diff.md.dims[2:], strict=True)
    terms = math.prod(min(window.kernel, outputs) for window, outputs in counts)
    dtype = DType.f64 if terms > MAX_F32_TAPS else build.problem.floats
    is_direct = md.dtype == dtype and md.is_contiguous_along(1)
    sums = Memory.dense(md.dims, dtype, Tag.channels_last(md.rank))
    dst = output if is_direct else build.temporary(sums)
    build.add(pooling_gradient(build.machine, WindowAlg(build.spec.alg), windows, src, diff, dst))
    if not is_direct:
        build.stream(output, load(dst))


def reference(forward: Problem[PoolingSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    dims, diff = forward["src"].dims, x["diff_dst"]
    each_tap = list(taps(windows_of(forward.spec, dims[2:]), diff.shape[2:]))
    winners = np.full(diff.shape, -1)
    if forward.spec.alg == "max":
        best = np.full(diff.shape, -np.inf)
        for number, (_, outputs, inputs) in enumerate(each_tap):
            values = x["src"][inputs]
            wins = (values > best[outputs]) | np.isnan(values) | (winners[outputs] < 0)
            best[outputs] = np.where(wins, values, best[outputs])
            winners[outputs] = np.where(wins, number, winners[outputs])
    else:
        diff = diff / divisors(forward)
    total, magnitude = np.zeros(dims), np.zeros(dims)
    for number, (_, outputs, inputs) in enumerate(each_tap):
        share = np.where((winners[outputs] == number) | (winners[outputs] < 0), diff[outputs], 0)
        total[inputs] += share
        magnitude[inputs] += np.abs(share)
    return {"diff_src": of_sum(total, magnitude)}
