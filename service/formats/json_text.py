"""JSON as clients really send it, and as they can read it."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from primd.engine.layout.dtypes import Array
from primd.schemas.errors import OverLimit, Unreadable, brief
from primd.schemas.json_values import Overflowed, dumps
from primd.service.formats import foreign

INLINE_BYTES = 1 << 18  # the event loop reads this much, of any content, in some milliseconds
# Room for the largest spec, and a message around it.
MAX_STRUCTURE_BYTES, _MAX_CONTAINERS = 3 << 20, 1 << 17
_NUMBERS_AT_ONCE = 1 << 13  # orjson holds the GIL meanwhile, for under a millisecond
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NEEDS_LENGTH = "binary tensors need the Inference-Header-Content-Length header"
_ADVICE = {  # by the character at which the parser stopped
    "/#": "JSON has no comments",
    "`": "remove the Markdown fence",
    "'\u2018\u201c\u201d": "JSON's strings take straight double quotes",
    "TFN": "JSON writes true, false and null, and strings in quotes",
}


def loads(text: bytes, max_depth: int, what: str = "the body") -> Any:
    if text.count(b"[") + text.count(b"{") > max_depth:
        changes = np.frombuffer(
            _STRING.sub(b"", text).translate(_DEPTH_CHANGES, _NOT_BRACKETS), np.int8
        )
        if changes.cumsum(dtype=np.int32).max(initial=0) > max_depth:
            foreign.refuse(what, text)
            raise OverLimit(
                f"{what} nests deeper than {max_depth} levels; flatten it, "
                "or raise PRIMD_MAX_JSON_DEPTH"
            )
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass  # the slower parser also takes a BOM, UTF-16 and a bare NaN
    try:
        return json.loads(text, parse_float=_float)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}{_advice(error)}"
    except UnicodeDecodeError:
        cause = f"it is not UTF-8; {_NEEDS_LENGTH}"
    except (ValueError, RecursionError):
        cause = "a number is too long, or the nesting too deep"
    foreign.refuse(what, text)
    raise Unreadable(f"{what} is not JSON: {cause if text.strip() else 'it is empty'}")


def _advice(error: json.JSONDecodeError) -> str:
    before, found = error.doc[max(error.pos - 200, 0) : error.pos], error.doc[error.pos :][:20]
    if not found:
        return "; it ends early, so send all of it"
    if (before.rstrip().endswith(",") and found[0] in "]}") or "trailing comma" in error.msg:
        return "; remove the trailing comma"
    for characters, advice in _ADVICE.items():
        if found[0] in characters:
            return f"; {advice}"
    if error.msg == "Extra data":
        return f"; send one document, and {_NEEDS_LENGTH}"
    return f"; found {brief(found)}"


def _float(text: str) -> float:
    value = float(text)
    return Overflowed(value) if math.isinf(value) else value


def structure(text: bytes, max_depth: int, what: str) -> Any:
    """As `loads`, for a document that holds no tensors."""
    document = loads(text, max_depth, what)
    if len(text) > INLINE_BYTES:
        check_structure(document, what)
    return document


def check_structure(document: object, what: str) -> None:
    """Bounds what a worker hands back as Python objects, which the server pays for one by one."""
    text = dumps(document)
    if len(text) > MAX_STRUCTURE_BYTES or text.count(b"[") + text.count(b"{") > _MAX_CONTAINERS:
        raise OverLimit(
            f"{what} has over {MAX_STRUCTURE_BYTES:,} bytes or {_MAX_CONTAINERS:,} lists and "
            "objects besides tensors' data; put tensors in inputs"
        )


def as_standard_dtype(array: Array) -> Array:
    """The same values, in a type that orjson writes and NumPy sorts."""
    return array if array.dtype.kind in "iub" or array.itemsize > 2 else array.astype(np.float32)


def numbers(array: Array) -> Iterator[bytes]:
    """The elements as JSON, some thousands at a time, with commas inside each piece only."""
    flat = array.reshape(-1)
    for start in range(0, len(flat), _NUMBERS_AT_ONCE):
        piece = as_standard_dtype(flat[start : start + _NUMBERS_AT_ONCE])
        text = orjson.dumps(piece, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        if b"n" in text:  # orjson writes null for all that is not finite
            special = piece[~np.isfinite(piece)]
            words = np.select(
                [special > 0, special < 0], [b'"Infinity"', b'"-Infinity"'], b'"NaN"'
            ).tolist()
            text = text.replace(b"null", b"%b") % tuple(words)
        yield text
