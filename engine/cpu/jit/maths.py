"""Vector functions of f32. Each states its error bound, and a test holds it to that.

Coefficients are minimax fits (Lawson's iteration in float64) unless they are a Taylor series.
NaN gives NaN everywhere. Given f64, each passes the work on to `maths_f64`.
"""

import math
from collections.abc import Callable
from functools import wraps

from primd.engine.cpu.jit import maths_f64
from primd.engine.cpu.jit.maths_f64 import log_at_edges, polynomial
from primd.engine.cpu.jit.values import (
    F32,
    F64,
    I32,
    I64,
    Vec,
    at_least,
    at_most,
    clamp,
    fma,
    where,
)

_LN2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float's low bits
_SIGN, _MANTISSA_BITS, _EXPONENT_BIAS = 1 << 31, 23, 127  # of an f32
_BITS_OF_ONE, _BITS_OF_ROOT_HALF = 0x3F800000, 0x3F3504F3

_EXP = (0.499992314, 0.166671146, 0.0418901648, 0.00831253135)  # (e**r - 1 - r) / r**2
_EXP2 = (1.0, 0.693146978, 0.24022242, 0.0555073375, 0.00967151667, 0.00132647387)  # |r| <= 1/2
_LOG2_ERFC = (  # log2(erfc(a)) / a on [0, 4.2], weighted for erfc's absolute error
    -1.62793049, -0.918098308, -0.149949941, 0.0312778213, -0.00391303463, 0.000199222742,
)  # fmt: skip
_TAIL_ROOT = (  # (erfc(a / sqrt(2)) / 2) ** (-1 / 16) on [0, 6], weighted for gelu's two bounds
    1.04427371, 0.0520788298, 0.022050494, 0.00348979017, -3.76625766e-05, 9.52402792e-05,
    -6.49222731e-06, 1.26586448e-06,
)  # fmt: skip
_TANH_ABOVE = (1.0, 0.133774975, 0.00349128776, 2.05340512e-05, 1.3242808e-08)  # tanh(x) / x,
_TANH_BELOW = (1.0, 0.467108177, 0.025860904, 0.000327841675, 7.7324417e-07)  # in x**2, to 9.1


def is_f64(x: Vec) -> bool:
    return x.type.element == F64.element


def _or_f64(function: Callable[[Vec], Vec]) -> Callable[[Vec], Vec]:
    in_f64 = getattr(maths_f64, function.__name__)
    return wraps(function)(lambda x: in_f64(x) if is_f64(x) else function(x))


@_or_f64
def exp(x: Vec) -> Vec:
    """Relative error under 3e-7 down to 2e-38; below that, it may be 0."""
    r, half_scale = _reduce_by_ln2(x)
    return polynomial(r, [2 * c for c in (1, 1, *_EXP)]) * half_scale


def decay(x: Vec) -> Vec:
    """exp for x <= 0, in fewer instructions. Relative error under 2e-6; 0 below 2e-38."""
    x, rounder = at_least(x, -88.0), _ROUNDER + _EXPONENT_BIAS
    shifted = fma(x, 1 / math.log(2), rounder)
    return polynomial(fma(x, 1 / math.log(2), rounder - shifted), _EXP2) * _power_of_two(shifted)


@_or_f64
def expm1(x: Vec) -> Vec:
    """Relative error under 1e-6, for x <= 0."""
    r, half_scale = _reduce_by_ln2(x)
    scale = half_scale + half_scale
    return fma(scale, r * polynomial(r, (1, *_EXP)), scale - 1)


def _reduce_by_ln2(x: Vec) -> tuple[Vec, Vec]:
    """(r, 2**n / 2) with x = n ln 2 + r. Halving keeps n = 128 finite, and makes n = -126 zero."""
    x = clamp(x, -87.5, 89.0)
    rounder = _ROUNDER + _EXPONENT_BIAS - 1
    shifted = fma(x, 1 / math.log(2), rounder)
    n = shifted - rounder
    return fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x)), _power_of_two(shifted)


def _power_of_two(shifted: Vec) -> Vec:
    """2**n, from _ROUNDER + _EXPONENT_BIAS + n: its low bits move into the exponent's field."""
    return (shifted.bits(I32) << _MANTISSA_BITS).bits(F32)


@_or_f64
def log(x: Vec) -> Vec:
    """Relative error under 3e-7, subnormal arguments included."""
    mantissa, exponent = _mantissa_and_exponent(x)
    return log_at_edges(x, fma(exponent, math.log(2), _log1p(mantissa - 1, terms=5)))


