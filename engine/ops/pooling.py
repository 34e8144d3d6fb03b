import math
from collections.abc import Mapping
from functools import partial
from functools import reduce as reduce_with

import numpy as np

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.planes import MAX_LINE, MAX_STRIDE, line_length, planes_launch
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.cpu.kernels.taps import MAX_F32_TAPS, WindowAlg
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, apply, integer, load, scalar
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary
from primd.engine.layout import geometry
from primd.engine.layout.dtypes import Array, DType, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.engine.ops.builder import Builder, table
from primd.engine.ops.kind import Declined, Kind
from primd.engine.ops.lowering.borders import bordered, with_taps
from primd.engine.ops.lowering.sliding import over_windows
from primd.engine.ops.lowering.statistics import fold_into, fold_into_dst
from primd.engine.reference.estimate import Estimate, of_sum
from primd.engine.reference.taps import taps
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.pooling import PoolingSpec


def windows_of(spec: PoolingSpec, extents: tuple[int, ...]) -> list[Window1d]:
    return geometry.windows_of(spec, extents, geometry.per_dim(spec.kernel, len(extents), "kernel"))


def infer(spec: PoolingSpec, args: Signature) -> PoolingSpec:
    src = args.source("src", spec.src)
    windows = windows_of(spec, geometry.spatial_dims("pooling", src))
    if spec.ceil_mode and any(window.after < 0 for window in windows):
        message = "ceil_mode would read what a negative padding_r cuts off; use one of them"
        raise InvalidArgument(message, field="padding_r")
    overhangs = [w._replace(after=w.after + (w.stride - 1) * spec.ceil_mode) for w in windows]
    geometry.require_fit(overhangs, "kernel")
    outputs = [_outputs(window, spec.ceil_mode) for window in windows]
    misses = list(map(_misses_src, windows, outputs))
    may_miss = spec.allow_empty_windows and spec.alg != "avg_exclude_padding"
    for dim, window in enumerate(windows):
        if misses[dim] and not (may_miss and window.extent != 0):
            has_no_mean = ", and so has no average" * (spec.alg == "avg_exclude_padding")
            raise InvalidArgument(
                f"a window along spatial dim {dim} lies wholly in padding{has_no_mean}; "
                f"pad by less than the window's span of {window.reach}",
                field="padding_r" if window.before < window.reach <= window.after else "padding_l",
            )
    args.result("dst", spec.dst, (*src.dims[:2], *outputs), src.dtype)
    # ceil_mode lets the last window overhang the padding. That is the same as more padding, except
    # to avg_include_padding, so the canonical spec of any other algorithm has no ceil_mode.
    needed = [window.needed_after(count) for window, count in zip(windows, outputs, strict=True)]
    pairs = list(zip(windows, needed, strict=True))
    overhang = spec.ceil_mode and any(n > window.after for window, n in pairs)
    ceil_mode = overhang and spec.alg == "avg_include_padding"
    windows = [
        window._replace(after=min(n, window.after) if ceil_mode else n) for window, n in pairs
    ]
    options = {"kernel": tuple(w.kernel for w in windows), "ceil_mode": ceil_mode}
    options["allow_empty_windows"] = any(misses)
    return spec.model_copy(update=options | geometry.canonical_options(windows))


def _outputs(window: Window1d, ceil_mode: bool) -> int:
    if not ceil_mode:
        return window.room // window.stride + 1
    count = ceil_div(window.room, window.stride) + 1
    # As in PyTorch, no window starts past src.
    last_starts_past_src = (count - 1) * window.stride >= window.extent + window.before
    return max(count - 1 if last_starts_past_src else count, 1)


def _misses_src(window: Window1d, count: int) -> bool:
    """Whether any of `count` windows has all of its taps in padding."""
    if (
        window.before >= window.reach
        or (count - 1) * window.stride - window.before >= window.extent
    ):
        return True
    # Taps may step over a short src. Where they land repeats after at most extent + 1 windows.
    checked = min(count, window.extent + 1, 1 << 20) if window.dilation > window.extent else 0
    origins = np.arange(checked) * window.stride - window.before
    return bool((origins[origins < 0] % window.dilation >= window.extent).any())


