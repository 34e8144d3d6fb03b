import asyncio
from unittest.mock import Mock

import uvicorn
from uvicorn.server import ServerState

from primd.service.http.protocol import protocol_with_timeout


def test_the_socket_is_read_again_after_a_large_last_chunk():
    """uvicorn pauses on such a chunk, and a paused socket is never seen to close."""
    transport = Mock(asyncio.Transport)
    transport.get_extra_info.return_value = None
    transport.is_closing.return_value = False

    async def app(scope, receive, send):
        await asyncio.Event().wait()

    async def feed():
        protocol = protocol_with_timeout(600)(
            uvicorn.Config(app, log_config=None), ServerState(), {}
        )
        protocol.connection_made(transport)
        protocol.data_received(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n")
        protocol.data_received(bytes(200_000))
        return [name for name, *_ in transport.method_calls if name.endswith("_reading")]

    assert asyncio.run(feed()) == ["pause_reading", "resume_reading"]
