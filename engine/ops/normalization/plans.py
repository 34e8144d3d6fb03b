"""The implementations of batch, layer and group normalization.

The variance is E[d**2] - E[d]**2, with d = src - pivot. The pivot is the mean of a small sample, so
one pass over src gives both moments, and a large mean cancels no digits.
"""

import math
from functools import partial

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.rows import MAX_ROW, Normalize, over_rows
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering import statistics
from primd.engine.ops.lowering.reductions import fold_into_scratch
from primd.engine.ops.lowering.vector_axis import lies_along, written_along
from primd.engine.ops.normalization.grouping import Grouping, is_rms
from primd.schemas.ops.normalization import GroupNormalizationSpec, NormalizationSpec

Build = Builder[NormalizationSpec]


def in_cache(build: Build) -> None:
    """Layer normalization in one kernel, which finishes each row while it is in the cache."""
    md = build["src"].md
    axis = md.rank - 1
    if build.problem.floats == DType.f64:
        raise Declined("it computes in f64")
    if build.spec.use_global_stats:
        raise Declined("the statistics are given")
    if not 0 < md.dims[-1] <= MAX_ROW or not (md.is_blocked or lies_along(md, axis)):
        raise Declined(f"rows are not contiguous runs of 1 to {MAX_ROW}")
    grouping = Grouping.of(build.spec, md.dims)
    src = build.chain.source("src").map_tensors(partial(build.unblocked, innermost=axis))
    with_post_ops = build.chain.finish(_affine(build, grouping, RESULT))
    with written_along(build, axis, with_post_ops) as (dst, finish):
        outputs = {"dst": dst, **_statistics(build, grouping)}
        recipe = partial(Normalize, rms=is_rms(build.spec))
        build.add(over_rows(build.machine, recipe, src, axis, finish, outputs, build.spec.epsilon))


def by_row(build: Build) -> None:
    """Layer normalization of any layout: reductions for the statistics, and then a map."""
    grouping = Grouping.of(build.spec, build["src"].md.dims)
    if _finished_as_empty(build):
        return
    src = build.chain.source("src").map_tensors(build.unblocked)
    stats = _statistics(build, grouping)
    if build.spec.use_global_stats:
        centered = src if is_rms(build.spec) else src - load(stats["mean"])
    elif is_rms(build.spec):
        squares = apply("square", src)
        mean = fold_into_scratch(
            build, squares, grouping.dims, grouping.axes, Fold.sum, RESULT / grouping.dims[-1]
        )
        build.stream(stats["variance"], load(mean))
        centered = src
    else:
        pivot = load(statistics.rough_mean(build, src, grouping.dims, grouping.axes))
        moments = statistics.moments(build, src - pivot, grouping.dims, grouping.axes)
        centered = src - pivot - _write_statistics(build, stats, pivot, moments)
    factor = build.packed(_inverse_deviation(build, stats), build.dense(grouping.statistics))
    build.write(_affine(build, grouping, centered * load(factor)))


def by_channel(build: Build) -> None:
    """Batch and group normalization: dst = (src - pivot) * factor + offset, each by channel."""
    spec, dims = build.spec, build["src"].md.dims
    grouping = Grouping.of(spec, dims)
    if _finished_as_empty(build):
        return
    stats, src = _statistics(build, grouping), build.chain.source("src")
    groups = spec.groups if isinstance(spec, GroupNormalizationSpec) else None
    per_channel_dims = (dims[0] if groups else 1, *grouping.channels[1:])

    def by_group(tensor: Tensor) -> Tensor:
        return tensor.split_axis(1, groups) if groups else tensor

    def per_channel(expr: Expr) -> Expr:
        """Repeats a group's value for each of its channels, so src needs no axis for groups."""
        batch, _, *ones = per_channel_dims
        shape = (batch, groups, dims[1] // groups, *ones) if groups else per_channel_dims
        return load(build.packed(expr, build.dense(shape)).reshaped(per_channel_dims))

    correction: Expr | None = None  # mean - pivot
    if spec.use_global_stats:
        pivot = per_channel(load(stats["mean"]))
    else:
        plain = src.map_tensors(build.unblocked)
        rough = load(
            statistics.rough_mean(build, plain.map_tensors(by_group), grouping.dims, grouping.axes)
        )
        pivot = per_channel(rough) if groups else rough
        moments = statistics.moments(
            build, plain - pivot, dims, range(2, len(dims)) if groups else grouping.axes
        )
        if groups:
            moments = moments.split_axis(2, groups)
            moments = fold_into_scratch(
                build, load(moments), moments.md.dims, [3], Fold.sum, RESULT / grouping.dims[2]
            )
        correction = _write_statistics(build, stats, rough, moments)
    factor = _inverse_deviation(build, stats)
    if spec.use_scale:
        factor *= load(by_group(build["scale"].reshaped(grouping.channels)))
    factor = per_channel(factor)
    offset = load(build["shift"].reshaped(grouping.channels)) if spec.use_shift else scalar(0)
    if correction:
        offset = per_channel(
            offset.map_tensors(by_group) - correction * factor.map_tensors(by_group)
        )
    build.write(apply("linear", src - pivot, factor, offset))


def _finished_as_empty(build: Build) -> bool:
    """Whether src is empty. If so, this fills the statistics with NaN, as NumPy would."""
    if build["src"].md.count:
        return False
    for name in build.problem.outputs:
        build.stream(build[name], scalar(math.nan))
    return True


def _statistics(build: Build, grouping: Grouping) -> dict[str, Tensor]:
    names = (name for name in ("mean", "variance") if name in build.tensors)
    return {name: build[name].reshaped(grouping.statistics) for name in names}


def _write_statistics(build: Build, stats: dict[str, Tensor], pivot: Expr, moments: Tensor) -> Expr:
    """Writes the statistics from moments about `pivot`. Returns the mean's distance from it."""
    first, second = statistics.unstacked(moments)
    build.stream(stats["mean"], pivot + first)
    build.stream(stats["variance"], statistics.variance_of(first, second))
    return first


def _inverse_deviation(build: Build, stats: dict[str, Tensor]) -> Expr:
    return statistics.inverse_deviation(load(stats["variance"]), build.spec.epsilon)


def _affine(build: Build, grouping: Grouping, y: Expr) -> Expr:
    scale, shift = (
        load(build[n].reshaped(grouping.channels)) if n in build.tensors else None
        for n in ("scale", "shift")
    )
    if scale and shift:
        return apply("linear", y, scale, shift)
    if scale:
        return y * scale
    return y + shift if shift else y
