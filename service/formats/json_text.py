"""JSON as clients really send it, and as they can read it."""

import json
import math
import re
from typing import Any

import numpy as np
import orjson

from schemas.errors import OverLimit, Unreadable

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def loads(text: bytes, max_depth: int, what: str = "the body") -> Any:
    if text.count(b"[") + text.count(b"{") > max_depth:
        steps = np.frombuffer(_STRING.sub(b"", text).translate(_STEPS, _NOT_BRACKETS), np.int8)
        if steps.cumsum(dtype=np.int32).max(initial=0) > max_depth:
            raise OverLimit(
                f"{what} nests deeper than {max_depth} levels; flatten it, "
                "or raise PRIMD_MAX_JSON_DEPTH"
            )
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass  # the slower parser also takes a BOM, UTF-16 and a bare NaN
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError:
        cause = "it is not text; binary tensors need the Inference-Header-Content-Length header"
    except (ValueError, RecursionError):
        cause = "a number is too long, or the nesting too deep"
    raise Unreadable(f"{what} is not JSON: {cause if text.strip() else 'it is empty'}")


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
