"""Numbers, dims and descriptors such as mb2ic16ih7, as both notations write them."""

import contextlib
import math
import re

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief

SHAPE_START = re.compile(
    r"[0-9]++(?:[x_n]|:[0-9]|$)|_?(?:[gbmnklt]|mb|[io]c|s[il]c|d[hi]c|[iokspd][dhw]|ls|eps|alpha|beta)[0-9.]"
)
_ENTRY = re.compile(r"([a-z]++)(-?(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?)f?_*+")
_MAX_WORD = 1 << 15


def bounded(word: str) -> str:
    """A search keeps the GIL until it ends, so what is searched must be short."""
    if len(word) > _MAX_WORD:
        raise InvalidArgument(f"{brief(word)} is over {_MAX_WORD:,} characters long; shorten it")
    return word


def integer(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise InvalidArgument(f"found {brief(text)} where a whole number should be")
    return int(text)


def extended_real(text: str) -> float:
    """A number or an infinity. It may end in C's f, or in the * that once meant `at run time`."""
    for spelling in (text, text.removesuffix("*").removesuffix("f")):
        with contextlib.suppress(ValueError):
            if not math.isnan(value := float(spelling)):
                return value
    raise InvalidArgument(f"found {brief(text)} where a number should be")


def real(text: str) -> float:
    if math.isinf(value := extended_real(text)):
        raise InvalidArgument(f"found {brief(text)} where a finite number should be")
    return value


def dims(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18}){0,11}", text):
        raise InvalidArgument(f"found {brief(text)} where up to 12 dims such as 2x3x4 should be")
    return [int(n) for n in text.split("x")]


def shapes(text: str, least: int, most: int) -> list[list[int]]:
    """Dims joined by colons, and perhaps a name."""
    parts = text.partition("n")[0].removesuffix("_").split(":")
    if not least <= len(parts) <= most:
        wanted = ":".join(["2x3"] * least)
        raise InvalidArgument(f"{brief(text)} has {len(parts)} shapes; write it like {wanted}")
    return [dims(part) for part in parts]


def entries(text: str, allowed: str) -> dict[str, str]:
    """By name. An n starts the problem's name; if n is an allowed entry, the second one does."""
    found: dict[str, str] = {}
    text, at, names = text.lstrip("_"), 0, allowed.split()
    while at < len(text) and (text[at] != "n" or ("n" in names and "n" not in found)):
        match = _ENTRY.match(text, at)
        if not match or match[1] not in names:
            name = match[1] if match else text[at:]
            raise InvalidArgument(
                f"the shape has no entry {brief(name)}; {suggestion(name, names)}"
            )
        found[match[1]], at = match[2], match.end()
    return found
