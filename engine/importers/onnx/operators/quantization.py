"""Quantization. Products of 8-bit tensors run on the integer kernels, in any of ONNX's forms."""

from typing import Any

from primd.engine.importers.onnx.elements import dtype_of
from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.factors import Factor, dequantized
from primd.engine.importers.onnx.operators.products import multiply
from primd.engine.importers.onnx.operators.windows import Convolution
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType


def _aligned(g: Graph, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, in the rank of `x`."""
    if parameter.count == 1:
        return parameter.reshape((1,) * x.rank)
    if block_size:
        blocks = g.iota(x.dims[axis]).combine("quotient", block_size)
        return parameter.take(blocks, x.axis(axis))
    return (
        parameter.along(x.axis(axis), x.rank)
        if parameter.rank == 1
        else parameter.with_rank(x.rank)
    )


def _factor(
    g: Graph,
    x: Value,
    scale: Value | None,
    zero_point: Value | None,
    axis: int,
    block_size: int = 0,
) -> Factor:
    return Factor(x, *(y and _aligned(g, y, x, axis, block_size) for y in (scale, zero_point)))


@operator("DequantizeLinear")
def dequantize(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return dequantized(_factor(g, x, scale, zero_point, axis, block_size), dtype)


@operator("QuantizeLinear")
def quantize(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """ONNX rounds before it adds the zero point, and the engine's own quantization after."""
    dtype = zero_point.dtype if zero_point else dtype_of(output_dtype) if output_dtype else DType.u8
    divided_in = dtype_of(precision) if precision else scale.dtype
    steps = x.combine("div", _aligned(g, scale, x, axis, block_size), dtype=divided_in)
    if zero_point is None:
        return steps.apply("round", dtype)
    offset = _aligned(g, zero_point, x, axis, block_size)
    return g.step("binary", {"src0": steps.apply("round"), "src1": offset}, alg="add", dtype=dtype)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(g: Graph, x: Value) -> list[Value]:
    flat = x.with_rank(1) if x.count else g.constant([0], x.dtype)
    low, high = (flat.reduce(alg, range(flat.rank)).combine(alg, 0) for alg in ("min", "max"))
    width = high - low
    scale = (width / 255).where(width, 1)
    zero_point = (low.apply("neg") / scale).apply("round", DType.u8)
    return [quantize(g, x, scale, zero_point), scale.reshape(()), zero_point.reshape(())]


@operator("MatMulInteger")
def integer_matmul(
    g: Graph, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return multiply(g, _factor(g, a, None, a_zero, -2), _factor(g, b, None, b_zero, -1), DType.s32)


@operator("QLinearMatMul")
def quantized_matmul(g: Graph, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = inputs
    factors = _factor(g, a, a_scale, a_zero, -2), _factor(g, b, b_scale, b_zero, -1)
    return quantize(g, multiply(g, *factors, DType.f32), scale.to(DType.f32), zero_point, axis=-1)


@operator("ConvInteger", attributes=Convolution)
def integer_convolution(
    g: Graph,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **given: Any,
) -> Value:
    factors = _factor(g, x, None, x_zero, 1), _factor(g, w, None, w_zero, 0)
    return Convolution(**given).of(g, *factors, None, DType.s32)


@operator("QLinearConv", attributes=Convolution)
def quantized_convolution(g: Graph, *inputs: Value, **given: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero_point, *biases = inputs
    bias = biases[0].to(DType.f32) * (x_scale * w_scale) if biases else None
    factors = _factor(g, x, x_scale, x_zero, 1), _factor(g, w, w_scale, w_zero, 0)
    return quantize(g, Convolution(**given).of(g, *factors, bias, DType.f32), scale, zero_point)
