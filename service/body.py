"""A request's body as a bounded stream of decompressed bytes."""

import asyncio
import time
import zlib
from collections.abc import Callable
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from schemas.errors import OverLimit, Stalled, Unreadable, brief
from service.formats import json_text
from service.settings import Settings
from service.stalls import Watchdog

_INFLATE_STEP = 1 << 20
_JSON_GROWTH = 12  # parsed numbers take about this many times the room of their text
_SLOWEST = 16 << 10  # bytes a second that an upload must average
_ENCODINGS = ("gzip", "x-gzip", "deflate")
_watchdog = Watchdog()


class Body:
    def __init__(
        self,
        headers: dict[str, str],
        receive: Receive,
        settings: Settings,
        reserve: Callable[[int], None],
    ) -> None:
        self._headers, self._receive, self._settings, self._reserve = (
            headers,
            receive,
            settings,
            reserve,
        )
        self._encoding = headers.get("content-encoding", "identity").strip().lower()
        self._more, self._pending, self._reserved = True, b"", 0
        self._inflater: Any = None
        self.size = 0  # so far, decompressed
        self.reading = 0.0  # seconds spent waiting for it

    def check_headers(self) -> None:
        if self._encoding not in ("identity", "", *_ENCODINGS):
            found = brief(self._encoding)
            raise Unreadable(f"Content-Encoding {found} is not known; use gzip or deflate")
        self.check_size(int(self._headers.get("content-length", 0)))

    def check_size(self, size: int) -> None:
        if size > self._settings.max_body_bytes:
            raise OverLimit(
                f"the body needs {size:,} bytes, over the limit of "
                f"{self._settings.max_body_bytes:,}; send less, or raise PRIMD_MAX_BODY_BYTES"
            )
        if size > self._reserved:
            self._reserve(size - self._reserved)
            self._reserved = size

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
        if not self._more and self._inflater is None:
            return b""
        data = await self._inflated() if self._encoding in _ENCODINGS else await self._received()
        self.size += len(data)
        self.check_size(self.size)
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
        return self.parse(text, "the body")

    def parse(self, text: bytes, what: str) -> Any:
        self.check_json_size(len(text))
        self._reserve(_JSON_GROWTH * len(text))
        return json_text.loads(text, self._settings.max_json_depth, what)

    async def _received(self) -> bytes:
        while self._more:
            message = await self._next_message()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self._more = message.get("more_body", False)
            if data := message.get("body", b""):
                return bytes(data)
        return b""

    async def _next_message(self) -> Message:
        """Waits the timeout at most, and less for a sender who has only dripped so far."""
        patience, began = self._settings.read_timeout_seconds, time.perf_counter()
        try:
            seconds = patience + min(self.size / _SLOWEST - self.reading, 0)
            return await _watchdog.within(seconds, self._receive())
        except TimeoutError:
            message = f"the body stalled after {self.size:,} bytes; send it again, without pausing"
            raise Stalled(message) from None
        finally:
            self.reading += time.perf_counter() - began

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
