"""uvicorn's HTTP protocol, made to let go of connections that stall where no route can see it."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 1 << 16


def patient_for(seconds: float) -> type[asyncio.Protocol]:
    """Closes a connection whose headers do not end, or whose reply is not read, in `seconds`."""

    class Protocol(HttpToolsProtocol):
        _header_bytes: int | None = None  # of the request whose headers are being read
        _stuck: object = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._timer = self.loop.call_later(seconds / 2, self._inspect)

        def connection_lost(self, exc: Exception | None) -> None:
            self._timer.cancel()
            super().connection_lost(exc)

        def on_message_begin(self) -> None:
            self._header_bytes = 0
            super().on_message_begin()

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
            self._stuck = None
            super().resume_writing()

        def _inspect(self) -> None:
            answered = self.cycle is None or self.cycle.response_complete
            unsent = self.transport.get_write_buffer_size()
            waiting = answered and self.timeout_keep_alive_task is None
            state = (self.cycle, unsent) if waiting or unsent else None
            if state is not None and state == self._stuck:
                self.transport.abort()
                return
            self._stuck = state
            self._timer = self.loop.call_later(seconds / (1 if state else 2), self._inspect)

    return Protocol
