"""oneDNN's format tags: an order of dims, then inner blocks."""

import math
import re
import string
from dataclasses import dataclass

from primd.schemas.errors import InvalidArgument, brief

MAX_BLOCKS = 12
_TAG = re.compile(r"([A-Za-z]+)((?:[0-9]{1,6}[a-z])*)")
_BLOCK = re.compile(r"([0-9]+)([a-z])")
# Other names for the dims, in logical order: activations, weights, statistics and sequences.
_ALPHABETS = (
    *(head + tail for head in ("nc", "oi", "goi") for tail in ("", "w", "hw", "dhw")),
    *("x", "tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo"),
)


@dataclass(frozen=True)
class Tag:
    order: tuple[int, ...]  # dims, outermost first
    blocks: tuple[tuple[int, int], ...] = ()  # (dim, size), outermost first

    @staticmethod
    def row_major(rank: int) -> "Tag":
        return Tag(tuple(range(rank)))

    @staticmethod
    def channels_last(rank: int) -> "Tag":
        return Tag((0, *range(2, rank), 1)) if rank > 1 else Tag((0,))

    @property
    def is_row_major(self) -> bool:
        return self == Tag.row_major(len(self.order))

    def block(self, dim: int) -> int:
        return math.prod(size for blocked, size in self.blocks if blocked == dim)

    def __str__(self) -> str:
        letters = string.ascii_lowercase
        blocked = {dim for dim, _ in self.blocks}
        outer = "".join(letters[d].upper() if d in blocked else letters[d] for d in self.order)
        return outer + "".join(f"{size}{letters[dim]}" for dim, size in self.blocks)


def parse_tag(text: str, rank: int) -> Tag:
    def refuse(why: str) -> InvalidArgument:
        return InvalidArgument(f"tag {brief(text)} {why}", field="tag")

    if text == "any":
        return Tag.row_major(rank)
    match = _TAG.fullmatch(text)
    if not match:
        raise refuse("is not a format tag; give letters, then blocks, as in nhwc or aBcd16b")
    outer = _without_wildcard(match[1], rank)
    alphabets = (string.ascii_lowercase[: len(outer)], *_ALPHABETS)
    alphabet = next((a for a in alphabets if sorted(a) == sorted(outer.lower())), None)
    if alphabet is None:
        example = string.ascii_lowercase[:rank]
        raise refuse(f"does not name each dim once; reorder the letters of {example!r}")
    if len(outer) != rank:
        raise refuse(f"has {len(outer)} dims but the tensor has {rank}; use one letter a dim")
    dropped = set(match[1].lower()) - set(outer.lower())
    blocks = [(c, int(size)) for size, c in _BLOCK.findall(match[2]) if c not in dropped]
    if {letter for letter, _ in blocks} != {c.lower() for c in outer if c.isupper()}:
        raise refuse("must have capitals on just the dims that have a block, as in nChw8c or nchw")
    if len(blocks) > MAX_BLOCKS or any(size == 0 for _, size in blocks):
        raise refuse(f"may have up to {MAX_BLOCKS} blocks, each of size 1 or more")
    return Tag(
        tuple(alphabet.index(letter) for letter in outer.lower()),
        tuple((alphabet.index(letter), size) for letter, size in blocks),
    )


def _without_wildcard(outer: str, rank: int) -> str:
    """In `abx` and `axb`, x stands for the dims not named, and missing dims are dropped."""
    named = outer.lower().replace("x", "", 1)
    if "x" not in outer or not named or not set(named) <= set("abcd"):
        return outer
    letters = string.ascii_lowercase[:rank]
    rest = "".join(letter for letter in letters if letter not in named)
    return "".join(rest if c == "x" else c for c in outer if c == "x" or c.lower() in letters)
