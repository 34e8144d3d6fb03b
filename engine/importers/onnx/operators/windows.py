"""Convolutions and poolings."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.factors import Factor, arguments, factors_of
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.schemas.errors import Unsupported

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints = list[int] | None


def _windows(
    x: Value, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints
) -> list[Window1d]:
    rank = x.rank - 2
    if not 1 <= rank <= 3:
        raise Unsupported(f"primd lacks windows over {rank} spatial dims; it has 1 to 3")
    pads, ones = pads or [0] * 2 * rank, [1] * rank
    columns = (
        x.dims[2:],
        map(int, kernel),
        strides or ones,
        dilations or ones,
        pads[:rank],
        pads[rank:],
    )
    return [Window1d(*row) for row in zip(*columns, strict=True)]


def _with_padding(window: Window1d, padding: int, auto_pad: AutoPad) -> Window1d:
    """Half of `padding` on each side. `auto_pad` says which gets an odd one."""
    less, more = int(padding) // 2, ceil_div(int(padding), 2)
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return window._replace(before=before, after=after)


def _options(windows: list[Window1d], auto_pad: AutoPad = "NOTSET") -> dict[str, Any]:
    if auto_pad.startswith("SAME"):
        needed = (
            (ceil_div(w.extent, w.stride) - 1) * w.stride + w.reach - w.extent for w in windows
        )
        windows = [
            _with_padding(w, max(n, 0), auto_pad) for w, n in zip(windows, needed, strict=True)
        ]
    return {
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows],
        "padding_l": [window.before for window in windows],
        "padding_r": [window.after for window in windows],
    }


class Convolution(NamedTuple):
    """The attributes that Conv and its quantized forms share."""

    auto_pad: AutoPad = "NOTSET"
    dilations: Ints = None
    group: int = 1
    kernel_shape: Ints = None
    pads: Ints = None
    strides: Ints = None

    def windows(self, x: Value, weights: Value) -> list[Window1d]:
        if self.kernel_shape and tuple(self.kernel_shape) != weights.dims[2:]:
            raise ValueError(f"kernel_shape is {self.kernel_shape}")
        return _windows(x, weights.dims[2:], self.strides, self.dilations, self.pads)

    def of(self, g: Graph, x: Factor, weights: Factor, bias: Value | None, dtype: DType) -> Value:
        inputs, options = arguments(src=x, weights=weights)
        options |= _options(self.windows(x.values, weights.values), self.auto_pad)
        options |= {"groups": self.group, "alg": "direct" if g.exact else "auto"}
        return g.step("convolution", {**inputs, "bias": bias}, dtype=dtype, **options)


@operator("Conv", attributes=Convolution)
def convolution(
    g: Graph, x: Value, weights: Value, bias: Value | None = None, **given: Any
) -> Value:
    return Convolution(**given).of(g, *factors_of(x, weights), bias, x.dtype)


@operator("ConvTranspose", attributes=Convolution)
def deconvolution(
    g: Graph,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **given: Any,
) -> Value:
    attributes, windows = Convolution(**given), []
    auto_pad, groups, rank = attributes.auto_pad, attributes.group, x.rank - 2
    for axis, window in enumerate(attributes.windows(x, weights)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else window.extent * window.stride
            padding = (window.extent - 1) * window.stride + window.reach + extra - wanted
            if padding > 0:
                window = _with_padding(window, padding, auto_pad)
            else:
                window = window._replace(before=0, after=int(padding))
        windows.append(window._replace(after=window.after - extra))
    inputs, outputs, *kernel = weights.dims
    grouped = weights.reshape((groups, inputs // groups, outputs, *kernel))
    swapped = grouped.transpose((0, 2, 1, *range(3, grouped.rank)))
    tensors = {"src": x, "weights": swapped, "bias": bias}
    return g.step("deconvolution", tensors, groups=groups, **_options(windows))


class Pooling(NamedTuple):
    kernel_shape: list[int]
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: int = 0
    dilations: Ints = None
    pads: Ints = None
    strides: Ints = None

    def of(self, g: Graph, x: Value, alg: str) -> Value:
        windows = _windows(x, self.kernel_shape, self.strides, self.dilations, self.pads)
        options = {"kernel": self.kernel_shape, **_options(windows, self.auto_pad)}
        ceil_mode = bool(self.ceil_mode) and self.auto_pad == "NOTSET"
        return g.step("pooling", {"src": x}, alg=alg, ceil_mode=ceil_mode, **options)


@operator("MaxPool", attributes=Pooling, most_outputs=1)
def max_pool(g: Graph, x: Value, *, storage_order: int = 0, **given: Any) -> Value:
    """`storage_order` concerns only the indices."""
    return Pooling(**given).of(g, x, "max")


@operator("AveragePool", attributes=Pooling)
def average_pool(g: Graph, x: Value, *, count_include_pad: int = 0, **given: Any) -> Value:
    """A last window's overhang never counts, as in PyTorch and ONNX Runtime.

    ONNX's reference counts it. PyTorch has no dilations, so there nothing says which is meant.
    """
    pooling = Pooling(**given)
    if count_include_pad and pooling.ceil_mode and max(pooling.dilations or [1]) > 1:
        raise Unsupported("primd lacks AveragePool with dilations, ceil_mode and count_include_pad")
    return pooling.of(g, x, f"avg_{'include' if count_include_pad else 'exclude'}_padding")


@operator("LpPool", attributes=Pooling)
def lp_pool(g: Graph, x: Value, *, p: int = 2, ceil_mode: Literal[0] = 0, **given: Any) -> Value:
    pooling, powers = Pooling(**given), x.apply("abs", DType.f32).apply("pow", beta=float(p))
    total = pooling.of(g, powers, "avg_include_padding") * math.prod(pooling.kernel_shape)
    return total.apply("pow", x.dtype, beta=1 / p)


@operator("GlobalAveragePool")
def global_average_pool(g: Graph, x: Value) -> Value:
    return x.reduce("mean", range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(g: Graph, x: Value) -> Value:
    return x.reduce("max", range(2, x.rank))


@operator("GlobalLpPool")
def global_lp_pool(g: Graph, x: Value, *, p: int = 2) -> Value:
    axes = list(range(2, x.rank))
    return g.step("reduction", {"src": x}, alg="norm_lp_sum", axes=axes, p=float(p))
