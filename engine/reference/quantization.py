"""Scales and zero points by the reference: those that are given, and those that are computed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.quantization import COMPUTED_SCALES
from primd.engine.layout.dtypes import Array
from primd.engine.reference.estimate import ULP, Estimate
from primd.engine.reference.rounding import allowed_range


def parameter(
    problem: Problem[Any], field: str, name: str, x: Mapping[str, Array], default: float
) -> Array:
    """An argument's "scales" or "zero_points", so that they broadcast to it."""
    if f"{field}.{name}" not in x:
        return np.array(default, np.float64)
    return _spread(problem, field, name, x[f"{field}.{name}"])


def _spread(problem: Problem[Any], field: str, name: str, flat: Array) -> Array:
    values = flat.reshape(problem.group_counts(field, name))
    for axis, size in enumerate(problem.groups(field, name)):
        values = values.repeat(size, axis)
    return values


def with_computed_scales(problem: Problem[Any], y: Estimate) -> tuple[Estimate, Estimate]:
    """The scales of `mx` or `dynamic_fp`, and y divided by whichever may be stored for them."""
    y, dst, dtype = y.as_floats(), problem["dst"].dtype, problem[COMPUTED_SCALES].dtype
    size, error = np.abs(y.value), np.where(np.isfinite(y.value), y.error, 0)
    scale, low, high = (
        _scale(problem, x) for x in (size, np.maximum(size - error, 0), size + error)
    )
    rounding = 0 if problem.spec.scales["dst"].mode == "mx" else ULP * scale
    may_overflow = np.isnan(high) & ~np.isnan(scale)  # the group's largest value
    spread = np.maximum(high - scale, scale - low) + rounding
    scales = Estimate(scale, np.where(may_overflow, np.inf, spread))

    error = error + 4 * ULP * np.nan_to_num(size, posinf=0)  # of the division
    limits = dst.limits if dst.is_integer else (-dst.largest, dst.largest)
    quotients = [
        np.where(x == 0, 0, np.clip(x / _spread(problem, "scales", "dst", stored), *limits))
        for stored in np.minimum(allowed_range(scales, dtype), dtype.largest)
        for x in (y.value - error, y.value + error)
    ]
    least, most = np.min(quotients, axis=0), np.max(quotients, axis=0)
    is_unbounded = _spread(problem, "scales", "dst", may_overflow)
    return scales, Estimate((least + most) / 2, np.where(is_unbounded, np.inf, (most - least) / 2))


def _scale(problem: Problem[Any], sizes: Array) -> Array:
    """Of each group, before it is rounded to its dtype."""
    dst, dtype = problem["dst"], problem[COMPUTED_SCALES].dtype
    counts = zip(problem.group_counts("scales", "dst"), dst.dims, strict=True)
    split = [n for count, extent in counts for n in (count, extent // max(count, 1))]
    groups = np.broadcast_to(sizes, dst.dims).reshape(split)
    peaks = groups.max(tuple(range(1, len(split), 2)), initial=0).reshape(-1)
    if problem.spec.scales["dst"].mode == "mx":
        peaks = np.where(np.isinf(peaks), np.nan, peaks)  # e8m0 has no infinity
        return np.asarray(peaks / np.exp2(np.floor(np.log2(dst.dtype.largest))))
    return np.asarray(np.clip(peaks / dst.dtype.largest, dtype.least_scale, dtype.largest))
