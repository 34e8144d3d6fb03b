"""A tensor's shape and values in JSON."""

import itertools
import math
from typing import Any

import numpy as np

from engine.core.dtypes import Array, DType
from engine.core.payloads import converted
from primd._wire import DATATYPES, Head
from schemas.base import suggestion
from schemas.errors import InvalidArgument, brief
from service.formats.json_text import number

_MAX_RANK = 32
_SPECIAL = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def read_shape(name: str, found: object) -> tuple[int, ...]:
    if (
        not isinstance(found, list | tuple)
        or len(found) > _MAX_RANK
        or not all(type(n) is int and n >= 0 for n in found)
        or math.prod(n or 1 for n in found) > 2**56
    ):
        raise InvalidArgument(
            f"{name} has shape {brief(found)}; give up to {_MAX_RANK} whole numbers that are not "
            "negative, and whose product is under 2**56",
            field=name,
        )
    return tuple(found)


def read_datatype(name: str, found: object) -> np.dtype[Any]:
    if not isinstance(found, str) or found.upper() not in DATATYPES:
        message = f"{name} has datatype {brief(found)}; {suggestion(found, DATATYPES)}"
        raise InvalidArgument(message, field=name)
    return DATATYPES[found.upper()]


def read_data(name: str, entry: dict[str, Any]) -> Array:
    """Without a datatype the numbers take the argument's, and without a shape their nesting's."""
    values, nesting = _flattened(name, entry["data"])
    head = Head(
        read_datatype(name, entry.get("datatype", "FP64")),
        read_shape(name, entry.get("shape", nesting)),
    )
    extents = [[n for n in shape if n != 1] for shape in (nesting, head.shape)]
    if len(values) != math.prod(head.shape) or (
        values and len(extents[0]) > 1 and extents[0] != extents[1]
    ):
        raise InvalidArgument(
            f"{name} has shape {list(head.shape)} but its data has {nesting}; "
            "give that many numbers, flat or nested to match",
            field=name,
        )
    if not set(map(type, values)) <= {int, float, bool}:
        values = [_number(name, value) for value in values]
    try:
        numbers = np.array(values, np.float64).reshape(head.shape)
    except OverflowError:
        raise InvalidArgument(
            f"{name} holds a number too large for any datatype", field=name
        ) from None
    if head.dtype == np.float64:
        return numbers
    if head.dtype.kind == "b":
        return np.asarray(numbers != 0)
    if (
        head.dtype == np.int64
        and ((np.abs(numbers) < 2.0**63) & (numbers == np.rint(numbers))).all()
    ):
        return numbers.astype(np.int64)
    return converted(name, numbers, DType.of(head.dtype))


def _flattened(name: str, data: object) -> tuple[list[Any], list[int]]:
    values: list[Any] = [data]
    nesting = []
    while values and isinstance(values[0], list):
        length = len(values[0])
        if not all(isinstance(row, list) and len(row) == length for row in values):
            raise InvalidArgument(f"{name} has rows of unequal length; make them equal", field=name)
        nesting.append(length)
        values = list(itertools.chain.from_iterable(values))
    return values, nesting


def _number(name: str, value: object) -> float:
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and value in _SPECIAL:
        return _SPECIAL[value]
    raise InvalidArgument(
        f'{name} holds {brief(value)}; data is numbers, "NaN", "Infinity" and "-Infinity"',
        field=name,
    )


def as_data(array: Array) -> object:
    """Flat, and ready for `json_text.dumps`."""
    flat = array.reshape(-1)
    if flat.dtype.kind in "iu":
        return flat
    flat = flat.astype(np.float32, copy=False)
    return flat if np.isfinite(flat).all() else [number(float(str(x))) for x in flat]
