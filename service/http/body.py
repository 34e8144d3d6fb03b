"""A request's body as a bounded stream of decompressed bytes.

Bytes count against the server's budget as they arrive. What is only declared costs nothing.
"""

import asyncio
import io
import time
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from primd.schemas.errors import Stalled, Unreadable, brief
from primd.service.formats import foreign, json_text
from primd.service.formats.spool import Spool
from primd.service.http import workers
from primd.service.scheduler.stalls import watchdog
from primd.service.settings import Settings

T = TypeVar("T")

_INFLATE_STEP = 1 << 20
_JSON_GROWTH = 12  # parsed numbers take about this many times the room of their text
_MIN_BYTES_PER_SECOND = 16 << 10  # that an upload must average
_ENCODINGS = ("gzip", "x-gzip", "deflate")


class Body:
    def __init__(
        self,
        headers: dict[str, str],
        receive: Receive,
        settings: Settings,
        reserve: Callable[[int], None],
    ) -> None:
        self._headers, self._receive, self._settings = headers, receive, settings
        self.reserve = reserve
        self._encoding = headers.get("content-encoding", "identity").strip().lower()
        self._has_more, self._pending = True, b""
        self._inflater: Any = None
        self._wire_size = 0  # so far, as sent
        self.size = 0  # so far, decompressed
        self.unpacked_size = 0  # the same, with each archive counted as its contents
        self.is_readable = True  # until reading it fails
        self.read_seconds = 0.0  # spent waiting for it

    @property
    def is_read(self) -> bool:
        """Whether it is known that no bytes are left."""
        return not (self._pending or self._has_more or self._inflater)

    def check_headers(self) -> None:
        if self._encoding not in ("identity", "", *_ENCODINGS):
            found = brief(self._encoding)
            raise Unreadable(f"Content-Encoding {found} is not known; use gzip or deflate")
        self._settings.check_body_size(int(self._headers.get("content-length", 0)))

    def reserve_archive(self, packed: int, unpacked: int) -> None:
        """Call it before an archive of `packed` bytes is inflated."""
        self.unpacked_size += max(unpacked - packed, 0)
        self._settings.check_body_size(self.unpacked_size)
        self.reserve(unpacked)

    async def chunk(self) -> bytes:
        """The next bytes; empty at the end."""
        if self._pending:
            data, self._pending = self._pending, b""
            return data
        if not (self._has_more or self._inflater):
            return b""
        self.is_readable = False
        data = await self._inflated() if self._encoding in _ENCODINGS else await self._received()
        self.size += len(data)
        self.unpacked_size += len(data)
        self._settings.check_body_size(self.size)
        self.reserve(len(data))
        self.is_readable = True
        return data

    async def read(self, count: int) -> bytes:
        """`count` bytes, or fewer at the end."""
        data = await self.chunk()
        if len(data) < count and (self._has_more or self._inflater):
            stream = io.BytesIO()  # it grows in place, where joining pieces would copy them all
            while data and stream.tell() + len(data) < count:
                stream.write(data)
                data = await self.chunk()
            missing = count - stream.tell()
            stream.write(data[:missing])
            self._pending = data[missing:]
            return stream.getvalue()
        self._pending = data[count:]
        return data[:count]

    async def peek(self, count: int) -> bytes:
        self._pending = self._pending or await self.chunk()
        if len(self._pending) < count and (self._has_more or self._inflater):
            start = await self.read(count)
            self._pending = start + self._pending
        return self._pending[:count]

    async def read_all(self) -> memoryview:
        spool = Spool()
        while piece := await self.chunk():
            spool.write(piece)
        return spool.content()

    async def json(self) -> Any:
        return await self.document(await self.read(self._settings.max_json_bytes + 1), "the body")

    async def document(self, text: bytes, what: str) -> Any:
        """JSON that holds no tensors."""
        if len(text) > self._settings.max_json_bytes:
            foreign.refuse(what, text)
        depth = self._settings.max_json_depth
        return await self.parse(text, partial(json_text.structure, max_depth=depth, what=what))

    async def parse(self, text: bytes, parser: Callable[[bytes], T]) -> T:
        """Large JSON goes to a worker, so `parser` must pickle, and return few objects."""
        self._settings.check_json_size(len(text))
        self.reserve(_JSON_GROWTH * len(text))
        if len(text) <= json_text.INLINE_BYTES:
            return parser(text)
        result = await workers.run(partial(parser, text))
        self.reserve(-_JSON_GROWTH * max(len(text) - json_text.MAX_STRUCTURE_BYTES, 0))
        return result

    async def _received(self) -> bytes:
        while self._has_more:
            message = await self._next_message()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self._has_more = message.get("more_body", False)
            if data := message.get("body", b""):
                self._wire_size += len(data)
                return bytes(data)
        return b""

    async def _next_message(self) -> Message:
        """Waits the read timeout at most, and less for a sender below the minimum rate."""
        timeout, start = self._settings.read_timeout_seconds, time.perf_counter()
        try:
            lag = self.read_seconds - self._wire_size / _MIN_BYTES_PER_SECOND
            return await watchdog.wait(timeout, lag, self._receive())
        except TimeoutError:
            message = f"the body stalled after {self.size:,} bytes; send it again, without pausing"
            raise Stalled(message) from None
        finally:
            self.read_seconds += time.perf_counter() - start

    async def _inflated(self) -> bytes:
        while True:
            inflater = self._inflater
            unconsumed = inflater and (
                inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            )
            source = unconsumed or await self._received()
            if inflater is None or inflater.eof:  # gzip allows several members
                if not source:
                    self._inflater = None
                    return b""
                has_header = source[0] == 0x1F or source[0] & 0x0F == 8  # some send bare deflate
                inflater = self._inflater = zlib.decompressobj(47 if has_header else -15)
            try:
                data: bytes = inflater.decompress(source, _INFLATE_STEP)
            except zlib.error as error:
                raise Unreadable(
                    f"the body does not decompress ({error}); check Content-Encoding"
                ) from None
            if unconsumed:
                await asyncio.sleep(0)  # a small body can inflate for a long time
            if data:
                return data
            if not source:
                raise Unreadable("the compressed body ends early; send all of it")
