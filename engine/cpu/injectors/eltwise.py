"""The eltwise formulas. NaN propagates, and an infinity gives the function's limit."""

import math
from collections.abc import Callable

from primd.engine.cpu.jit import maths, maths_f64
from primd.engine.cpu.jit.values import F64, Vec, at_least, at_most, clamp, fma, where


def gated(x: Vec, gate: Vec) -> Vec:
    """x * gate, but 0 where the gate is 0, even if x is infinite."""
    return where(gate.equals(0), 0.0, x * gate)


def logistic(x: Vec) -> Vec:
    return 1 / (1 + maths.exp(-x))


def elu(x: Vec, alpha: Vec) -> Vec:
    return where(x > 0, x, alpha * maths.expm1(x))


def gelu_tanh(x: Vec) -> Vec:
    # The denominator is infinite from here down, so -inf gives 0.
    x = at_least(x, -30 if maths.is_f64(x) else -11)
    scale = -2 * math.sqrt(2 / math.pi)  # (1 + tanh u) / 2 is 1 / (1 + exp(-2u))
    return x / (1 + maths.exp(x * fma(x * x, 0.044715 * scale, scale)))


def hardsigmoid(x: Vec, alpha: Vec, beta: Vec) -> Vec:
    return clamp(fma(x, alpha, beta), 0, 1)


def mish(x: Vec) -> Vec:
    e = maths.exp(at_most(x, 20))
    n = e * (e + 2)  # tanh(log(1 + e)) is n / (n + 2)
    return gated(x, n / (n + 2))


def soft_relu(x: Vec, alpha: Vec) -> Vec:
    z = alpha * x
    return where(z > 0, x, 0.0) + maths.log1p(maths.exp(-abs(z))) / alpha


def pow_even(x: Vec, alpha: Vec, beta: Vec) -> Vec:
    return maths.power(abs(x), beta, alpha)


def pow_odd(x: Vec, alpha: Vec, beta: Vec) -> Vec:
    return pow_even(x, alpha, beta) * x.like(1).apply("copysign", x)


def pow_fractional(x: Vec, alpha: Vec, beta: Vec) -> Vec:
    return where((x < 0) & (x > -math.inf), math.nan, pow_even(x, alpha, beta))


def erf(x: Vec) -> Vec:
    if maths.is_f64(x):
        return maths.erf(x)
    series = [2 / math.sqrt(math.pi) * c for c in (1, -1 / 3, 1 / 10, -1 / 42)]
    return where(abs(x) < 0.25, x * maths_f64.polynomial(x * x, series), maths.erf(x))


def _through_f64(name: str) -> Callable[[Vec], Vec]:
    return lambda x: getattr(maths_f64, name)(x.to(F64)).to(x.type)


FORMULAS: dict[str, Callable[..., Vec]] = {
    **{
        name: _through_f64(name)
        for name in (
            *("acos", "acosh", "asin", "asinh", "atan", "atanh"),
            *("cos", "cosh", "sin", "sinh", "tan", "expm1", "log1p"),
        )
    },
    "ceil": lambda x: x.apply("ceil"),
    "erf": erf,
    "floor": lambda x: x.apply("floor"),
    "neg": lambda x: -x,
    "sign": lambda x: where(x > 0, 1.0, where(x < 0, -1.0, x)),
    "trunc": lambda x: x.apply("trunc"),
    "abs": lambda x: abs(x),
    "clip": clamp,
    "constant": lambda x, value: where(x.is_nan(), x, value),
    "elu": elu,
    "exp": maths.exp,
    "finite_or_zero": maths.finite_or_zero,
    "gelu_erf": maths.gelu,
    "gelu_tanh": gelu_tanh,
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x, alpha, beta: gated(x, hardsigmoid(x, alpha, beta)),
    "leaky_relu": lambda x, alpha: where(x < 0, alpha * x, x),
    "linear": fma,
    "log": maths.log,
    "logistic": logistic,
    "mish": mish,
    "pow_even": pow_even,
    "pow_fractional": pow_fractional,
    "pow_odd": pow_odd,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: at_least(x, 0),
    "round": lambda x: x.apply("roundeven"),
    "scaled": lambda x, factor: where(x.is_nan(), x, gated(x, factor)),
    "scaled_cube": lambda x, alpha: alpha * x * x * x,
    "scaled_square": lambda x, alpha: alpha * x * x,
    "soft_relu": soft_relu,
    "sqrt": lambda x: x.apply("sqrt"),
    "square": lambda x: x * x,
    "swish": lambda x, alpha: gated(x, logistic(alpha * x)),
    "tanh": maths.tanh,
    "to_s8": lambda x: x - 128,
    "to_u8": lambda x: x + 128,
}
