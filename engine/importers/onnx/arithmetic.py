"""Shape arithmetic: operations on the few numbers that are known while a model is read.

An array that holds a traced size has Python objects for elements.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from primd.engine.ir.tracing import Traced
from primd.engine.layout.dtypes import Array, DType

MAX_ELEMENTS = 64


def _quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _each(function: Callable[..., object], count: int = 2) -> Callable[..., Any]:
    each: Callable[..., Any] = np.frompyfunc(function, count, 1)
    return each


_OF_ANY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": lambda a, b, condition: np.where(condition != 0, a, b),
    "abs": np.abs,
    "neg": np.negative,
}
_OF_INTEGERS = _OF_ANY | {
    "quotient": _each(_quotient),
    "mod": _each(lambda a, b: b and a % b),
    "fmod": _each(lambda a, b: b and a - b * _quotient(a, b)),
}
_OF_FLOATS = _OF_ANY | {
    "div": np.divide,
    **{name: getattr(np, name) for name in ("ceil", "floor", "reciprocal", "sqrt", "trunc")},
}


def is_traced(array: Array) -> bool:
    return array.dtype == object


def applied(alg: str, arrays: list[Array], dtype: DType) -> Array | None:
    """None if that is no shape arithmetic."""
    are_integers = all(x.dtype.kind in "Oiub" for x in arrays)
    function = (_OF_INTEGERS if are_integers else _OF_FLOATS).get(alg)
    if function is None or (any(map(is_traced, arrays)) and not are_integers):
        return None
    with np.errstate(all="ignore"):
        result = function(*(x.astype(object) if are_integers else x for x in arrays))
    return converted(np.asarray(result, object if are_integers else None), dtype)


def converted(array: Array, dtype: DType) -> Array | None:
    """As ONNX's Cast. None for a traced size that would have to become a number."""
    if not is_traced(array):
        with np.errstate(all="ignore"):
            return array.astype(dtype.numpy)
    if dtype == DType.boolean:
        return np.asarray(array != 0)
    if any(isinstance(x, Traced) for x in array.flat):
        return array if dtype in (DType.s32, DType.s64) else None
    wrapped = [(int(x) + 2**63) % 2**64 - 2**63 for x in array.flat]
    return np.array(wrapped, np.int64).reshape(array.shape).astype(dtype.numpy)
