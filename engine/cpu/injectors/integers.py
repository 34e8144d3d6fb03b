"""Formulas of s64 values. Sums and products saturate, and dividing by zero gives 0."""

from collections.abc import Callable

from primd.engine.cpu.jit.values import F64, I64, Value, at_least, at_most, where

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


def _product(a: Value, b: Value) -> Value:
    wrapped, rounded = a * b, a.to(F64) * b.to(F64)
    limit = where(rounded < 0, a.like(_LOWEST), _HIGHEST)
    return where(abs(rounded - wrapped.to(F64)) > 2.0**62, limit, wrapped)


def _negated(x: Value) -> Value:
    return x.like(0).apply("ssub.sat", x)


def _safe_divisor(b: Value) -> Value:
    """The CPU traps on 0, and on the lowest integer over -1."""
    return where(b.equals(0) | b.equals(-1), 1, b)


def _quotient(a: Value, b: Value) -> Value:
    usual = a.signed("sdiv", _safe_divisor(b))
    return where(b.equals(0), 0, where(b.equals(-1), _negated(a), usual))


def _fmod(a: Value, b: Value) -> Value:
    return a.signed("srem", _safe_divisor(b))


def _mod(a: Value, b: Value) -> Value:
    remainder = _fmod(a, b)
    return where(remainder.differs(0) & ((remainder ^ b) < 0), remainder + b, remainder)


def _flag(condition: Value) -> Value:
    return condition.to(I64, signed=False)


FORMULAS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a.apply("sadd.sat", b),
    "sub": lambda a, b: a.apply("ssub.sat", b),
    "mul": _product,
    "square": lambda x: _product(x, x),
    "min": at_most,
    "max": at_least,
    "ge": lambda a, b: _flag(a >= b),
    "gt": lambda a, b: _flag(a > b),
    "le": lambda a, b: _flag(a <= b),
    "lt": lambda a, b: _flag(a < b),
    "eq": lambda a, b: _flag(a.equals(b)),
    "ne": lambda a, b: _flag(a.differs(b)),
    "select": lambda a, b, condition: where(condition.differs(0), a, b),
    "abs": lambda x: at_least(x, _negated(x)),
    "neg": _negated,
    "relu": lambda x: at_least(x, 0),
    "sign": lambda x: _flag(x > 0) - _flag(x < 0),
    **dict.fromkeys(("ceil", "floor", "round", "trunc"), lambda x: x),
    "quotient": _quotient,
    "fmod": _fmod,
    "mod": _mod,
    "bit_and": lambda a, b: a & b,
    "bit_or": lambda a, b: a | b,
    "bit_xor": lambda a, b: a ^ b,
    "shift_left": lambda a, b: where(b.is_below_unsigned(64), a << (b & 63), 0),
    "shift_right": lambda a, b: a.signed("ashr", where(b.is_below_unsigned(64), b, 63)),
}
