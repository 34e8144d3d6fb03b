"""`multipart/form-data`, read into memory: the server may have nowhere to spool it."""

import logging
from typing import NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from primd.schemas.errors import OverLimit, Unreadable, brief
from primd.service.formats import fields
from primd.service.formats.spool import Spool

MEDIA_TYPE = "multipart/form-data"
_MAX_HEADER_BYTES = 1 << 14
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # the sender is told instead


class Part(NamedTuple):
    name: str
    filename: str
    content: memoryview


class Form:
    def __init__(self, content_type: str, max_parts: int) -> None:
        self._parts: list[tuple[str, str, Spool]] = []
        self._max_parts = max_parts
        self._headers, self._content, self._ended = bytearray(), Spool(), False
        try:
            self._parser = MultipartParser(
                parse_options_header(content_type)[1][b"boundary"],
                {
                    "on_header_field": self._on_header,
                    "on_header_value": self._on_header,
                    "on_header_end": lambda: self._headers.extend(b"\n"),
                    "on_headers_finished": self._begin_part,
                    "on_part_data": lambda data, a, b: self._content.write(memoryview(data)[a:b]),
                    "on_end": lambda: setattr(self, "_ended", True),
                },
            )
        except (KeyError, ValueError):
            raise Unreadable("the multipart Content-Type has no usable boundary; add one") from None

    def feed(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except (FormParserError, ValueError) as error:
            raise Unreadable(f"the multipart body is malformed: {brief(str(error), 100)}") from None

    def finish(self) -> list[Part]:
        if not self._ended:
            raise Unreadable("the multipart body ends before its last boundary; send all of it")
        return [Part(name, filename, spool.content()) for name, filename, spool in self._parts]

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        if len(self._headers) > _MAX_HEADER_BYTES:
            raise Unreadable(
                f"a part has over {_MAX_HEADER_BYTES:,} bytes of headers; shorten them"
            )

    def _begin_part(self) -> None:
        label = b"content-disposition"
        lines = bytes(self._headers).split(b"\n")
        disposition = next((x[len(label) :] for x in lines if x.lower().startswith(label)), b"")
        options = parse_options_header(disposition)[1]
        name, filename = (
            options.get(x, b"").decode(errors="replace") for x in (b"name", b"filename")
        )
        if not name:
            raise Unreadable("a multipart part has no name; name each after its argument")
        if len(self._parts) >= self._max_parts:
            raise OverLimit(f"the form has over {self._max_parts} parts; raise PRIMD_MAX_ARGUMENTS")
        self._headers.clear()
        self._content = Spool()
        self._parts.append((name, filename, self._content))


def by_name(parts: list[Part]) -> dict[str, memoryview]:
    contents = {}
    for name, _, content in parts:
        if name in contents:
            raise fields.sent_twice(name)
        contents[name] = content
    return contents
