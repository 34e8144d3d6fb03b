"""The slope of each eltwise algorithm, from its x, alpha and beta. At a kink it is oneDNN's."""

import math
from collections.abc import Callable

from primd.engine.cpu.injectors.eltwise import FORMULAS as ELTWISE
from primd.engine.cpu.injectors.eltwise import gated, logistic
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.values import Vec, at_most, clamp, fma, where


def _bell(x: Vec) -> Vec:
    """The slope of the logistic function, with no cancellation in its tails."""
    e = maths.exp(-abs(x))
    return e / ((1 + e) * (1 + e))


def gelu_erf(x: Vec, *_: Vec) -> Vec:
    density = maths.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return fma(maths.erf(x * math.sqrt(0.5)), 0.5, 0.5) + gated(x, density)


def gelu_tanh(x: Vec, *_: Vec) -> Vec:
    x, scale = clamp(x, -30, 30), 2 * math.sqrt(2 / math.pi)  # past those, the slope is 0 and 1
    s = logistic(x * fma(x * x, 0.044715 * scale, scale))
    return fma(s * (1 - s), x * fma(x * x, 3 * 0.044715 * scale, scale), s)


def hardswish(x: Vec, alpha: Vec, beta: Vec) -> Vec:
    gate = gated(x, alpha) + beta
    return where(gate <= 0, 0.0, where(gate >= 1, 1.0, gated(x, alpha) + gate))


def hardsigmoid(x: Vec, alpha: Vec, beta: Vec) -> Vec:
    gate = fma(x, alpha, beta)
    return where((gate > 0) & (gate < 1), alpha, 0.0)


def mish(x: Vec, *_: Vec) -> Vec:
    e = maths.exp(at_most(x, 20))
    n = e * (e + 2)  # tanh(log(1 + e)) is n / (n + 2)
    return n / (n + 2) + gated(at_most(x, 20), 4 * (e + 1) / (n + 2) * e / (n + 2))


def swish(x: Vec, alpha: Vec, _: Vec) -> Vec:
    z = gated(x, alpha)
    return logistic(z) + gated(z, _bell(z))


def _of(name: str, x: Vec) -> Vec:
    return ELTWISE[name](x)


_SLOPES: dict[str, Callable[[Vec, Vec, Vec], Vec]] = {
    "abs": lambda x, a, b: _of("sign", x),
    "acos": lambda x, a, b: -1 / _of("sqrt", (1 - x) * (1 + x)),
    "acosh": lambda x, a, b: 1 / (_of("sqrt", x - 1) * _of("sqrt", x + 1)),
    "asin": lambda x, a, b: 1 / _of("sqrt", (1 - x) * (1 + x)),
    "asinh": lambda x, a, b: 1 / _of("sqrt", fma(x, x, 1)),
    "atan": lambda x, a, b: 1 / fma(x, x, 1),
    "atanh": lambda x, a, b: 1 / ((1 - x) * (1 + x)),
    "clip": lambda x, a, b: where((x > a) & (x <= b), x.like(1), 0.0),
    "clip_v2": lambda x, a, b: where((x > a) & (x < b), x.like(1), 0.0),
    "cos": lambda x, a, b: -_of("sin", x),
    "cosh": lambda x, a, b: _of("sinh", x),
    "elu": lambda x, a, b: where(x > 0, 1.0, a * maths.exp(x)),
    "erf": lambda x, a, b: maths.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "exp": lambda x, a, b: maths.exp(x),
    "expm1": lambda x, a, b: maths.exp(x),
    "gelu_erf": gelu_erf,
    "gelu_tanh": gelu_tanh,
    "hardsigmoid": hardsigmoid,
    "hardswish": hardswish,
    "log": lambda x, a, b: 1 / x,
    "log1p": lambda x, a, b: 1 / (1 + x),
    "logistic": lambda x, a, b: _bell(x),
    "mish": mish,
    "reciprocal": lambda x, a, b: -1 / x / x,
    "relu": lambda x, a, b: where(x > 0, 1.0, a),
    "sin": lambda x, a, b: _of("cos", x),
    "sinh": lambda x, a, b: _of("cosh", x),
    "soft_relu": lambda x, a, b: logistic(a * x),
    "sqrt": lambda x, a, b: 0.5 / _of("sqrt", x),
    "square": lambda x, a, b: 2 * x,
    "swish": swish,
    "tan": lambda x, a, b: 1 + _of("square", _of("tan", x)),
    "tanh": lambda x, a, b: 4 * _bell(2 * x),
}
_SLOPES_FROM_DST: dict[str, Callable[[Vec, Vec, Vec], Vec]] = {
    "clip_v2": _SLOPES["clip_v2"],
    "elu": lambda y, a, b: where(y > 0, 1.0, y + a),
    "exp": lambda y, a, b: y,
    "logistic": lambda y, a, b: y * (1 - y),
    "relu": _SLOPES["relu"],
    "sqrt": lambda y, a, b: 0.5 / y,
    "tanh": lambda y, a, b: (1 - y) * (1 + y),
}
FORMULAS: dict[str, Callable[..., Vec]] = {
    "gated": gated,
    **{f"{alg}_slope": formula for alg, formula in _SLOPES.items()},
    **{f"{alg}_slope_from_dst": formula for alg, formula in _SLOPES_FROM_DST.items()},
}
