"""Statistics about a rough mean, the pivot, and then one stream that carries the post-ops."""

import math
from functools import partial

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.rows import MAX_ROW, Normalize, over_rows
from primd.engine.ir.expression import RESULT, Expr, apply, load, scalar
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering import statistics
from primd.engine.ops.lowering.vector_axis import lies_along, written_along
from primd.engine.ops.normalization.grouping import Grouping, is_rms
from primd.schemas.ops.normalization import GroupNormalizationSpec, NormalizationSpec

Build = Builder[NormalizationSpec]


def in_cache(build: Build) -> None:
    md = build["src"].md
    axis = md.rank - 1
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
    grouping = Grouping.of(build.spec, build["src"].md.dims)
    if _is_empty(build):
        return
    src, named = (
        build.chain.source("src").map_tensors(build.unblocked),
        _statistics(build, grouping),
    )
    if build.spec.use_global_stats:
        centered = src if is_rms(build.spec) else src - load(named["mean"])
    elif is_rms(build.spec):
        squares = apply("square", src)
        mean = statistics.folded(
            build, squares, grouping.dims, grouping.axes, Fold.sum, RESULT / grouping.dims[-1]
        )
        build.stream(named["variance"], load(mean))
        centered = src
    else:
        pivot = load(statistics.rough_mean(build, src, grouping.dims, grouping.axes))
        both = statistics.moments(build, src - pivot, grouping.dims, grouping.axes)
        centered = src - pivot - _publish(build, named, pivot, both)
    factor = build.packed(_inverse_deviation(build, named), Memory.dense(grouping.statistics))
    build.write(_affine(build, grouping, centered * load(factor)))


def by_channel(build: Build) -> None:
    """Batch and group normalization: dst = (src - pivot) * factor + offset, each by channel."""
    spec, dims = build.spec, build["src"].md.dims
    grouping = Grouping.of(spec, dims)
    if _is_empty(build):
        return
    named, src = _statistics(build, grouping), build.chain.source("src")
    groups = spec.groups if isinstance(spec, GroupNormalizationSpec) else None
    each = (dims[0] if groups else 1, *grouping.channels[1:])

    def by_group(tensor: Tensor) -> Tensor:
        return tensor.split_axis(1, groups) if groups else tensor

    def by_channel(expr: Expr) -> Expr:
        """Spread over the channels of each group, so that src's rows need not be cut there."""
        shape = (each[0], groups, dims[1] // groups, *each[2:]) if groups else each
        return load(build.packed(expr, Memory.dense(shape)).reshaped(each))

    correction: Expr | None = None
    if spec.use_global_stats:
        pivot = by_channel(load(named["mean"]))
    else:
        plain = src.map_tensors(build.unblocked)
        rough = load(
            statistics.rough_mean(build, plain.map_tensors(by_group), grouping.dims, grouping.axes)
        )
        pivot = by_channel(rough) if groups else rough
        both = statistics.moments(
            build, plain - pivot, dims, range(2, len(dims)) if groups else grouping.axes
        )
        if groups:
            both = both.split_axis(2, groups)
            both = statistics.folded(
                build, load(both), both.md.dims, [3], Fold.sum, RESULT / grouping.dims[2]
            )
        correction = _publish(build, named, rough, both)
    factor = _inverse_deviation(build, named)
    if spec.use_scale:
        factor *= load(by_group(build["scale"].reshaped(grouping.channels)))
    factor = by_channel(factor)
    offset = load(build["shift"].reshaped(grouping.channels)) if spec.use_shift else scalar(0)
    if correction:
        offset = by_channel(
            offset.map_tensors(by_group) - correction * factor.map_tensors(by_group)
        )
    build.write(apply("linear", src - pivot, factor, offset))


def _is_empty(build: Build) -> bool:
    """If so, the statistics of nothing are NaN, as in NumPy."""
    if build["src"].md.count:
        return False
    for name in build.problem.outputs:
        build.stream(build[name], scalar(math.nan))
    return True


def _statistics(build: Build, grouping: Grouping) -> dict[str, Tensor]:
    names = (name for name in ("mean", "variance") if name in build.tensors)
    return {name: build[name].reshaped(grouping.statistics) for name in names}


def _publish(build: Build, named: dict[str, Tensor], pivot: Expr, both: Tensor) -> Expr:
    """Writes the statistics from moments about `pivot`. Returns the mean's distance from it."""
    first, second = statistics.separated(both)
    build.stream(named["mean"], pivot + first)
    build.stream(named["variance"], apply("relu", second - first * first))
    return first


def _inverse_deviation(build: Build, named: dict[str, Tensor]) -> Expr:
    return scalar(1) / apply("sqrt", load(named["variance"]) + build.spec.epsilon)


def _affine(build: Build, grouping: Grouping, y: Expr) -> Expr:
    scale, shift = (
        load(build[n].reshaped(grouping.channels)) if n in build.tensors else None
        for n in ("scale", "shift")
    )
    if scale and shift:
        return apply("linear", y, scale, shift)
    return y * scale if scale else y + shift if shift else y