@_or_f64
def log1p(x: Vec) -> Vec:
    """Relative error under 3e-7, for x in [0, 1]."""
    return _log1p(x, terms=7)


def _log1p(x: Vec, terms: int) -> Vec:
    s = x / (x + 2)  # log(1 + x) is 2 atanh(s)
    return s * polynomial(s * s, [2 / (2 * i + 1) for i in range(terms)])


def _mantissa_and_exponent(x: Vec) -> tuple[Vec, Vec]:
    """(m, e) with x = m * 2**e, and m between the square roots of 1/2 and 2."""
    subnormal = x < 2.0**-126
    normal = where(subnormal, x * 2.0**_MANTISSA_BITS, x)
    # With this added, the exponent's field steps up at the square root of 2, and not at 2.
    bits = normal.bits(I32) + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    biased = (bits >> _MANTISSA_BITS).to(F32)
    exponent = biased - where(subnormal, _EXPONENT_BIAS + _MANTISSA_BITS, _EXPONENT_BIAS)
    mantissa = (bits & (2**_MANTISSA_BITS - 1)) + _BITS_OF_ROOT_HALF
    return mantissa.bits(F32), exponent


def power(x: Vec, exponent: Vec, factor: Vec) -> Vec:
    """factor * x**exponent for x >= 0 and an exponent other than 0. Relative error under 4e-7.

    The logarithm is taken in f64, because its absolute error becomes the result's relative one.
    """
    if is_f64(x):
        return factor * x.apply("pow", exponent)  # the C library's, as no wider type has the log
    mantissa, binade = _mantissa_and_exponent(x)
    log2 = fma(_log1p(mantissa.to(F64) - 1, terms=6), 1 / math.log(2), binade.to(F64))
    log2 = log_at_edges(x.to(F64), log2)
    t = clamp(log2 * exponent.to(F64), -400, 400)  # past the range of f32, whatever the factor
    rounder = 1.5 * 2**52 + 1023  # as for `_power_of_two`, with f64's mantissa and bias
    shifted = t + rounder
    fraction = polynomial((t - (shifted - rounder)).to(F32), _EXP2)
    return (fraction.to(F64) * (shifted.bits(I64) << 52).bits(F64) * factor.to(F64)).to(F32)


@_or_f64
def tanh(x: Vec) -> Vec:
    """Relative error under 4e-7; exactly +-1 beyond 9."""
    a = abs(x)
    square = a * a
    ratio = a * polynomial(square, _TANH_ABOVE) / polynomial(square, _TANH_BELOW)
    return _with_sign_of(x, where(a > 9, 1.0, at_most(ratio, 1)))


@_or_f64
def erf(x: Vec) -> Vec:
    """Absolute error under 5e-7; exactly +-1 beyond 4.2."""
    a = at_most(abs(x), 4.2)
    slope = polynomial(a, _LOG2_ERFC)
    rounder = _ROUNDER + _EXPONENT_BIAS
    shifted = fma(a, slope, rounder)  # erfc(a) is 2**(a * slope)
    fraction = polynomial(fma(a, slope, rounder - shifted), _EXP2)
    return _with_sign_of(x, fma(-fraction, _power_of_two(shifted), 1))


@_or_f64
def gelu(x: Vec) -> Vec:
    """x times the normal distribution function. Error under 6e-7 plus its last rounding.

    Small results keep their digits: the error is also under 5e-5 of the result plus 1e-8.
    """
    a = where(abs(x) < 6, abs(x), 0.0)  # past that, the tail's term is under 6e-9
    inverse_tail = polynomial(a, _TAIL_ROOT)
    for _ in range(4):
        inverse_tail *= inverse_tail
    return at_least(x, 0) - a / inverse_tail


def _with_sign_of(x: Vec, magnitude: Vec) -> Vec:
    return (magnitude.bits(I32) | (x.bits(I32) & _SIGN)).bits(F32)


def maximum(a: Vec, b: Vec) -> Vec:
    """NaN if either is."""
    return _or_nan_of(b, at_least(a, b))


def minimum(a: Vec, b: Vec) -> Vec:
    return _or_nan_of(b, at_most(a, b))


def _or_nan_of(x: Vec, value: Vec) -> Vec:
    if is_f64(x):
        return where(x.is_nan(), x, value)
    return (value.bits(I32) | x.is_nan().to(I32)).bits(F32)  # all ones is a NaN; a blend is slower


def finite_or_zero(x: Vec) -> Vec:
    return where(abs(x) < math.inf, x, 0.0)
