"""Resize. The usual cases are a resampling, and the rest are gathers along one axis at a time."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import Array, DType
from primd.schemas.errors import Unsupported

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
Distance = TypeVar("Distance", Array, Value)
_BYTES_PER_TAP = 64  # of the arrays that a table is worked out in


class _Axis(NamedTuple):
    before: int
    after: int
    scale: float | None = None  # unless it is exactly after / before
    region: tuple[float, float] = (0.0, 1.0)


class Resize(NamedTuple):
    """The operator's attributes."""

    antialias: int = 0
    coordinate_transformation_mode: Coordinates = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    nearest_mode: Rounding = "round_prefer_floor"

    def of(self, g: Graph, x: Value, axes: dict[int, _Axis]) -> Value:
        crops = self.coordinate_transformation_mode == "tf_crop_and_resize"
        axes = {
            dim: axis
            for dim, axis in axes.items()
            if axis.before != axis.after or axis.scale or (crops and axis.region != (0, 1))
        }
        if x.dtype.is_integer and self.mode != "nearest":
            raise Unsupported(f"primd lacks {self.mode} Resize of integers")
        is_image = 3 <= x.rank <= 5 and min(axes, default=0) >= 2 and not x.dtype.is_wide
        if is_image and all(map(self._is_a_resampling, axes.values())):
            dims = [axes[dim].after if dim in axes else n for dim, n in enumerate(x.dims)]
            return g.step("resampling", {"src": x}, alg=self.mode, dst={"dims": dims})
        y, outside = x, []
        for dim, axis in sorted(axes.items(), key=lambda item: item[1].after > item[1].before):
            axis = axis._replace(before=int(axis.before), after=int(axis.after))
            g.limits.check("max_plan_bytes", _BYTES_PER_TAP * axis.after, "bytes of tables")
            positions = self._positions(axis)
            y = self._along(g, y, dim, axis, positions)
            if crops:
                is_outside = (positions < 0) | (positions > axis.before - 1)
                outside.append(g.constant(is_outside, DType.boolean).along(dim, x.rank))
        for mask in outside:
            y = g.constant(self.extrapolation_value, y.dtype).where(mask, y)
        return y.to(x.dtype)

    def _is_a_resampling(self, axis: _Axis) -> bool:
        mode = self.coordinate_transformation_mode
        is_centered = mode.startswith("half_pixel") or (
            mode == "pytorch_half_pixel" and axis.after > 1
        )
        if axis.scale or axis.before == 0 or self.antialias or self.mode == "cubic":
            return False
        if self.mode == "linear":
            return is_centered
        repeats = is_centered and self.nearest_mode.startswith("round")
        repeats |= (mode, self.nearest_mode) == ("asymmetric", "floor")
        return repeats and axis.after % axis.before == 0

    def _positions(self, axis: _Axis) -> Array:
        """Where each output lies in the input."""
        before, after, scale, (start, end) = axis
        outputs, length = np.arange(after), scale * before if scale else after

        def unscaled(x: Array) -> Array:
            if scale and self.mode == "nearest":  # in f32, where 1 / (1/3) is 3 and not just under
                return x.astype(np.float32) / np.float32(scale)
            return x / scale if scale else x * before / max(after, 1)

        match self.coordinate_transformation_mode:
            case "asymmetric":
                return unscaled(outputs)
            case "tf_half_pixel_for_nn":
                return unscaled(outputs + 0.5)
            case "align_corners":
                return outputs * (before - 1) / (after - 1) if after > 1 else outputs * 0.0
            case "tf_crop_and_resize":
                shares = outputs / (after - 1) if after > 1 else outputs + 0.5
                return (start + shares * (end - start)) * (before - 1)
            case "pytorch_half_pixel" if after == 1:
                return outputs * 0.0
            case "half_pixel_symmetric" if length:
                return before / 2 * (1 - after / length) + unscaled(outputs + 0.5) - 0.5
        return unscaled(outputs + 0.5) - 0.5

    def _along(self, g: Graph, x: Value, dim: int, axis: _Axis, positions: Array) -> Value:
        def taken(indices: Array) -> Value:
            return x.take(g.constant(np.clip(indices, 0, axis.before - 1), DType.s32), dim)

        if self.mode == "nearest" or axis.after == 0:
            return taken(_ROUNDINGS[self.nearest_mode](positions))
        stretch = max(1 / (axis.scale or axis.after / axis.before), 1) if self.antialias else 1
        reach = math.ceil(stretch * (2 if self.mode == "cubic" else 1))
        g.limits.check("max_plan_bytes", _BYTES_PER_TAP * 2 * reach * axis.after, "bytes of tables")
        g.limits.check("max_nodes", 2 * reach, "taps of a filter")
        taps = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
        weights = self._filter(np.abs(taps - positions) / stretch)
        if self.exclude_outside:
            weights *= (taps >= 0) & (taps < axis.before)
        weights /= np.where(weights.any(0), weights.sum(0), 1)
        floats = DType.f64 if x.dtype == DType.f64 else DType.f32
        terms = (
            taken(at).combine("mul", g.constant(shares, floats).along(dim, x.rank), dtype=floats)
            for at, shares in zip(taps, weights, strict=True)
        )
        return reduce(Value.__add__, terms)

    def _filter(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.where(distance < 1, 1 - distance, 0)
        a, d = self.cubic_coeff_a, distance
        return np.where(d <= 1, cubic_near(d, a), np.where(d < 2, cubic_far(d, a), 0))


def cubic_near(d: Distance, a: float) -> Distance:
    """The weight of a cubic filter's tap at a distance `d` of up to 1."""
    return (d * (a + 2) - (a + 3)) * d * d + 1


def cubic_far(d: Distance, a: float) -> Distance:
    """The same, from 1 to 2."""
    weight: Distance = (((d - 5) * d + 8) * d - 4) * a
    return weight


def _scaled(extent: int, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise ValueError(f"{scale} is no scale")
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 256:  # so that a free dim stays free
        product = extent * numerator
        return _Axis(extent, product // denominator, scale if product % denominator else None)
    return _Axis(extent, int(np.float32(scale) * np.float32(int(extent))), scale)


@operator("Resize", attributes=Resize)
def resize(
    g: Graph,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    **given: Any,
) -> Value:
    if g.opset < 11:  # where the second input is the scales
        return upsample(g, x, roi, mode=given.get("mode", "nearest"))
    attributes, dims = Resize(**given), [x.axis(axis) for axis in axes or range(x.rank)]
    extents = [x.dims[dim] for dim in dims]
    if not (sizes and sizes.count):
        factors = g.numbers(scales) if scales else []
        resized = [_scaled(*pair) for pair in zip(extents, factors, strict=True)]
    elif keep_aspect_ratio_policy == "stretch":
        resized = [_Axis(*pair) for pair in zip(extents, g.numbers(sizes), strict=True)]
    else:
        ratios = [int(m) / int(n) for n, m in zip(extents, g.numbers(sizes), strict=True)]
        scale = min(ratios) if keep_aspect_ratio_policy == "not_larger" else max(ratios)
        resized = [_Axis(n, int(scale * int(n) + 0.5), scale) for n in extents]
    if roi and attributes.coordinate_transformation_mode == "tf_crop_and_resize":
        bounds = g.numbers(roi)
        regions = zip(bounds[: len(dims)], bounds[len(dims) :], strict=True)
        resized = [axis._replace(region=x) for axis, x in zip(resized, regions, strict=True)]
    return attributes.of(g, x, dict(zip(dims, resized, strict=True)))


@operator("Upsample")
def upsample(
    g: Graph,
    x: Value,
    given: Value | None = None,
    *,
    mode: Literal["nearest", "linear"] = "nearest",
    scales: list[float] | None = None,
) -> Value:
    factors = g.numbers(given) if given else scales or []
    resized = [_scaled(*pair) for pair in zip(x.dims, factors, strict=True)]
    y, attributes = x, Resize(coordinate_transformation_mode="asymmetric", mode=mode)
    # These opsets round down where they enlarge, and up where they shrink.
    for rounding in ("ceil", "floor"):
        axes = {
            dim: axis
            for dim, axis in enumerate(resized)
            if (factors[dim] < 1) == (rounding == "ceil")
        }
        y = attributes._replace(nearest_mode=rounding).of(g, y, axes)
    return y
