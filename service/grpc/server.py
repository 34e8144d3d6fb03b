"""The gRPC server. It shares the event loop, the session, the limits and the keys with HTTP."""

import asyncio
import os
from functools import partial
from typing import Any
from urllib.parse import unquote

# gRPC reads these as it loads. A child process of ours only ever runs another program.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
from google.protobuf.message import DecodeError

from primd.schemas.errors import Refusal, Stalled, Unreadable, Unsupported, brief
from primd.service.exchange import Exchange
from primd.service.grpc.infer import MAX_MESSAGE_BYTES
from primd.service.grpc.messages import CLASSES
from primd.service.grpc.methods import INFER, METHODS, STREAM_PATH, Method, RequiredKey, serialized
from primd.service.state import ServerState

_Code = grpc.StatusCode
_CODES = {
    400: _Code.INVALID_ARGUMENT,
    401: _Code.UNAUTHENTICATED,
    403: _Code.PERMISSION_DENIED,
    404: _Code.NOT_FOUND,
    408: _Code.DEADLINE_EXCEEDED,
    409: _Code.FAILED_PRECONDITION,
    413: _Code.RESOURCE_EXHAUSTED,
    422: _Code.INVALID_ARGUMENT,
    503: _Code.UNAVAILABLE,
    504: _Code.DEADLINE_EXCEEDED,
    507: _Code.RESOURCE_EXHAUSTED,
}
Context = grpc.aio.ServicerContext[bytes, bytes]


class GrpcServer(grpc.GenericRpcHandler):
    """Every method takes its request as a stream, which is the same on the wire.

    That way a message is read only after its key has been checked, and it has been admitted.
    """

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._draining = asyncio.Event()

    async def start(self, address: str) -> int:
        """Returns the port."""
        settings = self._state.settings
        options = [
            ("grpc.max_receive_message_length", min(settings.max_body_bytes, MAX_MESSAGE_BYTES)),
            ("grpc.http2.max_ping_strikes", 0),  # a client may keep alive as often as it likes
            ("grpc.so_reuseport", 0),  # or a second server would silently share the port
        ]
        self._server = server = grpc.aio.server(handlers=[self], options=options)
        try:
            if settings.tls_cert:
                key = (settings.tls_key or settings.tls_cert).read_bytes()
                credentials = grpc.ssl_server_credentials([(key, settings.tls_cert.read_bytes())])
                port = server.add_secure_port(address, credentials)
            else:
                port = server.add_insecure_port(address)
        except RuntimeError:
            raise ValueError(f"cannot listen on {address}; try another --grpc-port") from None
        await server.start()
        return port

    async def drain(self) -> None:
        self._draining.set()
        await self._server.stop(self._state.settings.drain_seconds)

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        if details.method == STREAM_PATH:
            return grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.stream_unary_rpc_method_handler(partial(self._call, details.method))

    async def _call(self, path: str, _: object, context: Context) -> bytes:
        metadata, method = _metadata(context), METHODS.get(path)
        exchange = Exchange(self._state, metadata.get("x-request-id", ""))
        try:
            self._authorize(metadata, method.key if method else "inference")
            if method is None:
                raise Unsupported(f"primd has no method {brief(path, 100)}")
            if method is INFER:
                exchange.admit()
            request = _parsed(exchange, method, await self._read(context))
            reply = await method.answer(exchange, request)
            exchange.status, exchange.sent = 200, len(reply)
            context.set_trailing_metadata([("x-request-id", exchange.id)])
            return reply
        except Exception as error:
            _set_error(context, exchange, exchange.refuse(error), is_known=bool(method))
            return b""
        finally:
            exchange.finish(path if method else "other", "gRPC", path, _client(context))

    async def _stream(self, _: object, context: Context) -> None:
        """Its calls run in order. A refusal is a reply like any other, and the stream goes on."""
        metadata = _metadata(context)
        try:
            self._authorize(metadata, INFER.key)
        except Refusal as refusal:
            exchange = Exchange(self._state, metadata.get("x-request-id", ""))
            _set_error(context, exchange, exchange.refuse(refusal), is_known=True)
            exchange.finish(STREAM_PATH, "gRPC", STREAM_PATH, _client(context))
            return
        while (content := await self._next_in_stream(context)) is not None:
            exchange = Exchange(self._state, metadata.get("x-request-id", ""))
            try:
                await context.write(await _stream_reply(exchange, content))
            finally:
                exchange.finish(STREAM_PATH, "gRPC", STREAM_PATH, _client(context))

    async def _next_in_stream(self, context: Context) -> bytes | None:
        """A stream that is idle ends with the server's drain, which it would otherwise outlast."""
        reading = asyncio.ensure_future(context.read())
        draining = asyncio.ensure_future(self._draining.wait())
        try:
            await asyncio.wait([reading, draining], return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                await context.abort(_Code.UNAVAILABLE, "the server is stopping; open a new stream")
            return content if isinstance(content := reading.result(), bytes) else None
        finally:
            reading.cancel()
            draining.cancel()

    def _authorize(self, metadata: dict[str, str], key: RequiredKey) -> None:
        keys = self._state.keys
        if keys.are_required and key != "none":
            keys.check(metadata.get("authorization", ""), is_inference=key == "inference")

    async def _read(self, context: Context) -> bytes:
        seconds = self._state.settings.read_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                content = await context.read()
        except TimeoutError:
            message = f"the request did not arrive within {seconds:g} seconds"
            raise Stalled(f"{message}; raise PRIMD_READ_TIMEOUT_SECONDS") from None
        if not isinstance(content, bytes):  # gRPC has ended the call, and has told the client why
            raise Unreadable("no whole message came; it may be over PRIMD_MAX_BODY_BYTES")
        return content


async def _stream_reply(exchange: Exchange, content: bytes) -> bytes:
    request_id = ""
    try:
        request = _parsed(exchange, INFER, content)
        request_id, exchange.owner = request.id, request.model_name
        exchange.admit()
        response = CLASSES["InferResponse"].FromString(await INFER.answer(exchange, request))
        response.parameters.add(key="triton_final_response", value={"bool_param": True})
        reply = serialized("StreamResponse", infer_response=response)
        exchange.status, exchange.sent = 200, len(reply)
        return reply
    except Exception as error:
        message = exchange.refuse(error).message
        return serialized(
            "StreamResponse", error_message=message, infer_response={"id": request_id}
        )


def _parsed(exchange: Exchange, method: Method, content: bytes) -> Any:
    exchange.received = len(content)
    try:
        return CLASSES[method.request].FromString(content)
    except DecodeError:
        raise Unreadable("the message is not the protocol buffer that this method takes") from None


def _set_error(context: Context, exchange: Exchange, refusal: Refusal, *, is_known: bool) -> None:
    code = _CODES.get(refusal.status, _Code.INTERNAL)
    context.set_code(code if is_known or refusal.status == 401 else _Code.UNIMPLEMENTED)
    context.set_details(refusal.message[:1000])
    context.set_trailing_metadata([("x-request-id", exchange.id), ("primd-code", refusal.code)])


def _metadata(context: Context) -> dict[str, str]:
    return {key: x for key, x in context.invocation_metadata() or () if isinstance(x, str)}


def _client(context: Context) -> str:
    """gRPC writes it as ipv4:ADDRESS:PORT, or as ipv6:%5BADDRESS%5D:PORT."""
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
