"""Sends requests that were encoded beforehand. httpx costs more a call than a small model does."""

import asyncio
import os
from typing import NamedTuple

import httptools
import httpx

from primd._calls import Call
from primd._errors import Error
from primd._messages import RequestBody, route

_TIMEOUT_SECONDS = 60


class Answer(NamedTuple):
    status: int
    headers: dict[bytes, bytes]
    body: bytes


class _Connection(asyncio.Protocol):
    """httptools calls the methods that begin with `on_`."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Answer] | None = None

    def send(self, request: bytes) -> asyncio.Future[Answer]:
        self._headers, self._pieces = dict[bytes, bytes](), list[bytes]()
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionResetError())

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if not self._parser.should_keep_alive():
            self.transport.close()
        if self._answer and not self._answer.done():
            status = self._parser.get_status_code()
            self._answer.set_result(Answer(status, self._headers, b"".join(self._pieces)))


class Connections:
    """For one event loop. They go straight to the server, and not through `HTTP_PROXY`."""

    def __init__(self, url: str) -> None:
        self._url = httpx.URL(url if "://" in url else f"http://{url}")
        self._tls = httpx.create_ssl_context() if self._url.scheme == "https" else None
        self._idle: list[_Connection] = []

    def encoded(self, call: Call) -> bytes:
        body, (method, path) = RequestBody(call), route(call.operation, call.id, call.version)
        headers = [(b"host", self._url.netloc), *body.headers]
        if key := os.environ.get("PRIMD_API_KEY"):
            headers.append((b"authorization", f"Bearer {key.strip()}".encode()))
        prefix = self._url.raw_path.partition(b"?")[0].rstrip(b"/").decode()
        start = f"{method} {prefix}{path}?verbose=none HTTP/1.1".encode()
        return b"\r\n".join([start, *map(b": ".join, headers), b"", b"".join(body)])

    async def send(self, request: bytes) -> Answer:
        connection = None
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                connection = await self._take()
                answer = await connection.send(request)
        except OSError as error:
            if connection:
                connection.transport.abort()
            raise Error(str(error), code="unreachable") from None
        self._idle.append(connection)
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def _take(self) -> _Connection:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        port = self._url.port or (443 if self._tls else 80)
        transport, connection = await asyncio.get_running_loop().create_connection(
            _Connection, self._url.host, port, ssl=self._tls
        )
        connection.transport = transport
        return connection
