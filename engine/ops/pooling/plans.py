"""The implementations of pooling. Those that slide are named for the way their vectors run."""

import math
from functools import partial
from functools import reduce as reduce_with

import numpy as np

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.planes import MAX_LINE, MAX_STRIDE, line_length, planes_launch
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.cpu.kernels.taps import MAX_F32_TAPS, WindowAlg
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, apply, integer, load, scalar
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.geometry import Window1d
from primd.engine.ops.builder import Builder, table
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.borders import bordered, with_taps
from primd.engine.ops.lowering.reductions import fold_into, fold_into_dst
from primd.engine.ops.lowering.sliding import over_windows
from primd.engine.ops.pooling.shape_rules import (
    empty_maximum,
    is_max_of_integers,
    windows_of,
)
from primd.schemas.ops.pooling import PoolingSpec


def in_f64(build: Builder[PoolingSpec]) -> None:
    """The window kernels have no f64, so this is a reduction over a bordered copy."""
    if build.problem.floats != DType.f64:
        raise Declined
    outputs, is_max = build["dst"].md.dims[2:], build.spec.alg == "max"
    windows, rank = windows_of(build.spec, build["src"].md.dims[2:]), len(outputs) + 2
    image = bordered(build, build.chain.source("src"), windows, outputs, -math.inf if is_max else 0)
    taps, finish = with_taps(image, windows, outputs), _finish(build)
    if not is_max:
        by_dim = map(partial(_counted, build.spec), windows, outputs)
        counts = reduce_with(np.multiply.outer, by_dim)
        finish = finish.with_result(RESULT / load(table(counts[None, None])))
    finish = finish.map_tensors(lambda x: build.unblocked(x).expanded(rank, rank - 2))
    with build.unblocked_output() as dst:
        dst, axes = dst.expanded(rank, rank - 2), range(rank, taps.md.rank)
        fold = Fold.max if is_max else Fold.sum
        fold_into(build, dst, load(taps), taps.md.dims, axes, fold, finish)


def _counted(spec: PoolingSpec, window: Window1d, outputs: int) -> Array:
    """The taps that each average divides by."""
    with_padding = spec.alg == "avg_include_padding"
    ends = (-window.before, window.extent + window.after) if with_padding else (0, window.extent)
    origins = np.arange(outputs) * window.stride - window.before
    first, stop = (
        np.ceil((end - origins) / window.dilation).clip(0, window.kernel) for end in ends
    )
    return np.asarray(stop - first)


def whole_image(build: Builder[PoolingSpec]) -> None:
    dims = build["src"].md.dims
    windows = windows_of(build.spec, dims[2:])
    if not all(window.is_global for window in windows):
        raise Declined("the window is not the whole image")
    axes = range(2, len(dims))
    if build.spec.alg == "max":
        fold_into_dst(build, Fold.max, axes)
        return
    finish = build.chain.finish(RESULT / math.prod(dims[2:])).map_tensors(build.unblocked)
    src = build.chain.source("src").map_tensors(build.unblocked)
    with build.unblocked_output() as dst:
        build.add(*reduce(build.machine, src, dims, axes, Fold.sum, dst, finish))


def _finish(build: Builder[PoolingSpec]) -> Expr:
    problem = build.problem
    result = INTEGER_RESULT if is_max_of_integers(problem) else RESULT
    if build.spec.allow_empty_windows and build.spec.alg == "max":
        # An empty window leaves the fold at its start, which is then replaced.
        is_s32 = result is INTEGER_RESULT and problem["src"].dtype == DType.s32
        result, start = (result, integer(-(2**31))) if is_s32 else (RESULT, scalar(-math.inf))
        lowest = load(table(np.full((1,) * problem["dst"].rank, empty_maximum(problem))))
        result = apply("select", lowest, result, apply("eq", result, start))
    return build.chain.finish(result)


def along_rows(build: Builder[PoolingSpec]) -> None:
    src, dst = build["src"], build["dst"]
    windows, width = windows_of(build.spec, src.md.dims[2:]), dst.md.dims[-1]
    if any(x.md.is_blocked or x.md.strides[-1] != 1 for x in (src, dst)) or width < 8:
        raise Declined("rows are not contiguous runs of 8 or more")
    if build.spec.allow_empty_windows:
        raise Declined("a window lies wholly in padding")
    if build.problem.is_quantized("src") or src.md.dtype == DType.s32:
        raise Declined("src is s32, or is quantized")
    is_long = windows[-1].stride > MAX_STRIDE or line_length(windows[-1], width) > MAX_LINE
    if is_long or math.prod(window.kernel for window in windows) > MAX_F32_TAPS:
        raise Declined("the rows, the stride or the kernel are too long")
    finish = _finish(build).map_tensors(build.unblocked)
    build.add(planes_launch(build.machine, WindowAlg(build.spec.alg), windows, src, dst, finish))


def along_channels(build: Builder[PoolingSpec]) -> None:
    windows, src = windows_of(build.spec, build["src"].md.dims[2:]), build.chain.source("src")
    over_windows(build, WindowAlg(build.spec.alg), windows, src, None, _finish(build))
