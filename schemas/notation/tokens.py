"""Numbers, dims and descriptors such as mb2ic16ih7, as both notations write them."""

import math
import re

from schemas.base import suggestion
from schemas.errors import InvalidArgument, brief

_ENTRY = re.compile(r"_*([a-z]+)(-?[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?)f?(?![0-9.])")
_NAME = re.compile(r"(?<=[0-9_f])n(?![0-9]+(?:$|[k_])).*|_n.*")


def integer(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise InvalidArgument(f"found {brief(text)} where a whole number should be")
    return int(text)


def real(text: str) -> float:
    try:
        value = float(text.removesuffix("f").removesuffix("*"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InvalidArgument(f"found {brief(text)} where a finite number should be")
    return value


def dims(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18}){0,11}", text):
        raise InvalidArgument(f"found {brief(text)} where up to 12 dims such as 2x3x4 should be")
    return [int(n) for n in text.split("x")]


def shapes(text: str, least: int, most: int) -> list[list[int]]:
    """Dims joined by colons, and perhaps a name."""
    parts = re.sub(r"_?n.*", "", text).split(":")
    if not least <= len(parts) <= most:
        wanted = ":".join(["2x3"] * least)
        raise InvalidArgument(f"{brief(text)} has {len(parts)} shapes; write it like {wanted}")
    return [dims(part) for part in parts]


def entries(text: str, allowed: str) -> dict[str, str]:
    found, at, names = {}, 0, allowed.split()
    text = (text if "n" in names else _NAME.sub("", text)).rstrip("_")
    while at < len(text):
        match = _ENTRY.match(text, at)
        if not match or match[1] not in names:
            name = match[1] if match else text[at:]
            raise InvalidArgument(
                f"the shape has no entry {brief(name)}; {suggestion(name, names)}"
            )
        found[match[1]], at = match[2], match.end()
    return found
