"""Which failures the clients repeat, and what they say of the rest."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import primd

TIMED_OUT = json.dumps({"error": "the call passed PRIMD_MAX_CALL_SECONDS", "code": "timed_out"})
PROXY_PAGE = "<html>504 Gateway Time-out</html>"


@pytest.fixture(params=["blocking", "async"])
def info(request):
    def blocking(url, **options):
        with primd.Client(url, **options) as client:
            return client.info()

    async def awaited(url, **options):
        async with primd.AsyncClient(url, **options) as client:
            return await client.info()

    if request.param == "blocking":
        return blocking
    return lambda url, **options: asyncio.run(awaited(url, **options))


@contextmanager
def answering(replies):
    """The URL of a server that takes each (status, text) from the front of the list."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, text = replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_call_that_the_server_timed_out_is_not_repeated(info):
    with (
        answering([(504, TIMED_OUT), (200, "{}")]) as url,
        pytest.raises(primd.Error, match="PRIMD_MAX_CALL_SECONDS") as error,
    ):
        info(url)
    assert (error.value.status, error.value.code) == (504, "timed_out")


def test_a_proxys_timeout_is_repeated(info):
    replies = [(504, PROXY_PAGE), (504, '{"message": "timed out"}'), (200, '{"version": "1"}')]
    with answering(replies) as url:
        assert info(url) == {"version": "1"}
    with answering([(504, PROXY_PAGE)] * 2) as url, pytest.raises(primd.Error, match="the proxy"):
        info(url, retries=1)


def test_the_clients_own_timeout_is_named(info):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(primd.Error, match=r"silent for 0\.05 s.*`timeout`"),
    ):
        info(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
