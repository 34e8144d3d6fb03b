"""uvicorn's HTTP protocol, with timeouts where no route can see a stall, and with fewer writes."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 1 << 16
_MAX_CORKED_BYTES = 1 << 16


class _Corked:
    """A transport that sends a reply's headers together with its body, in one system call."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._buffered = transport, loop, b""

    def write(self, data: bytes) -> None:
        if len(self._buffered) + len(data) <= _MAX_CORKED_BYTES:
            if not self._buffered:
                self._loop.call_soon(self.flush)
            self._buffered += data
        elif self._buffered:
            buffered, self._buffered = self._buffered, b""
            self._transport.writelines([buffered, data])
        else:
            self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        buffered, self._buffered = self._buffered, b""
        if buffered and not self._transport.is_closing():
            self._transport.write(buffered)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def protocol_with_timeout(seconds: float) -> type[asyncio.Protocol]:
    """Closes a connection whose headers do not end, or whose reply is not read, in `seconds`.

    Each request's scope gets "closed", a future that is done once its connection is, and
    "connections", the set of all that are open.
    """

    class Protocol(HttpToolsProtocol):
        _header_bytes: int | None = None  # of the request whose headers are being read
        _last_stall: object = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._corked = _Corked(transport, self.loop)
            self.transport = self._corked  # type: ignore[assignment]
            self._timer = self.loop.call_later(seconds / 2, self._abort_if_stalled)
            self._closed = self.loop.create_future()

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            self._closed.set_result(None)
            super().connection_lost(exc)

        def on_message_begin(self) -> None:
            self._header_bytes = 0
            super().on_message_begin()
            self.scope["closed"] = self._closed  # type: ignore[typeddict-unknown-key]
            self.scope["connections"] = self.connections  # type: ignore[typeddict-unknown-key]

        def on_message_complete(self) -> None:
            super().on_message_complete()
            if not self.pipeline:
                self.flow.resume_reading()  # only a socket that is being read is seen to close

        def on_response_complete(self) -> None:
            self._corked.flush()
            super().on_response_complete()

        def on_headers_complete(self) -> None:
            self._header_bytes = None
            super().on_headers_complete()

        def data_received(self, data: bytes) -> None:
            if self._header_bytes is not None:
                self._header_bytes += len(data)
            super().data_received(data)
            if (self._header_bytes or 0) > _MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response("The request's headers are too long.")

        def resume_writing(self) -> None:
            self._last_stall = None
            super().resume_writing()

        def _abort_if_stalled(self) -> None:
            answered = self.cycle is None or self.cycle.response_complete
            unsent = self.transport.get_write_buffer_size()
            waiting = answered and self.timeout_keep_alive_task is None
            stall = (self.cycle, unsent) if waiting or unsent else None
            if stall is not None and stall == self._last_stall:
                self.transport.abort()
                return
            self._last_stall = stall
            self._timer = self.loop.call_later(
                seconds / (1 if stall else 2), self._abort_if_stalled
            )

    return Protocol
