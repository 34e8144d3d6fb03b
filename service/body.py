"""A request's body as a bounded stream of decompressed bytes."""

import asyncio
import zlib
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from schemas.errors import OverLimit, Unreadable, brief
from service.formats import json_text
from service.settings import Settings

_INFLATE_STEP = 1 << 20
_ENCODINGS = ("gzip", "x-gzip", "deflate")


class Body:
    def __init__(self, headers: dict[str, str], receive: Receive, settings: Settings) -> None:
        self._receive, self._settings = receive, settings
        self._more, self._pending, self._seen = True, b"", 0
        encoding = headers.get("content-encoding", "identity").strip().lower()
        if encoding not in ("identity", "", *_ENCODINGS):
            raise Unreadable(
                f"Content-Encoding {brief(encoding)} is not known; use gzip or deflate"
            )
        self._compressed = encoding in _ENCODINGS
        self._inflater: Any = None
        self.check_size(int(headers.get("content-length", 0)))

    def check_size(self, size: int) -> None:
        if size > self._settings.max_body_bytes:
            raise OverLimit(
                f"the body needs {size:,} bytes, over the limit of "
                f"{self._settings.max_body_bytes:,}; send less, or raise PRIMD_MAX_BODY_BYTES"
            )

    def check_json_size(self, size: int) -> None:
        if size > self._settings.max_json_bytes:
            raise OverLimit(
                f"the JSON is over {self._settings.max_json_bytes:,} bytes; send tensors in "
                "binary, or raise PRIMD_MAX_JSON_BYTES"
            )

    async def chunk(self) -> bytes:
        """The next bytes; empty at the end."""
        if self._pending:
            data, self._pending = self._pending, b""
            return data
        data = await self._inflated() if self._compressed else await self._received()
        self._seen += len(data)
        self.check_size(self._seen)
        return data

    async def read(self, count: int) -> bytes:
        """`count` bytes, or fewer at the end."""
        pieces, size = [], 0
        while size < count and (piece := await self.chunk()):
            pieces.append(piece)
            size += len(piece)
        data = b"".join(pieces)
        self._pending = data[count:] + self._pending
        return data[:count]

    async def peek(self, count: int) -> bytes:
        data = await self.read(count)
        self._pending = data + self._pending
        return data

    async def whole(self) -> bytearray:
        content = bytearray()
        while piece := await self.chunk():
            content += piece
        return content

    async def json(self) -> Any:
        text = await self.read(self._settings.max_json_bytes + 1)
        self.check_json_size(len(text))
        return json_text.loads(text, self._settings.max_json_depth)

    async def _received(self) -> bytes:
        while self._more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self._more = message.get("more_body", False)
            if data := message.get("body", b""):
                return bytes(data)
        return b""

    async def _inflated(self) -> bytes:
        while True:
            inflater = self._inflater
            left = inflater and (inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            source = left or await self._received()
            if inflater is None or inflater.eof:  # gzip allows several members
                if not source:
                    return b""
                wrapped = source[0] == 0x1F or source[0] & 0x0F == 8  # some send bare deflate
                inflater = self._inflater = zlib.decompressobj(47 if wrapped else -15)
            try:
                data: bytes = inflater.decompress(source, _INFLATE_STEP)
            except zlib.error as error:
                raise Unreadable(
                    f"the body does not decompress ({error}); check Content-Encoding"
                ) from None
            if left:
                await asyncio.sleep(0)  # a small body can inflate for a long time
            if data:
                return data
            if not source:
                raise Unreadable("the compressed body ends early; send all of it")
