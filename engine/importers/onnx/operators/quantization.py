"""Quantization. Products of 8-bit tensors run on the integer kernels, in any of ONNX's forms."""

from typing import Any, Literal

from primd.engine.importers.onnx.elements import dtype_of
from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.factors import Factor, dequantized
from primd.engine.importers.onnx.operators.products import multiply
from primd.engine.importers.onnx.operators.windows import Convolution
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value, concatenate
from primd.engine.layout.dtypes import DType, ceil_div
from primd.schemas.errors import Unsupported


def _aligned(g: Graph, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, in the rank of `x`."""
    if parameter.count == 1:
        return parameter.reshape((1,) * x.rank)
    if block_size:
        if parameter.dims[axis] != ceil_div(x.dims[axis], block_size):
            raise ValueError(f"its parameters are not one for each block of {block_size}")
        if parameter.dtype.is_sent_as_bytes:  # which no gather takes
            parameter = parameter.to(DType.s8 if parameter.dtype.is_integer else DType.f32)
        parameter = parameter.take(
            g.iota(x.dims[axis]).combine("quotient", block_size), x.axis(axis)
        )
    elif parameter.rank == 1:
        parameter = parameter.along(x.axis(axis), x.rank)
    parameter = parameter.with_rank(x.rank)
    if any(n not in (1, full) for n, full in zip(parameter.dims, x.dims, strict=True)):
        raise ValueError("its parameters are not one for each index")
    return parameter


def _factor(
    g: Graph,
    x: Value,
    scale: Value | None,
    zero_point: Value | None,
    axis: int,
    block_size: int = 0,
) -> Factor:
    if block_size and scale and _fills_whole_blocks(x, scale, axis, block_size):
        factor = Factor(x, scale, zero_point and zero_point.reshape(scale.dims))
    else:
        factor = Factor(
            x, *(y and _aligned(g, y, x, axis, block_size) for y in (scale, zero_point))
        )
    # Symmetric weights come with zeros, which would cost a sum of each row of the other factor.
    is_zero = zero_point and zero_point.known is not None and not zero_point.known.any()
    return factor._replace(zero_point=None) if is_zero else factor


def _fills_whole_blocks(x: Value, scale: Value, axis: int, block_size: int) -> bool:
    if scale.rank != x.rank:
        return False
    along = x.axis(axis)
    return x.dims == tuple(n * block_size if d == along else n for d, n in enumerate(scale.dims))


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
    usual = DType.f32 if scale.dtype == DType.e8m0 else scale.dtype
    dtype = dtype_of(output_dtype) if output_dtype else usual
    if zero_point and not x.dtype.is_integer:
        sizes = zero_point.to(DType.f32).with_rank(1).apply("abs")
        if g.number(sizes.reduce("max", range(sizes.rank))):
            raise ValueError("the zero points of floats must be 0")
        zero_point = None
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


@operator("com.microsoft.MatMulNBits", most_outputs=1)
def matmul_n_bits(
    g: Graph,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    group_indices: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[4, 8] = 4,
    accuracy_level: int = 0,  # the least that is asked for; f32 is the most
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """ONNX Runtime's. A row of `b` is a column of the weights, padded to whole blocks."""
    if group_indices:
        raise Unsupported("primd lacks MatMulNBits with g_idx; quantize without activation order")
    blocks = ceil_div(K, block_size)
    if a.dims[-1] != K or b.dtype != DType.u8 or 8 * b.count != N * blocks * block_size * bits:
        raise ValueError(f"K = {K}, N = {N} and block_size = {block_size} do not describe them")

    def rows_of(packed: Value, dtype: DType) -> Value:
        if bits == 8:
            return packed.reshape((N, packed.count // N))
        dims = (N, 2 * packed.count // N)
        return g.step(
            "reshape", {"src": packed}, src={"dims": dims, "dtype": str(dtype)}, dims=dims
        )

    scales = scales.reshape((N, blocks))
    if zero_points is None:  # the middle of the range, so these are signed but for their top bit
        signed = b.combine("bit_xor", 0x88) if bits == 4 else b.combine("sub", 128, dtype=DType.s8)
        weights = Factor(rows_of(signed, DType.s4), scales)
    elif zero_points.dtype == DType.u8:
        zeros = rows_of(zero_points, DType.u4).to(DType.u8).slice(1, 0, blocks)
        weights = Factor(rows_of(b, DType.u4), scales, zeros)
    else:  # the engine's zero points are integers
        values = rows_of(b, DType.u4).to(DType.f32).reshape((N, blocks, block_size))
        values = (values - zero_points.reshape((N, blocks, 1))) * scales.reshape((N, blocks, 1))
        weights = Factor(values.reshape((N, blocks * block_size)))
    if padding := blocks * block_size - K:
        a = concatenate([a, g.full((*a.dims[:-1], padding), 0, a.dtype)], a.rank - 1)
    return multiply(g, Factor(a), weights.map(lambda x: x.transpose((1, 0))), a.dtype, bias)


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
