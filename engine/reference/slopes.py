"""The derivatives of the eltwise algorithms, as textbooks write them."""

import math
from collections.abc import Callable

import numpy as np

from primd.engine.layout.dtypes import Array
from primd.engine.reference.estimate import Estimate, overflowed, precision
from primd.engine.reference.formulas import ELTWISE, times


def _of(alg: str, x: Array, alpha: float = 1.0) -> Array:
    return ELTWISE[alg](x, alpha, 0.0)


def _gelu_tanh(x: Array, a: float, b: float) -> Array:
    x, scale = np.clip(x, -1e3, 1e3), math.sqrt(2 / math.pi)
    t = np.tanh(scale * (x + 0.044715 * x**3))
    return np.asarray((1 + t + x * (1 - t * t) * scale * (1 + 3 * 0.044715 * x**2)) / 2)


def _mish(x: Array, a: float, b: float) -> Array:
    t = np.tanh(_of("soft_relu", x))
    return np.asarray(t + times(x, (1 - t * t) * _of("logistic", x)))


def _swish(x: Array, a: float, b: float) -> Array:
    s = _of("logistic", times(x, a))
    return np.asarray(s + times(times(x, a), s * (1 - s)))


def _hardswish(x: Array, a: float, b: float) -> Array:
    gate = times(x, a) + b
    return np.where(gate <= 0, 0, np.where(gate >= 1, 1, gate + times(x, a)))


_SLOPES: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.sign(x),
    "acos": lambda x, a, b: -1 / np.sqrt((1 - x) * (1 + x)),
    "acosh": lambda x, a, b: 1 / np.sqrt(x - 1) / np.sqrt(x + 1),
    "asin": lambda x, a, b: 1 / np.sqrt((1 - x) * (1 + x)),
    "asinh": lambda x, a, b: 1 / np.hypot(x, 1),
    "atan": lambda x, a, b: 1 / (1 + x * x),
    "atanh": lambda x, a, b: 1 / ((1 - x) * (1 + x)),
    "clip": lambda x, a, b: 1.0 * ((a < x) & (x <= b)),
    "clip_v2": lambda x, a, b: 1.0 * ((a < x) & (x < b)),
    "cos": lambda x, a, b: -np.sin(x),
    "cosh": lambda x, a, b: np.sinh(x),
    "elu": lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    "erf": lambda x, a, b: 2 / math.sqrt(math.pi) * np.exp(-x * x),
    "exp": lambda x, a, b: np.exp(x),
    "expm1": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: (
        (1 + _of("erf", x / math.sqrt(2))) / 2
        + times(x, np.exp(-x * x / 2) / math.sqrt(2 * math.pi))
    ),
    "gelu_tanh": _gelu_tanh,
    "hardsigmoid": lambda x, a, b: a * ((a * x + b > 0) & (a * x + b < 1)),
    "hardswish": _hardswish,
    "log": lambda x, a, b: 1 / x,
    "log1p": lambda x, a, b: 1 / (1 + x),
    "logistic": lambda x, a, b: _of("logistic", x) * _of("logistic", -x),
    "mish": _mish,
    "pow": lambda x, a, b: ELTWISE["pow"](x, a * b, b - 1) if a * b else np.zeros_like(x),
    "reciprocal": lambda x, a, b: -1 / x / x,
    "relu": lambda x, a, b: np.where(x > 0, 1, a),
    "sin": lambda x, a, b: np.cos(x),
    "sinh": lambda x, a, b: np.cosh(x),
    "soft_relu": lambda x, a, b: _of("logistic", a * x),
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "square": lambda x, a, b: 2 * x,
    "swish": _swish,
    "tan": lambda x, a, b: 1 / np.cos(x) ** 2,
    "tanh": lambda x, a, b: 1 / np.cosh(x) ** 2,
}
_FROM_DST: dict[str, Callable[[Array, float, float], Array]] = {
    **_SLOPES,
    "elu": lambda y, a, b: np.where(y > 0, 1, y + a),
    "exp": lambda y, a, b: y,
    "logistic": lambda y, a, b: y * (1 - y),
    "sqrt": lambda y, a, b: 0.5 / y,
    "tanh": lambda y, a, b: 1 - y * y,
}


def chained(
    diff: Array, x: Array, alg: str, alpha: float, beta: float, *, is_dst: bool
) -> Estimate:
    """diff * f'(x), which is 0 wherever f' is."""
    alpha, beta, floats = float(np.float32(alpha)), float(np.float32(beta)), precision.get()
    formula = (_FROM_DST if is_dst else _SLOPES)[alg]
    slope = overflowed(formula(x, alpha, beta))
    error = floats.tolerance * (1 + np.abs(slope))
    if alg in ("hardsigmoid", "hardswish"):  # whose kinks lie where rounding puts them
        for nudge in (-4 * floats.ulp, 4 * floats.ulp):
            moved = formula(x, alpha, beta + nudge * (1 + abs(beta)))
            error = error + np.abs(moved - slope)
    value = overflowed(np.where(slope == 0, 0, diff * slope))
    return Estimate(
        value, np.where(np.isfinite(value), times(np.abs(diff), error) + floats.tiny, 0)
    )
