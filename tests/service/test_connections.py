"""The blocking client's own sockets, against the replies that servers and proxies really send."""

import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import primd
from primd._messages import ResponseReader
from tests.service.wire import RELU

OK = b'HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n{"a": 1}'
CLOSE = None


@contextmanager
def scripted(*steps):
    """Each step is the reply to the next request's head, or CLOSE.

    Gives the address, the heads of each connection, and a semaphore that counts the closings.
    """
    heads, closed = [], threading.Semaphore(0)

    def serve():
        connection = None
        for step in steps:
            if step is CLOSE:
                connection = connection.close()
                closed.release()
                continue
            while not (head := connection and connection.recv(4096)):
                if connection:
                    connection.close()
                connection = listener.accept()[0]
                heads.append([])
            heads[-1].append(head.partition(b"\r\n\r\n")[0].decode().lower())
            connection.sendall(step)
        if connection:
            connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heads, closed
        thread.join(20)


@pytest.mark.parametrize(
    "reply",
    [
        b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{"a\r\n5\r\n": 1}\r\n0\r\n\r\n',
        b'HTTP/1.0 200 OK\r\n\r\n{"a": 1}',
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
    ],
)
def test_a_reply_may_be_framed_in_any_way(reply):
    with scripted(reply) as (url, *_), primd.Client(url, retries=0) as client:
        assert client.info() == {"a": 1}


@pytest.mark.parametrize("reply", [b"", OK[:20], OK[:-1], b"SSH-2.0-OpenSSH\r\n"])
def test_a_broken_reply_is_an_error_or_is_asked_for_again(reply):
    with scripted(reply, CLOSE, reply, CLOSE, OK) as (url, *_):
        with primd.Client(url, retries=0) as client, pytest.raises(primd.Error) as error:
            client.info()
        assert error.value.code == "unreachable"
        with primd.Client(url, retries=1) as client:
            assert client.info() == {"a": 1}


def test_a_reply_with_tensors_may_be_cut_anywhere():
    x = np.float32([1, 2, 3])
    header = b'{"outputs": [{"name": "dst", "datatype": "FP32", "shape": [3]}]}'
    body = header + x.tobytes()
    for size in range(1, len(body) + 1):
        reader = ResponseReader("url")
        reader.start(200, {b"inference-header-content-length": b"%d" % len(header)})
        for start in range(0, len(body), size):
            reader.feed(body[start : start + size])
        assert reader.reply()[1]["dst"].tolist() == [1, 2, 3]


def test_a_connection_is_kept_until_the_server_closes_it():
    with (
        scripted(OK, OK, CLOSE, OK) as (url, heads, closed),
        primd.Client(url, retries=0) as client,
    ):
        client.info(), client.info()
        assert closed.acquire(timeout=20)
        assert client.info() == {"a": 1}
    assert list(map(len, heads)) == [2, 1]


def test_a_connection_that_has_idled_for_long_is_replaced(monkeypatch):
    monkeypatch.setattr("primd._connections._IDLE_SECONDS", -1)
    with scripted(OK, OK) as (url, heads, _), primd.Client(url, retries=0) as client:
        client.info(), client.info()
    assert list(map(len, heads)) == [1, 1] and "accept-encoding: identity" in heads[0][0]


def test_a_refusal_is_read_though_the_body_was_not():
    body = b'{"error": "too large", "code": "over_limit"}'
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    with (
        scripted(refusal, CLOSE) as (url, *_),
        primd.Client(url, retries=0) as client,
        pytest.raises(primd.Error, match="too large"),
    ):
        client.execute(RELU, src=np.zeros(1 << 24, "f4"))


def test_a_balancers_cookies_go_back_to_it():
    with_cookies = OK.replace(b"OK\r\n", b"OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2; Path=/\r\n")
    with scripted(with_cookies, CLOSE, OK) as (url, heads, _), primd.Client(url) as client:
        client.info(), client.info()
    assert "cookie: a=1; b=2" in heads[1][0]


def test_a_password_in_the_url_is_sent():
    with scripted(OK) as (url, heads, _), primd.Client(f"http://a:b@{url}") as client:
        client.info()
    assert "authorization: basic ytpi" in heads[0][0]


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.1"])
def test_the_environments_proxy_is_used_unless_it_excepts_the_host(monkeypatch, no_proxy):
    with scripted(OK) as (url, heads, _):
        monkeypatch.setenv("http_proxy", f"http://{url}")
        monkeypatch.setenv("no_proxy", no_proxy)
        monkeypatch.delenv("NO_PROXY", raising=False)
        with primd.Client(url) as client:
            client.info()
    assert heads[0][0].startswith("get /v1/info" if no_proxy else f"get http://{url}/v1/info")


def test_a_key_cannot_add_a_header():
    with pytest.raises(ValueError, match="line break"):
        primd.Client("127.0.0.1:1", api_key="a\r\nx-other: b")
