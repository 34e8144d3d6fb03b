"""Finds the fields of a verbose line of any dialect, however it was pasted."""

import itertools
import re
from typing import NamedTuple

from primd.schemas.errors import InvalidArgument

MARKER = re.compile(r"(?:mkldnn|dnnl|onednn)\\?_verbose,")
_HEAD = re.compile(
    r"(?:v[0-9]++,)?(?:[0-9]++(?:[.,][0-9]++)?,)?(?:(primitive|graph|ukernel|common),)?([a-z_:]*)"
)
_TIME = re.compile(
    r"[*_` ]*([0-9]{1,15}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)(?![0-9A-Za-z:]|\.[0-9]|_[a-z])"
)
_SHAPE = re.compile(r"[0-9*][0-9x:* ]*|(?:g|mb|b|m|l|t|ic)[0-9*][0-9a-z_.*+\-]*")
_ENGINE = re.compile(r"(cpu|gpu)\S*")
_EXTERNAL = re.compile(r"([^,]++),([0-9]{1,15}(?:[.,][0-9]++)?(?:[eE][-+]?[0-9]{1,2})?)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Chat and issue trackers turn :ab: and its kin into pictures, and add invisible characters.
_PASTE_REPAIRS = {"🔡": ":abcd:", "🔤": ":abc:", "🆎": ":ab:", "🅰": ":a:", "\xa0": " "}
_PASTE_REPAIRS |= dict.fromkeys("\ufe0f\ufeff\u200b", "")


class Entry(NamedTuple):
    """A line without its time and timestamp: the same for every execution of one problem."""

    engine: str
    kind: str
    impl: str
    propagation: str
    details: str  # descriptors, attributes and auxiliary, which dialects divide differently
    shape: str


class Timed(NamedTuple):
    entry: Entry
    milliseconds: float
    depth: int = 0  # how many of the lines that follow include this one's time


def repair_paste(text: str) -> str:
    """Undoes what a terminal or a chat does to text: colours, emoji and invisible characters."""
    if not text.isascii():
        for found, meant in _PASTE_REPAIRS.items():
            text = text.replace(found, meant)
    return _COLOUR.sub("", text) if "\x1b" in text else text


def cleaned(text: str) -> str:
    return repair_paste(text).replace("\\", "")  # Markdown escapes underscores


def operation(text: str) -> tuple[str, str, str]:
    """The API, the operation and the remaining fields of what follows a marker."""
    head = _HEAD.match(text)
    assert head  # every part of it is optional
    return head[1] or "primitive", head[2], text[head.end() + 1 :]


def split(api: str, rest: str) -> Timed | None:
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
        entry = Entry(engine, api, fields[-1], "", ",".join(fields[:-1]), "")
        return Timed(entry, float(milliseconds))
    shape = fields[-1].strip()
    is_complete = len(fields) >= 7  # with every field there, the shape may be any
    if len(fields) < 5 or not (is_complete or _SHAPE.fullmatch(shape)):
        return None
    details, depth = _without_depth(_with_decimal_points(fields[3:-1]))
    entry = Entry(engine, fields[0], fields[1], fields[2], details, shape)
    return Timed(entry, float(milliseconds), depth)


def external_kernel(rest: str) -> tuple[str, float] | None:
    """The name and the time on an exec:external line, such as those of Arm's Compute Library."""
    found = _EXTERNAL.fullmatch(rest.rstrip(",*_` \t"))
    return (found[1][:256], float(found[2].replace(",", "."))) if found else None


def _with_decimal_points(fields: list[str]) -> str:
    """Joins the fields again. A comma in a value, as in alpha:0,5, was a decimal comma."""
    pieces = fields[:1]
    for before, field in itertools.pairwise(fields):
        _, colon, value = before.rpartition(":")
        is_decimal = colon and value.removeprefix("-").isdecimal() and field[:1].isdecimal()
        pieces += ["." if is_decimal else ",", field]
    return "".join(pieces)


def _without_depth(details: str) -> tuple[str, int]:
    """primd ends the auxiliary field with nested:1 for a primitive that ran inside another."""
    rest, marker, depth = details.rpartition("nested:")
    if marker and depth.isdecimal() and len(depth) <= 2:
        return rest.rstrip(" "), int(depth)
    return details, 0


def only_entry(text: str) -> Entry:
    """Of one line, which may be wrapped and need not have its time."""
    _, *found = MARKER.split(cleaned(text))
    if len(found) != 1:
        raise InvalidArgument(
            f"found {len(found)} verbose lines; give one, or use /v1/logs/analyze"
        )
    unwrapped = "".join(line.strip() for line in found[0].splitlines())
    api, name, rest = operation(unwrapped.strip("` "))
    timed = name.startswith(("exec", "create")) and name != "create:dispatch"
    if not timed or not (entry := split(api, rest) or split(api, f"{rest},0")):
        raise InvalidArgument("this is no whole exec or create line; paste one up to its time")
    return entry.entry
