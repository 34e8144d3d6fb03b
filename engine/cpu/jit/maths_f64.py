"""Vector functions of f64, by Taylor series. Each is within 1e-14, relative unless it says so.

They also serve f32 where no function of its own is worth having. NaN gives NaN everywhere.
"""

import math
from collections.abc import Callable, Sequence

from primd.engine.cpu.jit.values import F64, I64, Vec, at_least, at_most, clamp, fma, where

_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in a float's low bits
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_BITS_OF_ONE, _BITS_OF_ROOT_HALF = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
# Each constant is a sum of parts, so short that their products with a quotient are exact.
_LN2 = (float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33"))
_HALF_PI = tuple(
    map(float.fromhex, ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69"))
)
_MAX_ANGLE = 1e6  # up to which that holds for pi / 2

_EXPM1 = [1 / math.factorial(n + 1) for n in range(13)]  # (e**r - 1) / r
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)]  # sin(r) / r, in r**2
_COS = [(-1) ** n / math.factorial(2 * n) for n in range(9)]
_ATAN = [(-1) ** n / (2 * n + 1) for n in range(19)]
_ATANH = [1 / (2 * n + 1) for n in range(11)]
_ERF = [2**n / math.prod(range(1, 2 * n + 2, 2)) for n in range(100)]  # of erf(x) e**(x**2) / x


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def exp(x: Vec) -> Vec:
    x = clamp(x, -746, 710)
    n = fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    r = fma(n, -_LN2[1], fma(n, -_LN2[0], x))
    half = fma(n, 0.5, _ROUNDER) - _ROUNDER  # 2**n alone may be no f64
    return fma(r, polynomial(r, _EXPM1), 1) * _power_of_two(half) * _power_of_two(n - half)


def _power_of_two(n: Vec) -> Vec:
    return ((n + (_ROUNDER + _EXPONENT_BIAS)).bits(I64) << _MANTISSA_BITS).bits(F64)


def expm1(x: Vec) -> Vec:
    return where(abs(x) < 0.34, x * polynomial(x, _EXPM1), exp(x) - 1)


def log(x: Vec) -> Vec:
    subnormal = x < 2.0**-1022
    # With this added, the exponent's field steps up at the square root of 2, and not at 2.
    bits = where(subnormal, x * 2.0**_MANTISSA_BITS, x).bits(I64) + (
        _BITS_OF_ONE - _BITS_OF_ROOT_HALF
    )
    biased = (bits >> _MANTISSA_BITS).to(F64)
    exponent = biased - where(subnormal, x.like(_EXPONENT_BIAS + _MANTISSA_BITS), _EXPONENT_BIAS)
    mantissa = ((bits & (2**_MANTISSA_BITS - 1)) + _BITS_OF_ROOT_HALF).bits(F64)
    s = (mantissa - 1) / (mantissa + 1)
    return log_at_edges(x, fma(exponent, math.log(2), 2 * s * polynomial(s * s, _ATANH)))


def log_at_edges(x: Vec, logarithm: Vec) -> Vec:
    edge = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), logarithm, edge)


def log1p(x: Vec) -> Vec:
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0.0)
    return where(x.equals(0), x, log(rounded) + lost)


def erf(x: Vec) -> Vec:
    a = at_most(abs(x), 6)
    series = a * polynomial(a * a, _ERF) * exp(-(a * a)) * (2 / math.sqrt(math.pi))
    return where(a >= 6, 1.0, at_most(series, 1)).apply("copysign", x)


def gelu(x: Vec) -> Vec:
    """Its error is relative to x."""
    half = 0.5 * at_least(x, -9)  # erf is exactly -1 from here down, so -inf gives 0
    return fma(half, erf(x * math.sqrt(0.5)), half)


def tanh(x: Vec) -> Vec:
    e = expm1(-2 * abs(x))
    return (e / (e + 2)).apply("copysign", x)


def sinh(x: Vec) -> Vec:
    e = expm1(abs(x) * 0.5)  # of half, or it would overflow before the result does
    half_sinh, half_cosh = 0.5 * (e + e / (e + 1)), 0.5 * (e + 1 + 1 / (e + 1))
    return where(e > 1e200, math.inf, 2 * half_sinh * half_cosh).apply("copysign", x)


def cosh(x: Vec) -> Vec:
    root = exp(abs(x) * 0.5)
    return 0.5 * root * root + 0.5 / root / root


def asinh(x: Vec) -> Vec:
    a = abs(x)
    return _unless_huge(a, log1p(a + a * a / (1 + fma(a, a, 1).apply("sqrt")))).apply("copysign", x)


def acosh(x: Vec) -> Vec:
    t = x - 1
    return where(x < 1, math.nan, _unless_huge(x, log1p(t + (t * (t + 2)).apply("sqrt"))))


def _unless_huge(x: Vec, usual: Vec) -> Vec:
    return where(x > 1e150, log(x) + math.log(2), usual)  # where x * x would overflow


def atanh(x: Vec) -> Vec:
    a = abs(x)
    return (0.5 * log1p(2 * a / (1 - a))).apply("copysign", x)


def atan(x: Vec) -> Vec:
    a = abs(x)
    t = where(a > 1, 1 / a, a)
    is_far = t > math.tan(math.pi / 8)
    t = where(is_far, (t - 1) / (t + 1), t)
    angle = t * polynomial(t * t, _ATAN)
    angle = where(is_far, angle + math.pi / 4, angle)
    return where(a > 1, math.pi / 2 - angle, angle).apply("copysign", x)


def asin(x: Vec) -> Vec:
    return atan(x / ((1 - x) * (1 + x)).apply("sqrt"))


def acos(x: Vec) -> Vec:
    return 2 * atan(((1 - x) / (1 + x)).apply("sqrt"))


def sin(x: Vec) -> Vec:
    return _periodic(x, "sin", lambda sine, _: sine)


def cos(x: Vec) -> Vec:
    return _periodic(x, "cos", lambda _, cosine: cosine)


def tan(x: Vec) -> Vec:
    return _periodic(x, "tan", lambda sine, cosine: sine / cosine)


def _periodic(x: Vec, name: str, from_both: Callable[[Vec, Vec], Vec]) -> Vec:
    shifted = fma(x, 2 / math.pi, _ROUNDER)
    r, quarters = x, shifted.bits(I64)
    for part in _HALF_PI:
        r = fma(shifted - _ROUNDER, -part, r)
    odd, even = r * polynomial(r * r, _SIN), polynomial(r * r, _COS)

    def at(quarter: Vec) -> Vec:
        value = where((quarter & 1).equals(0), odd, even)
        return where((quarter & 2).equals(0), value, -value)

    usual = where(x.equals(0), float(name == "cos"), from_both(at(quarters), at(quarters + 1)))
    return unless_rare(abs(x) > _MAX_ANGLE, usual, lambda: x.apply(name))


def unless_rare(is_rare: Vec, usual: Vec, otherwise: Callable[[], Vec]) -> Vec:
    """`otherwise` calls the C library for each lane, so it runs only if some lane needs it."""
    result = usual.code.variable(usual)
    with usual.code.when(is_rare.any()):
        result.value = where(is_rare, otherwise(), usual)
    return result.value
