"""Pooling's shape rules, and what its plans and its reference must agree on."""

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.layout import geometry
from primd.engine.layout.dtypes import Dims, DType, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.pooling import PoolingSpec


def windows_of(spec: PoolingSpec, extents: Dims) -> list[Window1d]:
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


def is_max_of_integers(problem: Problem[PoolingSpec]) -> bool:
    is_plain = problem["src"].dtype.is_integer and not problem.is_quantized("src")
    return is_plain and problem.spec.alg == "max"


def empty_maximum(problem: Problem[PoolingSpec]) -> np.generic:
    """What a window that lies in padding gives, as in oneDNN: dst's lowest finite value."""
    dtype = problem["dst"].dtype
    if dtype.is_integer:
        return np.int64(dtype.limits[0]) if dtype == DType.s64 else np.int32(dtype.limits[0])
    return np.float64(-dtype.largest) if dtype == DType.f64 else np.float32(-dtype.largest)