def plan_in_f64(build: Builder[PoolingSpec]) -> None:
    if build.problem.floats != DType.f64:
        raise Declined
    outputs, is_max = build["dst"].md.dims[2:], build.spec.alg == "max"
    windows, rank = windows_of(build.spec, build["src"].md.dims[2:]), len(outputs) + 2
    image = bordered(build, build.chain.source("src"), windows, outputs, -math.inf if is_max else 0)
    taps, finish = with_taps(image, windows, outputs), _finish(build)
    if not is_max:
        counts = reduce_with(
            np.multiply.outer, map(partial(_counted, build.spec), windows, outputs)
        )
        finish = finish.with_result(RESULT / load(table(counts[None, None])))
    finish = finish.map_tensors(lambda x: build.unblocked(x).expanded(rank, rank - 2))
    with build.unblocked_output() as dst:
        dst, axes = dst.expanded(rank, rank - 2), range(rank, taps.md.rank)
        fold_into(
            build, dst, load(taps), taps.md.dims, axes, Fold.max if is_max else Fold.sum, finish
        )


def _counted(spec: PoolingSpec, window: Window1d, outputs: int) -> Array:
    """The taps that each average divides by."""
    with_padding = spec.alg == "avg_include_padding"
    ends = (-window.before, window.extent + window.after) if with_padding else (0, window.extent)
    origins = np.arange(outputs) * window.stride - window.before
    first, stop = (
        np.ceil((end - origins) / window.dilation).clip(0, window.kernel) for end in ends
    )
    return np.asarray(stop - first)


def plan_global(build: Builder[PoolingSpec]) -> None:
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


def _is_max_of_integers(problem: Problem[PoolingSpec]) -> bool:
    is_plain = problem["src"].dtype.is_integer and not problem.is_quantized("src")
    return is_plain and problem.spec.alg == "max"


def _finish(build: Builder[PoolingSpec]) -> Expr:
    problem = build.problem
    result = INTEGER_RESULT if _is_max_of_integers(problem) else RESULT
    if build.spec.allow_empty_windows and build.spec.alg == "max":
        is_s32 = result is INTEGER_RESULT and problem["src"].dtype == DType.s32
        result, start = (result, integer(-(2**31))) if is_s32 else (RESULT, scalar(-math.inf))
        lowest = load(table(np.full((1,) * problem["dst"].rank, _lowest(problem))))
        result = apply("select", lowest, result, apply("eq", result, start))
    return build.chain.finish(result)


def _lowest(problem: Problem[PoolingSpec]) -> np.generic:
    """The maximum of an empty window, as oneDNN has it: the lowest finite value of dst's dtype."""
    dtype = problem["dst"].dtype
    if dtype.is_integer:
        return np.int64(dtype.limits[0]) if dtype == DType.s64 else np.int32(dtype.limits[0])
    return np.float64(-dtype.largest) if dtype == DType.f64 else np.float32(-dtype.largest)


def plan_planes(build: Builder[PoolingSpec]) -> None:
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


def plan(build: Builder[PoolingSpec]) -> None:
    windows, src = windows_of(build.spec, build["src"].md.dims[2:]), build.chain.source("src")
    over_windows(build, WindowAlg(build.spec.alg), windows, src, None, _finish(build))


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
        is_s32 = _is_max_of_integers(problem) and problem["src"].dtype == DType.s32
        is_empty = dst.value <= (-(2**31) if is_s32 else -np.inf)
        dst = dst if is_s32 and problem["dst"].dtype.is_integer else dst.as_floats()
        value = np.where(is_empty, _lowest(problem), dst.value)
        return {"dst": type(dst)(value, np.where(is_empty, 0, dst.error))}
    total, magnitude = (pooled(v, np.add, 0.0, windows) for v in (src.value, np.abs(src.value)))
    mean, count = of_sum(total, magnitude), divisors(problem)
    return {"dst": Estimate(mean.value / count, mean.error / count)}


def divisors(problem: Problem[PoolingSpec]) -> Array:
    """Of an average's outputs, for the reference."""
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
        count = reduce_with(np.multiply.outer, each)
    return count


def summarize(problem: Problem[PoolingSpec]) -> Summary:
    spec, src = problem.spec, problem["src"].dims
    windows = windows_of(spec, src[2:])
    overhang = f" ceil_mode:1 padding_r:{'x'.join(str(w.after) for w in windows)}" * spec.ceil_mode
    shape = geometry.benchdnn_window(windows, problem["dst"].dims[2:])
    return Summary(f"mb{src[0]}ic{src[1]}_{shape}", auxiliary=f"alg:pooling_{spec.alg}{overhang}")


KIND = Kind(
    infer,
    {"jit_f64": plan_in_f64, "jit_global": plan_global, "jit_planes": plan_planes, "jit": plan},
    reference,
    summarize,
    lambda problem: math.prod(map(min, problem.spec.kernel, problem["src"].dims[2:])),
)
