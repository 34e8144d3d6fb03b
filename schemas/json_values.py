"""Writing JSON, which has no NaN or infinity: those are strings."""

import json
import math
from typing import Any

import orjson


class Overflowed(float):
    """A finite number past f64, such as 1e999. Its type tells it from an infinity that was sent."""


def dumps(document: object) -> bytes:
    try:
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # a lone surrogate in a name, or an integer past 64 bits
        return json.dumps(document, default=lambda array: array.tolist()).encode()


def number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those are strings."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def with_special_numbers(document: Any) -> Any:
    if isinstance(document, dict):
        return {key: with_special_numbers(value) for key, value in document.items()}
    if isinstance(document, list):
        return [with_special_numbers(value) for value in document]
    return number(document) if isinstance(document, float) else document
