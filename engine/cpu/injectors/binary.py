"""Formulas of two or three values. Comparisons give 0 or 1."""

from collections.abc import Callable

from primd.engine.cpu.injectors.eltwise import gated
from primd.engine.cpu.jit import maths
from primd.engine.cpu.jit.values import Vec, fma, where

FORMULAS: dict[str, Callable[..., Vec]] = {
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
