"""The eltwise and binary algorithms, as textbooks write them."""

import math
from collections.abc import Callable

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.dtypes import Array
from primd.engine.reference.estimate import Estimate, Integers, precision, propagate
from primd.schemas.algorithms import BITWISE_ALGS, DIVISIONS

_CHUNK = 1 << 16
_EXACT_ELTWISE = ("abs", "ceil", "clip", "clip_v2", "floor", "neg", "round", "sign", "trunc")
_INTEGER_ELTWISE = (*_EXACT_ELTWISE, "relu", "square")
_AS_IN_NUMPY = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "expm1"),
    *("floor", "log1p", "reciprocal", "sign", "sin", "sinh", "tan", "trunc"),
)
_PERIODIC = ("cos", "sin", "tan")


def _each(function: Callable[[float], float], x: Array) -> Array:
    """NumPy has no erf, and a loop over Python's holds the GIL, so it goes a chunk at a time."""
    flat, y = x.ravel(), np.empty(x.size)
    for start in range(0, x.size, _CHUNK):
        checkpoint()
        y[start : start + _CHUNK] = list(map(function, flat[start : start + _CHUNK].tolist()))
    return y.reshape(x.shape)


def times(x: Array, factor: Array | float) -> Array:
    """x * factor, but 0 * inf is 0, which is the limit of the functions that use this."""
    return np.where((factor == 0) & np.isinf(x), 0.0, x * factor)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _hardsigmoid(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(times(x, alpha) + beta, 0, 1))


def _pow(x: Array, alpha: float, beta: float) -> Array:
    # C's pow, which np.power follows for an array of exponents but not for some scalar ones.
    powers = np.power(x, np.full_like(x, beta)) if alpha else np.zeros_like(x)
    return np.where(np.isnan(x), x, alpha * powers)


def _of_numpy(name: str) -> Callable[[Array, float, float], Array]:
    return lambda x, a, b: getattr(np, name)(x)


ELTWISE: dict[str, Callable[[Array, float, float], Array]] = {
    **{name: _of_numpy(name) for name in _AS_IN_NUMPY},
    "erf": lambda x, a, b: _each(math.erf, x),
    "neg": lambda x, a, b: -x,
    "abs": lambda x, a, b: np.abs(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: times(x, _each(math.erfc, -x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x, a, b: times(
        x, (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    ),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x, a, b: times(x, _hardsigmoid(x, a, b)),
    "linear": lambda x, a, b: times(x, a) + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: _logistic(x),
    "mish": lambda x, a, b: times(x, np.tanh(np.logaddexp(0, x))),
    "pow": _pow,
    "relu": lambda x, a, b: np.where(x < 0, times(x, a), x),
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: times(x, _logistic(times(x, a))),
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
    "prelu": lambda x, slope: np.where(x < 0, times(x, slope), x),
    "power": lambda a, b: np.power(*map(np.array, np.broadcast_arrays(a, b))),  # as in `_pow`
    "quotient": lambda a, b: np.trunc((a / b).astype(precision.get().dtype)),
    "mod": np.mod,
    "fmod": np.fmod,
}
_OF_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "quotient": lambda a, b: b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "mod": lambda a, b: b and a % b,
    "fmod": lambda a, b: b and abs(a) % abs(b) * (-1 if a < 0 else 1),
    "bit_and": lambda a, b: a & b,
    "bit_or": lambda a, b: a | b,
    "bit_xor": lambda a, b: a ^ b,
    "shift_left": lambda a, b: ((a << b) + 2**63) % 2**64 - 2**63 if 0 <= b < 64 else 0,
    "shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 63),
}


def _no_error(y: Array) -> Array:
    return np.zeros_like(y)


def _rounding_error(y: Array) -> Array:
    floats = precision.get()
    return 4 * floats.ulp * y + np.where(y > 0, np.finfo(floats.dtype).smallest_subnormal, 0)


def _relative_error(y: Array) -> Array:
    return precision.get().tolerance * y + precision.get().tiny


def eltwise(x: Estimate, alg: str, alpha: float = 0.0, beta: float = 0.0) -> Estimate:
    alpha, beta, floats = float(np.float32(alpha)), float(np.float32(beta)), precision.get()
    keeps_integers = not alpha if alg == "relu" else alpha.is_integer() and beta.is_integer()
    if alg.startswith("clip") and floats.integers_are_s64:
        keeps_integers = False
    if isinstance(x, Integers) and alg in _INTEGER_ELTWISE and keeps_integers:
        return _unsure_after(Integers.saturated(ELTWISE[alg](x.value, alpha, beta)), x)

    def allowed(y: Array) -> Array:
        if alg in _EXACT_ELTWISE or (alg == "relu" and not alpha):
            return _no_error(y)
        if alg in ("reciprocal", "relu", "sqrt", "square"):
            return _rounding_error(y)
        if alg in ("exp", "pow"):
            return _relative_error(y)
        return np.asarray(floats.tolerance * (1 + y) + floats.ulp * abs(beta) * (alg == "linear"))

    result = propagate(lambda value: ELTWISE[alg](value, alpha, beta), allowed, x)
    if alg in _PERIODIC:  # which can be extreme strictly between the ends of an error
        angle, margin = x.as_floats()
        near_a_pole = np.abs(np.cos(angle)) < margin if alg == "tan" else False
        return Estimate(result.value, np.where(near_a_pole, np.inf, result.error + margin**2))
    return result


def binary(alg: str, *operands: Estimate) -> Estimate:
    are_integers = all(isinstance(x, Integers) for x in operands)
    if alg in BITWISE_ALGS or (alg in DIVISIONS and are_integers):
        a, b = (_python_integers(x.value) for x in operands)
        exact = np.asarray(np.frompyfunc(_OF_INTEGERS[alg], 2, 1)(a, b), object)
        values = np.asarray(np.clip(exact, -(2**63), 2**63 - 1), np.int64)
        return _unsure_after(Integers.saturated(values), *operands)
    if alg not in ("div", "power", "prelu") and are_integers:
        exact = _BINARY[alg](*(Integers.saturated(x.value).value for x in operands))
        return _unsure_after(Integers.saturated(exact), *operands)
    operands = tuple(x.as_floats() for x in operands)
    rounds = alg in ("add", "sub", "mul", "div", "mod", "prelu")
    allowed = _relative_error if alg == "power" else _rounding_error if rounds else _no_error
    result = propagate(lambda *x: _BINARY[alg](*x).astype(np.float64), allowed, *operands)
    if alg in ("mod", "fmod"):  # which jump at every multiple
        return _unsure_after(result, *operands)
    if alg == "power":  # a negative base has a power only at whole exponents
        (base, _), (_, margin) = operands
        return Estimate(result.value, np.where((base < 0) & (margin > 0), np.inf, result.error))
    if alg in ("eq", "ne"):  # these can flip strictly between the ends of an error
        first, second = operands
        margin = first.error + second.error
        unsure = (margin > 0) & (np.abs(first.value - second.value) <= margin)
        return Estimate(result.value, np.where(unsure, 1.0, result.error))
    return result


def _python_integers(values: Array) -> Array:
    whole = np.rint(np.nan_to_num(values).astype(np.longdouble))
    return np.asarray(np.clip(whole, -(2**63), 2**63 - 1).astype(np.int64), object)


def _unsure_after(result: Estimate, *operands: Estimate) -> Estimate:
    """For a function that jumps: nothing is known of it where an operand is not exact."""
    error = result.error
    for x in operands:
        error = np.where(x.error > 0, np.inf, error)
    return type(result)(result.value, error)
