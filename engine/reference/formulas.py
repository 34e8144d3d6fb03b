"""The eltwise and binary algorithms, as textbooks write them."""

import math
from collections.abc import Callable

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.dtypes import Array
from primd.engine.reference.estimate import TINY, TOLERANCE, ULP, Estimate, Integers, propagate

_CHUNK = 1 << 16
_INTEGER_ELTWISE = ("abs", "clip", "clip_v2", "relu", "round", "square")


def _erfc(x: Array) -> Array:
    """NumPy has none, and a loop over Python's holds the GIL, so it goes a chunk at a time."""
    flat, y = x.ravel(), np.empty(x.size)
    for start in range(0, x.size, _CHUNK):
        checkpoint()
        y[start : start + _CHUNK] = list(map(math.erfc, flat[start : start + _CHUNK].tolist()))
    return y.reshape(x.shape)


def _times(x: Array, factor: Array | float) -> Array:
    """x * factor, but 0 * inf is 0, which is the limit of the functions that use this."""
    return np.where((factor == 0) & np.isinf(x), 0.0, x * factor)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _hardsigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(_times(x, alpha) + beta, 0, 1))


def _pow(x: Array, alpha: float, beta: float) -> Array:
    # C's pow, which np.power follows for an array of exponents but not for some scalar ones.
    powers = np.power(x, np.full_like(x, beta)) if alpha else np.zeros_like(x)
    return np.where(np.isnan(x), x, alpha * powers)


_ELTWISE: dict[str, Callable[[Array, float, float], Array]] = {
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: _times(x, _erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x, a, b: _times(
        x, (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    ),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x, a, b: _times(x, _hardsigmoid(x, a, b)),
    "linear": lambda x, a, b: _times(x, a) + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: _logistic(x),
    "mish": lambda x, a, b: _times(x, np.tanh(np.logaddexp(0, x))),
    "pow": _pow,
    "relu": lambda x, a, b: np.where(x < 0, _times(x, a), x),
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: _times(x, _logistic(_times(x, a))),
    "tanh": lambda x, a, b: np.tanh(x),
}
_BINARY: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": lambda a, b, condition: np.asarray(np.where(condition != 0, a, b)),
    "prelu": lambda x, slope: np.where(x < 0, _times(x, slope), x),
}


def _no_error(y: Array) -> Array:
    return np.zeros_like(y)


def _rounding_error(y: Array) -> Array:
    return 4 * ULP * y + np.where(y > 0, 2.0**-149, 0)


def _integers(values: Array) -> Estimate:
    """However large a product gets, it stays finite, so that 0 times it is 0."""
    return Integers.exact(np.clip(values.astype(np.float64), -1e150, 1e150))


def eltwise(x: Estimate, alg: str, alpha: float = 0.0, beta: float = 0.0) -> Estimate:
    alpha, beta = float(np.float32(alpha)), float(np.float32(beta))
    keeps_integers = not alpha if alg == "relu" else alpha.is_integer() and beta.is_integer()
    if isinstance(x, Integers) and alg in _INTEGER_ELTWISE and keeps_integers:
        return _integers(_ELTWISE[alg](x.value, alpha, beta))

    def allowed(y: Array) -> Array:
        if alg in ("abs", "clip", "clip_v2", "round") or (alg == "relu" and not alpha):
            return _no_error(y)
        if alg in ("relu", "sqrt", "square"):
            return _rounding_error(y)
        if alg in ("exp", "pow"):
            return TOLERANCE * y + TINY
        return np.asarray(TOLERANCE * (1 + y) + (ULP * abs(beta) if alg == "linear" else 0))

    return propagate(lambda value: _ELTWISE[alg](value, alpha, beta), allowed, x)


def binary(alg: str, *operands: Estimate) -> Estimate:
    if alg not in ("div", "prelu") and all(isinstance(x, Integers) for x in operands):
        return _integers(_BINARY[alg](*(x.value for x in operands)))
    operands = tuple(x.in_f32() for x in operands)
    allowed = _rounding_error if alg in ("add", "sub", "mul", "div", "prelu") else _no_error
    result = propagate(lambda *x: _BINARY[alg](*x).astype(np.float64), allowed, *operands)
    if alg in ("eq", "ne"):  # these can flip strictly between the ends of an error
        a, b = operands
        margin = a.error + b.error
        unsure = (margin > 0) & (np.abs(a.value - b.value) <= margin)
        return Estimate(result.value, np.where(unsure, 1.0, result.error))
    return result
