"""Finds the fields of a verbose line of any dialect, however it was pasted."""

import re
from typing import NamedTuple

from schemas.errors import InvalidArgument

MARKER = re.compile(r"(?:mkldnn|dnnl|onednn)\\?_verbose,")
HEAD = re.compile(
    r"(?:v[0-9]+,)?(?:[0-9]+(?:[.,][0-9]+)?,)?(?:(primitive|graph|ukernel|common),)?([a-z_:]*)"
)
_TIME = re.compile(
    r"[*_` ]*([0-9]{1,15}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)(?![0-9A-Za-z:]|\.[0-9]|_[a-z])"
)
_SHAPE = re.compile(r"[0-9*][0-9x:* ]*|(?:g|mb|b|m|l|t|ic)[0-9*][0-9a-z_.*+\-]*")
_ENGINE = re.compile(r"(cpu|gpu)\S*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Chat and issue trackers turn :ab: and its kin into pictures, and Markdown escapes underscores.
_UNPASTE = str.maketrans(
    {
        "🔡": ":abcd:",
        "🔤": ":abc:",
        "🆎": ":ab:",
        "🅰": ":a:",
        "\ufe0f": None,
        "\\": None,
        "\xa0": " ",
    }
)


class Entry(NamedTuple):
    """A line without its time and timestamp: the same for every execution of one problem."""

    engine: str
    kind: str
    impl: str
    propagation: str
    details: str  # descriptors, attributes and auxiliary, which dialects divide differently
    shape: str


def cleaned(text: str) -> str:
    return (
        text
        if text.isascii() and "\\" not in text and "\x1b" not in text
        else _COLOUR.sub("", text).translate(_UNPASTE)
    )


def operation(text: str) -> tuple[str, str, str]:
    """The API, the operation and the remaining fields of what follows a marker."""
    head = HEAD.match(text)
    assert head  # every part of it is optional
    return head[1] or "primitive", head[2], text[head.end() + 1 :]


def split(api: str, rest: str) -> tuple[Entry, float] | None:
    """None if the line is cut short."""
    fields = rest.rstrip(", \t").split(",")
    time = _TIME.match(fields[-1])
    if time is None or len(fields) < 6:
        return None
    milliseconds = time[1]
    fields.pop()
    if (
        fields[-1].isdecimal()
        and re.fullmatch(r"[0-9]+(e-[0-9]+)?", milliseconds)
        and _SHAPE.fullmatch(fields[-2])
    ):
        milliseconds = f"{fields.pop()[:15]}.{milliseconds}"  # a decimal comma
    engine = fields.pop(0) if _ENGINE.fullmatch(fields[0]) else "cpu"
    if api != "primitive":
        return Entry(engine, api, fields[-1], "", ",".join(fields[:-1]), ""), float(milliseconds)
    shape = fields[-1].strip()
    whole = len(fields) >= 7  # with every field there, the shape may be any
    if len(fields) < 5 or not (whole or _SHAPE.fullmatch(shape)):
        return None
    details = re.sub(r"(?<=[:0-9]:|[a-z]:)(-?[0-9]+),(?=[0-9])", r"\1.", ",".join(fields[3:-1]))
    return Entry(engine, fields[0], fields[1], fields[2], details, shape), float(milliseconds)


def only_entry(text: str) -> Entry:
    """Of one line, which may be wrapped and need not have its time."""
    _, *found = MARKER.split(cleaned(text))
    if len(found) != 1:
        raise InvalidArgument(
            f"found {len(found)} verbose lines; give one, or use /v1/logs/analyze"
        )
    api, name, rest = operation(re.sub(r"\s*[\r\n]\s*", "", found[0]).strip("` "))
    timed = name.startswith(("exec", "create")) and name != "create:dispatch"
    if not timed or not (entry := split(api, rest) or split(api, f"{rest},0")):
        raise InvalidArgument("this is no whole exec or create line; paste one up to its time")
    return entry[0]
