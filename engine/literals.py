"""Tensors written as JSON: a message's `data`, and a spec's literal constants."""

import itertools
import math
from contextlib import suppress
from typing import Any

import numpy as np

from primd.engine.ir.payloads import converted
from primd.engine.layout.dtypes import Array, DType
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.json_values import Overflowed
from primd.schemas.wire import DATATYPE_OF, DATATYPES

_MAX_RANK = 32
_LITERAL_FIELDS = ("datatype", "shape", "data")
_SPECIAL = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def read_shape(name: str, found: object) -> tuple[int, ...]:
    if (
        not isinstance(found, list | tuple)
        or len(found) > _MAX_RANK
        or not all(map(_is_size, found))
        or math.prod(map(int, filter(None, found))) > 2**56
    ):
        raise InvalidArgument(
            f"{brief(name)} has shape {brief(found)}; give up to {_MAX_RANK} whole numbers that "
            "are not negative, and whose product is under 2**56",
            field=name,
        )
    return tuple(map(int, found))


def _is_size(found: object) -> bool:
    """Many JSON writers cannot tell 2 from 2.0."""
    return (type(found) is int or (type(found) is float and found.is_integer())) and found >= 0


def read_datatype(name: str, found: object) -> np.dtype[Any]:
    if not isinstance(found, str) or found.upper() not in DATATYPES:
        message = f"{brief(name)} has datatype {brief(found)}; {suggestion(found, DATATYPES)}"
        raise InvalidArgument(message, field=name)
    return DATATYPES[found.upper()]


def read_data(name: str, entry: dict[str, Any]) -> Array:
    """Without a datatype the numbers take the argument's, and without a shape their nesting's."""
    values, nesting = _flattened(name, entry["data"])
    dtype, shape = (
        read_datatype(name, entry.get("datatype", "FP64")),
        read_shape(name, entry.get("shape", nesting)),
    )
    if len(values) != math.prod(shape) or (
        values and len(nesting) > 1 and not _nests_as(nesting, shape)
    ):
        raise InvalidArgument(
            f"{brief(name)} has shape {list(shape)} but its data has {nesting}; "
            "give that many numbers, flat or nested to match",
            field=name,
        )
    types = set(map(type, values))
    if not types <= {int, float, bool}:
        values, types = [_number(name, value) for value in values], {float}
    if dtype.kind == "b":
        numbers = _booleans(name, values)
    elif dtype.kind in "iu":
        numbers = _integers(name, values, dtype, may_hold_floats=float in types)
    else:
        numbers = _floats(name, values)
    if numbers.dtype != dtype:
        numbers = converted(name, numbers, DType.exactly(dtype))
    return numbers.reshape(shape)


def read_literal(name: str, entry: dict[str, Any]) -> Array:
    """A spec's constant, in the dtype that it is written in: f64 and s64 are not narrowed."""
    for field in entry:
        if field not in _LITERAL_FIELDS:
            message = f"{brief(field)} is not a field here; {suggestion(field, _LITERAL_FIELDS)}"
            raise InvalidArgument(message, field=f"{name}.{field}")
    if entry.get("data") is None:
        message = f'{brief(name)} has no "data"; add its numbers, or give a stored tensor\'s id'
        raise InvalidArgument(message, field=f"{name}.data")
    return read_data(name, {field: x for field, x in entry.items() if x is not None})


def _nests_as(nesting: list[int], shape: tuple[int, ...]) -> bool:
    found, wanted = ([n for n in dims if n != 1] for dims in (nesting, shape))
    return len(found) <= 1 or found == wanted


def _booleans(name: str, values: list[Any]) -> Array:
    for value in set(values) - {0, 1}:
        message = f"{brief(name)} holds {brief(value)}, but BOOL data is true, false, 1 and 0"
        raise InvalidArgument(message, field=name)
    return np.array(values, np.bool_)


def _integers(name: str, values: list[Any], dtype: np.dtype[Any], may_hold_floats: bool) -> Array:
    """Never by way of f64, which would round those past 2**53."""
    with suppress(OverflowError, ValueError):
        numbers = np.array(values, np.int64)
        if not may_hold_floats or numbers.tolist() == values:  # no fraction was cut off
            return numbers
    limits = np.iinfo(dtype)
    low, high = limits.min, limits.max
    unfit = next(value for value in values if not low <= value <= high or value != int(value))
    raise InvalidArgument(
        f"{brief(name)} holds {brief(unfit)}, which does not fit {DATATYPE_OF[dtype]}; "
        f"send whole numbers from {low} to {high}",
        field=name,
    )


def _floats(name: str, values: list[Any]) -> Array:
    try:
        return np.array(values, np.float64)
    except OverflowError:
        raise _too_large(name) from None


def _too_large(name: str) -> InvalidArgument:
    return InvalidArgument(
        f'{brief(name)} holds a number too large for any datatype; write "Infinity" if you mean it',
        field=name,
    )


def _flattened(name: str, data: object) -> tuple[list[Any], list[int]]:
    values, nesting = (data, [len(data)]) if isinstance(data, list) else ([data], [])
    while values and isinstance(values[0], list):
        length = len(values[0])
        if not all(isinstance(row, list) and len(row) == length for row in values):
            message = f"{brief(name)} has rows of unequal length; make them equal"
            raise InvalidArgument(message, field=name)
        nesting.append(length)
        values = list(itertools.chain.from_iterable(values))
    return values, nesting


def _number(name: str, value: object) -> float:
    if isinstance(value, Overflowed):
        raise _too_large(name)
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and value in _SPECIAL:
        return _SPECIAL[value]
    raise InvalidArgument(
        f'{brief(name)} holds {brief(value)}; data is numbers, "NaN", "Infinity" and "-Infinity"',
        field=name,
    )
