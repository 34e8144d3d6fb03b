"""A log's bytes as numbered lines, whatever its encoding and its line ends."""

import codecs
import re
from collections.abc import Iterator

from primd.schemas.notation.lines import MARKER

MAX_LINE = 1 << 15
_SLICE = 1 << 15  # bytes read at a time, so that no one call keeps the GIL for long
_LONGEST_MARKER = 32
_LINE_END = re.compile(r"\r++\n?|\n")
Line = tuple[int, str]  # its number and its text


class LineSplitter:
    """A line over `MAX_LINE` characters may come in parts, which share its number."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self._start = b""  # until there is enough to tell the encoding by
        self._partial, self._number = "", 0

    def feed(self, chunk: bytes) -> Iterator[Line]:
        for start in range(0, len(chunk), _SLICE):
            yield from self._split(chunk[start : start + _SLICE], final=False)

    def finish(self) -> Iterator[Line]:
        return self._split(b"", final=True)

    def _split(self, chunk: bytes, *, final: bool) -> Iterator[Line]:
        if self._decoder is None:
            chunk = self._start = self._start + chunk
            if len(chunk) < 4 and not final:
                return
            self._decoder = codecs.getincrementaldecoder(_encoding(chunk))("replace")
        text = self._partial + self._decoder.decode(chunk, final) + "\n" * final
        held = "\r" * text.endswith("\r")  # its \n may be in the next chunk
        *ended, partial = _LINE_END.split(text.rstrip("\r")) if "\r" in text else text.split("\n")
        yield from enumerate(ended, self._number + 1)
        self._number += len(ended)
        if len(partial) > MAX_LINE:  # no line ends here, but markers may still divide it
            cut = max((m.start() for m in MARKER.finditer(partial)), default=0)
            cut = cut if len(partial) - cut <= MAX_LINE else len(partial) - _LONGEST_MARKER
            yield self._number + 1, partial[:cut]
            partial = partial[cut:]
        self._partial = partial + held


def _encoding(start: bytes) -> str:
    if start.startswith(codecs.BOM_UTF16_LE) or start[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if start.startswith((codecs.BOM_UTF16_BE, b"\0")) else "utf-8"
