"""The HTTP transports: where the server is, and when to try again."""

import asyncio
import encodings.idna  # noqa: F401  (so that no call imports it; see _pools)
import importlib
import itertools
import os
import random
import select
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple
from urllib.request import getproxies

import httpx

from primd._calls import Call, Operation, Options, Reply
from primd._connections import CONNECT_SECONDS, MAX_IDLE, Address, Connections
from primd._embedded import EmbeddedServer
from primd._errors import Error
from primd._messages import RequestBody, ResponseReader, route
from primd._pools import Pools, record_async_socket, record_socket

_DEFAULT_RETRIES = 5
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=MAX_IDLE)


class _Target(NamedTuple):
    method: str
    url: httpx.URL
    request_line: bytes


class _BaseTransport:
    def __init__(self, options: Options) -> None:
        url, self._timeout = options.url, options.timeout
        self._retries = _DEFAULT_RETRIES if options.retries is None else options.retries
        self._server = EmbeddedServer() if url is None else None
        self._url = url or "the embedded server"
        self._base = base = httpx.URL(
            "http://primd" if url is None else url if "://" in url else f"http://{url}"
        )
        # httpx would merge and parse all these again for each request.
        self._target = lru_cache(1024)(partial(_target, base, options.verbose))
        self._headers = [(b"host", base.netloc), (b"user-agent", b"primd")]
        if url and (key := options.api_key or os.environ.get("PRIMD_API_KEY")):
            if not key.strip().isprintable():  # a line break would start another header
                raise ValueError("the API key has a line break or a control character; remove it")
            self._headers.append((b"authorization", f"Bearer {key.strip()}".encode()))
        self._timeouts = httpx.Timeout(self._timeout, connect=CONNECT_SECONDS).as_dict()
        # Made once for all pools, because loading certificates is slow.
        self._tls = httpx.create_ssl_context(verify=url is not None)

    def _target_of(self, call: Call) -> _Target:
        is_ending = call.operation in ("end_sequence", "end_model_sequence")
        sequence = call.sequence.id if call.sequence and is_ending else ""
        return self._target(call.operation, call.id, call.version, call.query, sequence)

    def _request(
        self, target: _Target, body: RequestBody, cookies: httpx.Cookies, trace: Any
    ) -> httpx.Request:
        return httpx.Request(
            target.method,
            target.url,
            headers=self._headers + body.headers,
            cookies=cookies,  # a balancer may use one to keep a client on one replica
            stream=body,
            extensions={"timeout": self._timeouts, "trace": trace},
        )

    def _pause_after_reply(self, attempt: int, reader: ResponseReader) -> float | None:
        """Seconds before another attempt, or None if the reply is final.

        Calls are idempotent. Those of a sequence are too, since they are numbered.
        """
        if reader.status not in (502, 503, 504) or attempt >= self._retries:
            return None
        if reader.code == "timed_out":  # it would only take as long again
            return None
        return _backoff(attempt, reader.retry_after)

    def _pause_after_error(self, attempt: int, error: httpx.TransportError) -> float:
        """Seconds before another attempt. Raises if there should be none."""
        if self._server and (why := self._server.why_ended()):
            raise Error(why, code="unreachable") from None
        is_permanent = isinstance(error, httpx.ReadTimeout | httpx.UnsupportedProtocol)
        is_permanent |= _UNTRUSTED in str(error)
        if is_permanent or attempt >= self._retries:
            raise Error(self._explain(error), code="unreachable") from error
        return _backoff(attempt)

    def _explain(self, error: httpx.TransportError) -> str:
        if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
            return (
                f"{self._url} took the connection but was silent for {self._timeout} s; "
                "if the call needs longer, raise the client's `timeout`"
            )
        advice = "see stderr" if self._server else "check that `primd serve` runs there"
        if _UNTRUSTED in str(error):
            advice = "if its certificate is your own, name its authority's file in SSL_CERT_FILE"
        return f"no answer from {self._url} ({str(error) or type(error).__name__}); {advice}"


