"""Normalizations, and softmax."""

import math
from collections.abc import Callable
from typing import Any, Literal

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.reductions import euclidean_norm
from primd.engine.importers.onnx.patterns import log_softmax
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType
from primd.schemas.errors import Unsupported


def _register_along_an_axis(name: str, function: Callable[[Graph, Value, int], Value]) -> None:
    @operator(name)
    def lowering(g: Graph, x: Value, *, axis: int | None = None) -> Value:
        if g.opset >= 13:
            return function(g, x, x.axis(-1 if axis is None else axis))
        first = x.axis(1 if axis is None else axis)  # from which all axes counted as one
        rows = x.reshape((*x.dims[:first], math.prod(x.dims[first:])))
        return function(g, rows, first).reshape(x.dims)


def _softmax(g: Graph, x: Value, axis: int) -> Value:
    if x.dtype == DType.f64:
        return log_softmax(x, axis).apply("exp")
    if x.dtype == DType.f16 and x.count:  # ONNX's definition, whose roundings its tests expect
        shifted = x.combine("sub", x.reduce("max", [axis]), dtype=DType.f32).to(x.dtype)
        exponentials = shifted.apply("exp")
        return exponentials / exponentials.reduce("sum", [axis])
    return g.step("softmax", {"src": x}, axis=axis)


def _hardmax(g: Graph, x: Value, axis: int) -> Value:
    places = g.iota(x.dims[axis]).along(axis, x.rank)
    return places.combine("eq", x.reduce("argmax", [axis], DType.s64), dtype=x.dtype)


_register_along_an_axis("Softmax", _softmax)
_register_along_an_axis("LogSoftmax", lambda g, x, axis: log_softmax(x, axis))
_register_along_an_axis("Hardmax", _hardmax)


def _vectors(**given: Value | None) -> dict[str, Value]:
    """As the engine's normalizations take their parameters."""
    return {name: x.reshape((x.count,)).to(DType.f32) for name, x in given.items() if x}


def _stashed(x: Value) -> Value:
    """ONNX's `stash_type` says that statistics are in f32, even those of f64."""
    return x.to(DType.f32) if x.dtype == DType.f64 else x


@operator("BatchNormalization", most_outputs=1)
def batch_normalization(
    g: Graph,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Value:
    images = x if x.rank > 1 else x.reshape((x.count, 1))
    if x.dtype == DType.f64:
        m, v, a, b = (y.to(x.dtype).along(1, images.rank) for y in (mean, variance, scale, shift))
        return ((images - m) / (v + epsilon).apply("sqrt") * a + b).reshape(x.dims)
    inputs = {"src": images, **_vectors(scale=scale, shift=shift, mean=mean, variance=variance)}
    flags = dict.fromkeys(("use_global_stats", "use_scale", "use_shift"), True)
    return g.step("batch_normalization", inputs, epsilon=epsilon, **flags).reshape(x.dims)


@operator("GroupNormalization")
def group_normalization(
    g: Graph,
    x: Value,
    scale: Value,
    shift: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    if scale.count == num_groups:  # opset 18 had one for each group
        channels = (num_groups, x.dims[1] // num_groups)
        scale, shift = (y.along(0, 2).broadcast_to(channels) for y in (scale, shift))
    inputs = {"src": _stashed(x), **_vectors(scale=scale, shift=shift)}
    flags = {"use_scale": True, "use_shift": True}
    y = g.step("group_normalization", inputs, groups=num_groups, epsilon=epsilon, **flags)
    return y.to(x.dtype)


@operator("InstanceNormalization")
def instance_normalization(
    g: Graph, x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5
) -> Value:
    if x.dtype == DType.f64:
        axes = range(2, x.rank)
        deviation = x - x.reduce("mean", axes)
        root = ((deviation * deviation).reduce("mean", axes) + epsilon).apply("sqrt")
        return deviation / root * scale.along(1, x.rank) + shift.along(1, x.rank)
    return group_normalization(g, x, scale, shift, num_groups=int(x.dims[1]), epsilon=epsilon)


def _by_row(
    g: Graph,
    x: Value,
    scale: Value,
    shift: Value | None,
    axis: int,
    outputs: list[str],
    **options: Any,
) -> list[Value]:
    """All axes from `axis` on count as one."""
    axis = x.axis(axis)
    row = x.dims[axis:]
    is_usual = all(y.dims == row and y.dtype != DType.f64 for y in (scale, shift) if y)
    parameters = _vectors(scale=scale, shift=shift) if is_usual else {}
    inputs = {"src": _stashed(x).reshape((*x.dims[:axis], math.prod(row))), **parameters}
    options |= {f"use_{name}": True for name in parameters}
    y, *statistics = g.step_giving(outputs, "layer_normalization", inputs, **options)
    y = y.reshape(x.dims).to(scale.dtype)
    if not is_usual:
        y = y * scale + shift if shift else y * scale
    return [y, *(z.reshape((*x.dims[:axis], *[1] * len(row))) for z in statistics)]


@operator("LayerNormalization")
def layer_normalization(
    g: Graph,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> list[Value]:
    outputs = ["dst", "mean", "variance"][: g.output_count]
    results = _by_row(g, x, scale, shift, axis, outputs, epsilon=epsilon)
    return results[:2] + [(y + epsilon).apply("pow", beta=-0.5) for y in results[2:]]


@operator("RMSNormalization")
def rms_normalization(
    g: Graph,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    dtype = DType.f32 if scale.dtype == DType.f64 else scale.dtype
    (y,) = _by_row(g, x, scale, None, axis, ["dst"], epsilon=epsilon, rms=True, dtype=dtype)
    return y


@operator("LpNormalization")
def lp_normalization(g: Graph, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    axes = [x.axis(axis)]
    norm = euclidean_norm(x, axes) if p == 2 else x.apply("abs").reduce("sum", axes)
    return (x / norm).where(norm, 0)


@operator("LRN")
def lrn(
    g: Graph, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size % 2 == 0:
        raise Unsupported(f"primd lacks LRN with an even size, here {size}")
    options = {"local_size": size, "alpha": alpha, "beta": beta, "k": bias}
    return g.step("lrn", {"src": x}, alg="across_channels", **options)
