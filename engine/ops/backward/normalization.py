"""With y the normalized src and g = diff_dst * scale, over the elements normalized together:

    diff_src = (g - mean(g) - y * mean(g * y)) / deviation

One pass over src and diff_dst gives the statistics again, and both of those means. With d = src -
pivot, it finds the means of d (`first`), d * d (`second`), diff (`mean_diff`) and d * diff.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.row_gradients import (
    NormalizeGradient,
    over_row_gradients,
    rows_in_a_tile,
)
from primd.engine.cpu.kernels.rows import MAX_ROW
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.ir.problem import Problem
from primd.engine.layout.addressing import is_dense
from primd.engine.layout.dtypes import Array, Dims, DType, ceil_div
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.reductions import fold_into, fold_into_scratch
from primd.engine.ops.lowering.statistics import (
    inverse_deviation,
    moments,
    rough_mean,
    unstacked,
    variance_of,
)
from primd.engine.ops.normalization import reference_statistics
from primd.engine.ops.normalization.grouping import Grouping, is_rms
from primd.engine.reference.estimate import Estimate, precision
from primd.schemas.ops.normalization import NormalizationSpec

Build = Builder[NormalizationSpec]
_PARAMETERS = ("diff_scale", "diff_shift")


def in_cache(build: Build) -> None:
    """Layer normalization in one kernel, which finishes each row while it is in the cache."""
    md, spec = build["src"].md, build.spec
    width, rows = md.dims[-1], md.count // md.dims[-1]
    if spec.use_global_stats or "diff_src" not in build.tensors:
        raise Declined("the statistics are given, or diff_src is not wanted")
    tensors = [build[name] for name in ("src", "diff_dst", "diff_src")]
    are_matrices = all(
        is_dense(x.md) and x.md.strides == md.strides and x.md.strides[-1] == 1 for x in tensors
    )
    if not are_matrices or width > MAX_ROW or build.problem.floats == DType.f64:
        raise Declined(
            f"it is f64, or its rows are not alike and contiguous runs of 2 to {MAX_ROW}"
        )
    src, diff, dst = (x.reshaped((rows, width)) for x in tensors)
    outputs, wanted = {"dst": dst}, [name for name in _PARAMETERS if name in build.tensors]
    if wanted:
        tiles = ceil_div(rows, rows_in_a_tile(rows, width))
        sums = build.temporary(Memory.dense((tiles, 2, width)))
        outputs["sums"] = sums.restrided((rows, width), (2 * width, 1))
    scale = _parameter(build, "scale", (1, width), 1)
    recipe = partial(NormalizeGradient, rms=is_rms(spec), sums=bool(wanted))
    sources = [load(src), load(diff), scale]
    build.add(
        over_row_gradients(build.machine, recipe, sources, 1, outputs, {"epsilon": spec.epsilon})
    )
    for name in wanted:
        part = sums.slice(1, _PARAMETERS.index(name), 1)
        fold_into(build, build[name].reshaped((1, 1, width)), load(part), part.md.dims, [0])


def by_row(build: Build) -> None:
    """Layer normalization of any layout."""
    src, diff = (load(build.unblocked(build[name])) for name in ("src", "diff_dst"))
    grouping = Grouping.of(build.spec, build["src"].md.dims)
    dims, axes = grouping.dims, grouping.axes
    scaled = diff * _parameter(build, "scale", grouping.channels, 1)
    epsilon, is_centered = build.spec.epsilon, not is_rms(build.spec)

    def for_each_row(expr: Expr) -> Expr:
        return load(build.packed(expr, build.dense(grouping.statistics)))

    if build.spec.use_global_stats:
        mean, variance = (
            _parameter(build, x, grouping.statistics, 0) for x in ("mean", "variance")
        )
        factor = for_each_row(inverse_deviation(variance, epsilon))
        y, diff_src = (src - mean) * factor, scaled * factor
    else:
        src = src - load(rough_mean(build, src, dims, axes)) if is_centered else src
        first, second, mean_diff, mean_product = unstacked(moments(build, src, dims, axes, scaled))
        first, mean_diff = (first, mean_diff) if is_centered else (scalar(0), scalar(0))
        factor = for_each_row(inverse_deviation(variance_of(first, second), epsilon))
        y = (src - first) * factor
        slope = for_each_row((mean_product - first * mean_diff) * factor)
        diff_src = (scaled - mean_diff - y * slope) * factor
    if "diff_src" in build.tensors:
        build.stream(build["diff_src"], diff_src)
    for name, terms in zip(_PARAMETERS, (diff * y, diff), strict=True):
        if name in build.tensors:
            dst = build[name].reshaped(grouping.channels)
            fold_into(build, dst, terms, dims, range(len(dims) - 1))


def by_channel(build: Build) -> None:
    """Group normalization, and batch normalization as one sample with a group for each channel."""
    spec, dims = build.spec, build["src"].md.dims
    src, diff = (load(build.unblocked(build[name])) for name in ("src", "diff_dst"))
    groups, ones = getattr(spec, "groups", dims[1]), (1,) * (len(dims) - 2)
    samples = dims[0] if spec.kind == "group_normalization" else 1
    group_dims, channel_dims = ((samples, groups, n, *ones) for n in (1, dims[1] // groups))
    axes = [*([0] if samples == 1 else []), *range(2, len(dims))]

    def by_group(expr: Expr) -> Expr:
        return expr.map_tensors(lambda tensor: tensor.split_axis(1, groups))

    def per_channel(expr: Expr) -> Expr:
        values = build.packed(expr, build.dense(channel_dims))
        return load(values.reshaped((samples, dims[1], *ones)))

    def group_mean(expr: Expr) -> Expr:
        if (count := channel_dims[2]) == 1:
            return expr
        return load(fold_into_scratch(build, expr, channel_dims, [2], Fold.sum, RESULT / count))

    scale = _parameter(build, "scale", (1, *channel_dims[1:]), 1)
    if spec.use_global_stats:
        pivot = _parameter(build, "mean", group_dims, 0)
    else:
        divided = (dims[0], *channel_dims[1:3], *dims[2:])
        within = [2, *(axis + bool(axis) for axis in axes)]
        pivot = load(rough_mean(build, by_group(src), divided, within))
    src -= per_channel(pivot)
    wanted = [name for name in _PARAMETERS if name in build.tensors]
    if wanted or not spec.use_global_stats:
        first, second, mean_diff, mean_product = map(
            by_group, unstacked(moments(build, src, dims, axes, diff))
        )
    if spec.use_global_stats:
        drift, variance = scalar(0), _parameter(build, "variance", group_dims, 0)
    else:
        drift = group_mean(first)  # mean - pivot
        variance = variance_of(drift, group_mean(second))
    factor = inverse_deviation(variance, spec.epsilon)
    for name in wanted:
        means = (mean_product - drift * mean_diff) * factor if name == "diff_scale" else mean_diff
        total = RESULT * math.prod(dims[x] for x in axes)
        dst = build[name].reshaped((1, *channel_dims[1:]))
        fold_into(build, dst, means, channel_dims, [0], finish=total)
    if "diff_src" not in build.tensors:
        return
    diff_src = diff * per_channel(scale * factor)
    if not spec.use_global_stats:
        slope = group_mean(scale * (mean_product - drift * mean_diff)) * factor * factor * factor
        offset = per_channel(slope * drift - group_mean(scale * mean_diff) * factor)
        diff_src += apply("linear", src, per_channel(apply("neg", slope)), offset)
    build.stream(build["diff_src"], diff_src)


def _parameter(build: Build, name: str, dims: Dims, default: float) -> Expr:
    tensor = build.tensors.get(name)
    return load(tensor.reshaped(dims)) if tensor else scalar(default)


def reference(forward: Problem[NormalizationSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, dims, floats = forward.spec, forward["src"].dims, precision.get()
    grouping, diff = Grouping.of(spec, dims), x["diff_dst"]
    src, average = x["src"].reshape(grouping.dims), grouping.average
    scaled = diff * x["scale"].reshape(grouping.channels) if "scale" in x else diff
    scaled = scaled.reshape(grouping.dims)

    def estimate(value: Array, magnitude: Array) -> Estimate:
        error = 2 * floats.tolerance * magnitude + floats.tiny
        return Estimate(value, np.where(np.isfinite(value), error, 0))

    mean, _, deviation = reference_statistics(spec, grouping, src, x)
    y = (src - mean) / deviation
    diff_src, magnitude, size = scaled, np.abs(scaled), 1 + np.abs(y)
    if not spec.use_global_stats:
        diff_src = scaled - (0 if is_rms(spec) else average(scaled)) - y * average(scaled * y)
        magnitude = magnitude + size * average(magnitude * size)
    others = tuple(axis for axis, n in enumerate(grouping.channels) if n == 1)

    def summed(terms: Array) -> Array:
        return np.ravel(terms.reshape(dims).sum(others))

    return {
        "diff_src": estimate(
            (diff_src / deviation).reshape(dims), (magnitude / deviation).reshape(dims)
        ),
        "diff_scale": estimate(
            summed(diff * y.reshape(dims)), summed(np.abs(diff) * size.reshape(dims))
        ),
        "diff_shift": estimate(summed(diff), summed(np.abs(diff))),
    }