class HTTPTransport(_BaseTransport):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        server, tls = self._server, self._tls

        def open_pool() -> httpx.Client:
            transport = httpx.HTTPTransport(uds=server.socket, verify=False) if server else None
            return httpx.Client(transport=transport, limits=_LIMITS, verify=tls)

        self._pools = Pools(open_pool, per_loop=False)
        self._pools.current()  # now, so that no call imports a module
        address = server.socket if server else _plain_address(self._base)
        self._connections = Pools(partial(Connections, address, self._timeout), per_loop=False)
        self._is_plain = bool(address) and hasattr(select, "poll")  # not on Windows
        self._header_lines = _lines([*self._headers, (b"accept-encoding", b"identity")])

    def handle(self, call: Call) -> Reply:
        target, body = self._target_of(call), RequestBody(call)
        for attempt in itertools.count():
            exchange = self._over_socket if self._is_plain else self._through_httpx
            try:
                exchange(target, body, reader := ResponseReader(target.url))
                pause = self._pause_after_reply(attempt, reader)
            except httpx.TransportError as error:
                pause = self._pause_after_error(attempt, error)
            if pause is None:
                break
            time.sleep(pause)
        return reader.reply()

    def _over_socket(self, target: _Target, body: RequestBody, reader: ResponseReader) -> None:
        head = b"".join([target.request_line, self._header_lines, _lines(body.headers), b"\r\n"])
        self._connections.current().exchange(head, body, reader)
        if reader.cookies:  # from a balancer; httpx knows when to send each back
            headers = [(b"set-cookie", cookie) for cookie in reader.cookies]
            request = httpx.Request(target.method, target.url)
            response = httpx.Response(reader.status, headers=headers, request=request)
            self._pools.current().cookies.extract_cookies(response)
            self._is_plain = False

    def _through_httpx(self, target: _Target, body: RequestBody, reader: ResponseReader) -> None:
        pool = self._pools.current()
        response = pool.send(self._request(target, body, pool.cookies, record_socket), stream=True)
        try:
            _start(reader, response)
            for chunk in response.iter_bytes():
                reader.feed(chunk)
        finally:
            response.close()

    def close(self) -> None:
        for pool in filter(None, [self._pools.close(), self._connections.close()]):
            pool.close()
        if self._server:
            self._server.stop()


class AsyncHTTPTransport(_BaseTransport):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        server, tls = self._server, self._tls

        def open_pool() -> httpx.AsyncClient:
            transport = (
                httpx.AsyncHTTPTransport(uds=server.socket, verify=False) if server else None
            )
            return httpx.AsyncClient(transport=transport, limits=_LIMITS, verify=tls)

        self._pools = Pools(open_pool, per_loop=True)
        self._pools.current()  # now, so that no call imports a module
        with suppress(ImportError):  # for the same reason; the name is anyio's to change
            importlib.import_module("anyio._backends._asyncio")

    async def handle(self, call: Call) -> Reply:
        target, body = self._target_of(call), RequestBody(call)
        for attempt in itertools.count():
            pool = self._pools.current()
            try:
                request = self._request(target, body, pool.cookies, record_async_socket)
                response = await pool.send(request, stream=True)
                try:
                    _start(reader := ResponseReader(target.url), response)
                    async for chunk in response.aiter_bytes():
                        reader.feed(chunk)
                finally:
                    await response.aclose()
                pause = self._pause_after_reply(attempt, reader)
            except httpx.TransportError as error:
                pause = self._pause_after_error(attempt, error)
            if pause is None:
                break
            await asyncio.sleep(pause)
        return reader.reply()

    async def aclose(self) -> None:
        if pool := self._pools.close():
            await pool.aclose()
        if self._server:
            await asyncio.to_thread(self._server.stop)


def _target(
    base: httpx.URL,
    verbose: str,
    operation: Operation,
    id: str,
    version: str | None,
    query: tuple[tuple[str, str], ...],
    sequence: str,
) -> _Target:
    method, path = route(operation, id, version)
    prefix = base.raw_path.partition(b"?")[0].rstrip(b"/")
    url = base.copy_with(raw_path=prefix + (path + sequence).encode())
    url = url.copy_merge_params({"verbose": verbose, **dict(query)})
    return _Target(method, url, b"%b %b HTTP/1.1\r\n" % (method.encode(), url.raw_path))


def _plain_address(url: httpx.URL) -> Address:
    """Empty if the URL needs more than a socket: TLS, a proxy or a password."""
    proxies = getproxies()
    # For any exception but the host's own name, httpx's rules decide.
    is_excepted = url.host in map(str.strip, proxies.get("no", "").split(","))
    is_proxied = proxies.keys() & {"http", "all"} and not is_excepted
    if url.scheme != "http" or not url.host or url.userinfo or is_proxied:
        return ""
    return url.raw_host.decode(), url.port or 80


def _lines(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


def _start(reader: ResponseReader, response: httpx.Response) -> None:
    reader.start(response.status_code, {x.lower(): value for x, value in response.headers.raw})


def _backoff(attempt: int, retry_after: bytes = b"") -> float:
    seconds = min(int(retry_after), 60) if retry_after.isdigit() else min(0.05 * 2**attempt, 2)
    return float(seconds * random.uniform(1, 1.25))  # jitter, so clients do not retry together
