"""Maths, logic and casts, element by element."""

import math
from functools import partial, reduce
from typing import Literal

from primd.engine.importers.onnx import patterns
from primd.engine.importers.onnx.arithmetic import MAX_ELEMENTS, is_traced
from primd.engine.importers.onnx.elements import dtype_of
from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType
from primd.schemas.base import F32_MAX
from primd.schemas.errors import Unsupported

_UNARY = {
    **{
        name: name.lower()
        for name in (
            *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh"),
            *("Erf", "Exp", "Floor", "HardSwish", "Log", "Mish", "Reciprocal", "Relu", "Round"),
            *("Expm1", "Log1p", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
        )
    },
    "Sigmoid": "logistic",
    "Softplus": "soft_relu",
}
_BINARY = {
    "And": "min",
    "BitwiseAnd": "bit_and",
    "BitwiseOr": "bit_or",
    "BitwiseXor": "bit_xor",
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
    "Or": "max",
    "Xor": "ne",
}
# What would round to infinity. A fused chain holds it in f32, where it is still finite.
_OVERFLOWS = {DType.f16: 2.0**16 - 2.0**4, DType.bf16: 2.0**128 - 2.0**119}


def _register_unary(name: str, alg: str) -> None:
    operator(name)(lambda g, x: x.apply(alg))


def _register_binary(name: str, alg: str) -> None:
    operator(name)(lambda g, a, b: _alike(a, b).combine(alg, b))


for _name, _alg in _UNARY.items():
    _register_unary(_name, _alg)
for _name, _alg in _BINARY.items():
    _register_binary(_name, _alg)


def _alike(first: Value, second: Value) -> Value:
    """Returns `first`, once the two are known to have one dtype."""
    if first.dtype != second.dtype:
        raise TypeError("their element types differ")
    return first


def _wrapped(x: Value, dtype: DType) -> Value:
    """The low bits of an integer. ONNX's integers wrap, where the engine's would saturate."""
    few = x.known if x.known is not None and x.known.size <= MAX_ELEMENTS else None
    if dtype == DType.s64 or (few is not None and (dtype == DType.s32 or not is_traced(few))):
        return x.to(dtype)
    if dtype == DType.u8:
        return x.combine("bit_and", x.graph.constant(255, DType.s64), dtype=dtype)
    unused = x.graph.constant(64 - 8 * dtype.size, DType.s64)
    inputs = {"src0": x, "src1": unused, "post_op.0.src1": unused}
    back = {"kind": "binary", "alg": "shift_right"}
    return x.graph.step("binary", inputs, alg="shift_left", post_ops=[back], dtype=dtype)


def _arithmetic(alg: str, a: Value, b: Value) -> Value:
    if _alike(a, b).dtype.is_integer:
        return _wrapped(a.combine(alg, b, dtype=DType.s64), a.dtype)
    return a.combine(alg, b)


@operator("Add")
def add(g: Graph, a: Value, b: Value) -> Value:
    return _arithmetic("add", a, b)


@operator("Sub")
def subtract(g: Graph, a: Value, b: Value) -> Value:
    return patterns.simplified_difference(_arithmetic("sub", a, b))


@operator("Mul")
def multiply(g: Graph, a: Value, b: Value) -> Value:
    return patterns.simplified(_arithmetic("mul", a, b))


@operator("Div")
def divide(g: Graph, a: Value, b: Value) -> Value:
    return patterns.simplified(_alike(a, b).combine("quotient" if a.dtype.is_integer else "div", b))


@operator("Mod")
def remainder(g: Graph, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return _alike(a, b).combine("fmod" if fmod else "mod", b)


@operator("Neg")
def negate(g: Graph, x: Value) -> Value:
    return _wrapped(x.apply("neg", DType.s64), x.dtype) if x.dtype.is_integer else x.apply("neg")


@operator("Pow")
def power(g: Graph, x: Value, y: Value) -> Value:
    exponent = y.scalar if y.rank <= x.rank else None
    if exponent == 2:
        return _arithmetic("mul", x, x)
    if x.dtype.is_integer:
        return x.to(DType.f64).combine("power", y).apply("trunc", x.dtype)
    if exponent == 0.5:
        return x.apply("sqrt")
    is_few = all(isinstance(n, int) for n in x.dims) and x.count <= MAX_ELEMENTS
    # A few numbers may be truncated into a shape, so they take `power`, which rounds correctly.
    if exponent and x.dtype != DType.f64 and abs(exponent) < 2**24 and not is_few:
        return x.apply("pow", beta=float(exponent))
    return x.combine("power", y)


@operator("BitShift")
def shift(g: Graph, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return _wrapped(x.combine(f"shift_{direction.lower()}", y, dtype=DType.s64), x.dtype)


@operator("BitwiseNot")
def invert(g: Graph, x: Value) -> Value:
    return x.combine("bit_xor", 255 if x.dtype == DType.u8 else -1)


@operator("Not")
def logical_not(g: Graph, x: Value) -> Value:
    return x.combine("eq", 0)


@operator("Min")
def minimum(g: Graph, *values: Value) -> Value:
    return reduce(lambda a, b: _alike(a, b).combine("min", b), values)


@operator("Max")
def maximum(g: Graph, *values: Value) -> Value:
    return reduce(lambda a, b: _alike(a, b).combine("max", b), values)


@operator("Sum")
def total(g: Graph, *values: Value) -> Value:
    return reduce(partial(_arithmetic, "add"), values)


@operator("Mean")
def mean(g: Graph, *values: Value) -> Value:
    return total(g, *values) / len(values)


@operator("Where")
def where(g: Graph, condition: Value, x: Value, y: Value) -> Value:
    return _alike(x, y).where(condition, y)


@operator("IsNaN")
def is_nan(g: Graph, x: Value) -> Value:
    return x.combine("ne", x)


@operator("IsInf")
def is_inf(g: Graph, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    overflow = _OVERFLOWS.get(x.dtype, math.inf) if detect_negative or detect_positive else math.nan
    if detect_negative and not detect_positive:
        return x.combine("le", -overflow)
    return (x.apply("abs") if detect_negative else x).combine("ge", overflow)


@operator("Clip")
def clip(
    g: Graph,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    low, high = (low if min is None else x.like(min)), (high if max is None else x.like(max))
    a, b = (low.scalar, high.scalar) if low and high else (None, None)
    if x.dtype == DType.f32 and a is not None and b is not None and -F32_MAX <= a <= b <= F32_MAX:
        return x.apply("clip", alpha=a, beta=b)
    x = x.combine("max", low.reshape(())) if low else x
    return x.combine("min", high.reshape(())) if high else x


@operator("Elu")
def elu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return x.apply("elu", alpha=alpha)


@operator("LeakyRelu")
def leaky_relu(g: Graph, x: Value, *, alpha: float = 0.01) -> Value:
    return x.apply("relu", alpha=alpha)


@operator("HardSigmoid")
def hard_sigmoid(g: Graph, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.apply("hardsigmoid", alpha=alpha, beta=beta)


@operator("Swish")
def swish(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return x.apply("swish", alpha=alpha)


@operator("Gelu")
def gelu(g: Graph, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return x.apply("gelu_tanh" if approximate == "tanh" else "gelu_erf")


@operator("PRelu")
def prelu(g: Graph, x: Value, slope: Value) -> Value:
    if x.dtype.is_integer:
        return _arithmetic("mul", x, slope).where(x.combine("lt", 0), x)
    return g.step("prelu", {"src": x, "weights": slope.with_rank(x.rank)})


@operator("Identity")
def identity(g: Graph, x: Value) -> Value:
    return x


@operator("Dropout")
def dropout(
    g: Graph,
    x: Value,
    share: Value | None = None,
    training_mode: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if training_mode and g.number(training_mode) and (g.number(share) if share else ratio):
        raise Unsupported("primd lacks random numbers; export the model for inference")
    return [x, g.full(x.dims, 1, DType.boolean if g.opset >= 10 else x.dtype)]


@operator("Cast")
def cast(g: Graph, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes concern only 8-bit floats."""
    return _cast(x, dtype_of(to))


@operator("CastLike")
def cast_like(
    g: Graph, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _cast(x, like.dtype)


def _cast(x: Value, dtype: DType) -> Value:
    kind, inputs, options = x.origin
    if (x.dtype, dtype) == (DType.s32, DType.f32) and kind in ("matmul", "convolution"):
        return x.graph.step(kind, inputs, **{**options, "dtype": dtype})  # so that scales fuse
    if x.dtype == dtype == DType.f16 and kind == "matmul":  # fusion would skip that rounding
        return x.graph.step(kind, inputs, **{**options, "dtype": DType.f32}).to(dtype)
    if not dtype.is_integer or dtype == DType.boolean:
        return x.to(dtype)
    if not x.dtype.is_integer:
        return x.apply("trunc", dtype)
    (low, high), (least, most) = dtype.limits, x.dtype.limits
    return x.to(dtype) if low <= least and most <= high else _wrapped(x, dtype)
