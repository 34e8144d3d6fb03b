"""Formulas of two or three values. Comparisons give 0 or 1."""

import math
from collections.abc import Callable

from primd.engine.cpu.injectors.eltwise import gated
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.maths_f64 import unless_rare
from primd.engine.cpu.jit.values import F64, Vec, fma, where


def power(a: Vec, b: Vec) -> Vec:
    """As C's pow."""
    if maths.is_f64(a):
        return a.apply("pow", b)
    is_whole = b.apply("trunc").equals(b)
    is_odd = is_whole & (b * 0.5).apply("trunc").differs(b * 0.5)
    size = maths.power(abs(a), b, a.like(1))
    size = where(b.equals(0) | a.equals(1) | (a.equals(-1) & is_whole), 1.0, size)
    has_value = is_whole | (a >= 0) | a.equals(-math.inf)
    return where(has_value, where(is_odd, size.apply("copysign", a), size), math.nan)


def fmod(a: Vec, b: Vec) -> Vec:
    """As C's. Below a quotient of 2**24, f64 gives the remainder of two f32s exactly."""
    if maths.is_f64(a):
        return a.signed("frem", b)
    quotient = (a.to(F64) / b.to(F64)).apply("trunc")
    usual = (a.to(F64) - quotient * b.to(F64)).to(a.type).apply("copysign", a)
    is_rare = usual.is_nan() | (abs(quotient) > 2.0**24)
    return unless_rare(is_rare, usual, lambda: a.signed("frem", b))


def mod(a: Vec, b: Vec) -> Vec:
    """As Python's, with the sign of `b`."""
    remainder = fmod(a, b)
    moved = where((remainder < 0) ^ (b < 0), remainder + b, remainder)
    return where(remainder.equals(0), remainder.apply("copysign", b), moved)


FORMULAS: dict[str, Callable[..., Vec]] = {
    "power": power,
    "quotient": lambda a, b: (a / b).apply("trunc"),
    "fmod": fmod,
    "mod": mod,
    "add": lambda a, b: a + b,
    "add_scaled": lambda a, b, factor: fma(b, factor, a),
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "min": maths.minimum,
    "max": maths.maximum,
    "ge": lambda a, b: where(a >= b, 1.0, 0.0),
    "gt": lambda a, b: where(a > b, 1.0, 0.0),
    "le": lambda a, b: where(a <= b, 1.0, 0.0),
    "lt": lambda a, b: where(a < b, 1.0, 0.0),
    "eq": lambda a, b: where(a.equals(b), 1.0, 0.0),
    "ne": lambda a, b: where(a.differs(b), 1.0, 0.0),
    "select": lambda a, b, condition: where(condition.differs(0), a, b),
    "prelu": lambda x, slope: where(x < 0, gated(x, slope), x),
}
