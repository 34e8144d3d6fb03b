"""Kept-alive sockets for plain HTTP. A call through httpx takes as long as a small model does.

They fail with httpx's errors, so that one piece of code decides when to try again.
"""

import select
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

import httptools
import httpx

from primd._messages import RequestBody, ResponseReader
from primd._pools import remember_socket

Address = str | tuple[str, int]  # a Unix socket's path, or a host and a port
CONNECT_SECONDS, MAX_IDLE = 10, 256
_IDLE_SECONDS = 5  # so that no server closes a connection just as it is used again
_BUFFER_BYTES = 1 << 18
_MAX_HEAD_BYTES = 1 << 17


class Connections:
    """Any thread may call `exchange`."""

    def __init__(self, address: Address, timeout: float | None) -> None:
        self._address, self._timeout = address, timeout
        self._idle: deque[_Connection] = deque()
        self._is_closed = False

    def exchange(self, head: bytes, body: RequestBody, reader: ResponseReader) -> None:
        connection, may_keep = self._take(), False
        try:
            is_sent = connection.send(head, body)
            may_keep = connection.receive(reader) and is_sent
        finally:
            if may_keep and len(self._idle) < MAX_IDLE and not self._is_closed:
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> "_Connection":
        try:
            while self._idle[0].has_expired():  # as after a burst of threads
                self._idle.popleft().close()
            while not (connection := self._idle.pop()).is_usable():
                connection.close()
        except IndexError:
            return _Connection(self._address, self._timeout)
        return connection


class _Connection:
    def __init__(self, address: Address, timeout: float | None) -> None:
        try:
            self._socket = _connect(address)
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        remember_socket(self._socket)
        self._socket.settimeout(timeout)
        self._events = select.poll()
        self._events.register(self._socket, select.POLLIN)
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._last_used = 0.0

    def has_expired(self) -> bool:
        return time.monotonic() - self._last_used > _IDLE_SECONDS

    def is_usable(self) -> bool:
        """An idle socket becomes readable when the server closes it."""
        return not self._events.poll(0)

    def send(self, head: bytes, body: RequestBody) -> bool:
        """False if the server stopped reading. It may have sent a refusal that says why."""
        pieces = iter(body)
        for piece in chain([head + next(pieces, b"")], pieces):  # a small call is one packet
            rest = memoryview(piece)
            try:
                while rest:  # with `sendall`, the timeout would be for the whole piece
                    rest = rest[self._socket.send(rest) :]
            except TimeoutError as error:
                raise httpx.WriteTimeout(str(error)) from error
            except OSError:
                return False
        return True

    def receive(self, reader: ResponseReader) -> bool:
        """Returns whether the connection can take another request."""
        response = _Response(reader)
        try:
            while not response.is_complete:
                response.feed(self._buffer[: self._socket.recv_into(self._buffer)])
        except TimeoutError as error:
            raise httpx.ReadTimeout(str(error)) from error
        except OSError as error:
            raise httpx.ReadError(str(error)) from error
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if isinstance(error, httptools.HttpParserCallbackError) and error.__context__:
                raise error.__context__ from None
            raise httpx.RemoteProtocolError(f"its reply is not HTTP: {error}") from error
        finally:
            del response.parser  # or the cycle would keep the outputs until a collection
        self._last_used = time.monotonic()
        return response.keeps_alive

    def close(self) -> None:
        self._socket.close()


class _Response:
    """httptools calls the methods that are named `on_...`."""

    def __init__(self, reader: ResponseReader) -> None:
        self._reader, self._head_bytes = reader, 0
        self._headers: dict[bytes, bytes] = {}
        self._has_head = self.is_complete = self.keeps_alive = False
        self.on_body: Callable[[bytes], None] = reader.feed
        self.parser = httptools.HttpResponseParser(self)

    def feed(self, data: memoryview) -> None:
        """Empty `data` means that the server has closed the connection."""
        if not data:
            has_length = self._headers.keys() & {b"content-length", b"transfer-encoding"}
            if has_length or not self._has_head:
                raise httpx.RemoteProtocolError("the connection closed before the reply's end")
            self.is_complete = True
            return
        self.parser.feed_data(data)
        if not self._has_head:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise httpx.RemoteProtocolError("its reply's headers are too long")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name := name.lower()] = value
        if name == b"set-cookie":
            self._reader.cookies.append(value)

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:  # the others come before a reply
            self._has_head = True
            self._reader.start(status, self._headers)

    def on_message_complete(self) -> None:
        self.is_complete, self.keeps_alive = self._has_head, self.parser.should_keep_alive()


def _connect(address: Address) -> socket.socket:
    if not isinstance(address, str):
        connected = socket.create_connection(address, CONNECT_SECONDS)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.settimeout(CONNECT_SECONDS)
        connected.connect(address)
    except OSError:
        connected.close()
        raise
    return connected
