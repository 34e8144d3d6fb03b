import asyncio
from unittest.mock import Mock

import numpy as np
import pytest
import uvicorn
from uvicorn.server import ServerState

from primd.service.http.protocol import protocol_with_timeout
from primd.service.http.replies import Reply


def connected(app):
    """A protocol that serves `app`, and its mock transport. It needs a running loop."""
    transport = Mock(asyncio.Transport)
    transport.get_extra_info.return_value = None
    transport.is_closing.return_value = False
    protocol = protocol_with_timeout(600)(uvicorn.Config(app, log_config=None), ServerState(), {})
    protocol.connection_made(transport)
    return protocol, transport


def test_the_socket_is_read_again_after_a_large_last_chunk():
    """uvicorn pauses on such a chunk, and a paused socket is never seen to close."""

    async def app(scope, receive, send):
        await asyncio.Event().wait()

    async def feed():
        protocol, transport = connected(app)
        protocol.data_received(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n")
        protocol.data_received(bytes(200_000))
        return [name for name, *_ in transport.method_calls if name.endswith("_reading")]

    assert asyncio.run(feed()) == ["pause_reading", "resume_reading"]


@pytest.mark.parametrize("count", [1, 50_000])
def test_a_reply_is_one_write_that_is_made_before_the_app_goes_on(count):
    array = np.arange(count, dtype="f4")

    async def writes():
        async def app(scope, receive, send):
            await Reply(b"{}", [array], "application/octet-stream")(scope, receive, send)
            made.set_result([x for x in transport.method_calls if x[0].startswith("write")])

        made = asyncio.get_running_loop().create_future()
        protocol, transport = connected(app)
        protocol.data_received(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        return await made

    ((method, (data,), _),) = asyncio.run(writes())
    sent = data if method == "write" else b"".join(data)
    assert sent.startswith(b"HTTP/1.1 200") and sent.endswith(b"\r\n\r\n{}" + array.tobytes())
