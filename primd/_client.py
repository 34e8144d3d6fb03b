"""The blocking and the async client."""

import asyncio
import importlib
import itertools
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import Self, TypeVar

import httpx

from primd import _calls
from primd._calls import Call, Json, Log, Reply, Spec, TensorLike, Upload
from primd._connection import Connection
from primd._pools import Pools, note_async_socket, note_socket
from primd._results import Result, StoredTensor

T = TypeVar("T")
Tensors = Mapping[str, TensorLike]
_NONE: Tensors = MappingProxyType({})


class _Handle:
    def __init__(self, description: Json) -> None:
        self.description = description
        self.id: str = description["id"]

    def __repr__(self) -> str:
        return f"<primd {self.description['kind']} {self.id}>"


class Primitive(_Handle):
    """A stored primitive. Call it as `p(src=x)`, or `p({"post_op.0.src1": b}, src=x)`."""

    def __init__(self, client: "Client", description: Json) -> None:
        super().__init__(description)
        self._client = client

    def __call__(self, inputs: Tensors = _NONE, /, **more: TensorLike) -> Result:
        return self._client._send(_calls.execute_stored(self.id, {**inputs, **more}))

    def delete(self) -> None:
        self._client._send(_calls.plain("DELETE", _calls.path_of("primitives", self.id)))


class AsyncPrimitive(_Handle):
    """As `Primitive`, awaited."""

    def __init__(self, client: "AsyncClient", description: Json) -> None:
        super().__init__(description)
        self._client = client

    async def __call__(self, inputs: Tensors = _NONE, /, **more: TensorLike) -> Result:
        return await self._client._send(_calls.execute_stored(self.id, {**inputs, **more}))

    async def delete(self) -> None:
        await self._client._send(_calls.plain("DELETE", _calls.path_of("primitives", self.id)))


class Client(Connection):
    """A connection to a primd server. Threads and forked processes may share one."""

    def _open(self) -> None:
        server, options = self._server, self._options

        def open_pool() -> httpx.Client:
            transport = httpx.HTTPTransport(uds=server.socket, verify=False) if server else None
            return httpx.Client(transport=transport, **options)

        self._pools = Pools(open_pool, per_loop=False)
        self._pools.own()  # now, so that no call imports a module: a fork would strand its lock

    def create(self, spec: Spec, constants: Tensors = _NONE) -> Primitive:
        """Creates and stores a primitive. Arrays among its constants are uploaded first."""
        call = _calls.plain("POST", "/v1/primitives", self._bound(spec, constants))
        return Primitive(self, self._send(call))

    def primitive(self, id: str) -> Primitive:
        """A primitive that was stored earlier."""
        return Primitive(self, self._send(_calls.plain("GET", _calls.path_of("primitives", id))))

    def execute(self, spec: Spec, inputs: Tensors = _NONE, /, **more: TensorLike) -> Result:
        """Creates and runs at once. Descriptors that `spec` leaves out are the tensors' own."""
        return self._send(_calls.execute(self._bound(spec), {**inputs, **more}))

    def upload(self, tensors: Upload) -> dict[str, StoredTensor]:
        """Stores arrays by name, or the tensors of a `.safetensors` or `.npy` file."""
        return self._send(_calls.upload(tensors))

    def delete_tensor(self, tensor: StoredTensor | str) -> None:
        self._send(_calls.plain("DELETE", _calls.path_of("tensors", tensor)))

    def benchmark(self, spec: Spec, *, max_ms: float = 300) -> Json:
        """Times a spec on generated data."""
        body = {"primitive": self._bound(spec), "max_ms": max_ms}
        return self._send(_calls.plain("POST", "/v1/benchmark", body))

    def compare(self, spec: Spec, *, max_ms: float = 300) -> Json:
        """Times a spec fused, and as the chain of separate primitives that it replaces."""
        body = {"primitive": self._bound(spec), "max_ms": max_ms}
        return self._send(_calls.plain("POST", "/v1/compare", body))

    def verify(self, spec: Spec, inputs: Tensors, *, actual: Tensors) -> Json:
        """Judges your own outputs, `actual` by name, by the float64 reference."""
        return self._send(_calls.verify(self._bound(spec), inputs, actual))

    def explain(self, spec: Spec, *, asm: bool = False) -> Json:
        """Describes a spec and how it would run, without storing it."""
        return self._send(
            _calls.plain("POST", "/v1/explain", {"primitive": self._bound(spec), "asm": asm})
        )

    def analyze_log(self, log: Log, *, progress: Callable[[int], object] | None = None) -> Json:
        """Adds up a verbose log, as text or a `Path`. `progress` gets the bytes sent so far."""
        return self._send(_calls.analyze_log(log, progress))

    def info(self) -> Json:
        return self._send(_calls.plain("GET", "/v1/info"))

    def close(self) -> None:
        if pool := self._pools.close():
            pool.close()
        if self._server:
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _bound(self, spec: Spec, constants: Tensors = _NONE) -> Spec:
        arrays = _calls.unstored(spec, constants)
        return _calls.bound(spec, constants, self.upload(arrays) if arrays else {})

    def _send(self, call: Call[T]) -> T:
        for attempt in itertools.count():
            try:
                with self._pools.own().stream(
                    call.method,
                    call.path,
                    content=call.content(),
                    headers=call.headers,
                    extensions={"trace": note_socket},
                ) as response:
                    reply = Reply(response)
                    for chunk in response.iter_bytes():
                        reply.feed(chunk)
                pause = self._pause_after_reply(attempt, reply)
            except httpx.TransportError as error:
                pause = self._pause_after_error(attempt, error)
            if pause is None:
                break
            time.sleep(pause)
        return reply.finish(call)


class AsyncClient(Connection):
    """As `Client`, with every call awaited."""

    def _open(self) -> None:
        server, options = self._server, self._options

        def open_pool() -> httpx.AsyncClient:
            transport = (
                httpx.AsyncHTTPTransport(uds=server.socket, verify=False) if server else None
            )
            return httpx.AsyncClient(transport=transport, **options)

        self._pools = Pools(open_pool, per_loop=True)
        self._pools.own()  # now, so that no call imports a module: a fork would strand its lock
        with suppress(ImportError):  # for the same reason; the name is anyio's to change
            importlib.import_module("anyio._backends._asyncio")

    async def create(self, spec: Spec, constants: Tensors = _NONE) -> AsyncPrimitive:
        call = _calls.plain("POST", "/v1/primitives", await self._bound(spec, constants))
        return AsyncPrimitive(self, await self._send(call))

    async def primitive(self, id: str) -> AsyncPrimitive:
        call = _calls.plain("GET", _calls.path_of("primitives", id))
        return AsyncPrimitive(self, await self._send(call))

    async def execute(self, spec: Spec, inputs: Tensors = _NONE, /, **more: TensorLike) -> Result:
        return await self._send(_calls.execute(await self._bound(spec), {**inputs, **more}))

    async def upload(self, tensors: Upload) -> dict[str, StoredTensor]:
        return await self._send(_calls.upload(tensors))

    async def delete_tensor(self, tensor: StoredTensor | str) -> None:
        await self._send(_calls.plain("DELETE", _calls.path_of("tensors", tensor)))

    async def benchmark(self, spec: Spec, *, max_ms: float = 300) -> Json:
        body = {"primitive": await self._bound(spec), "max_ms": max_ms}
        return await self._send(_calls.plain("POST", "/v1/benchmark", body))

    async def compare(self, spec: Spec, *, max_ms: float = 300) -> Json:
        body = {"primitive": await self._bound(spec), "max_ms": max_ms}
        return await self._send(_calls.plain("POST", "/v1/compare", body))

    async def verify(self, spec: Spec, inputs: Tensors, *, actual: Tensors) -> Json:
        return await self._send(_calls.verify(await self._bound(spec), inputs, actual))

    async def explain(self, spec: Spec, *, asm: bool = False) -> Json:
        body = {"primitive": await self._bound(spec), "asm": asm}
        return await self._send(_calls.plain("POST", "/v1/explain", body))

    async def analyze_log(
        self, log: Log, *, progress: Callable[[int], object] | None = None
    ) -> Json:
        return await self._send(_calls.analyze_log(log, progress))

    async def info(self) -> Json:
        return await self._send(_calls.plain("GET", "/v1/info"))

    async def aclose(self) -> None:
        if pool := self._pools.close():
            await pool.aclose()
        if self._server:
            await asyncio.to_thread(self._server.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _bound(self, spec: Spec, constants: Tensors = _NONE) -> Spec:
        arrays = _calls.unstored(spec, constants)
        return _calls.bound(spec, constants, await self.upload(arrays) if arrays else {})

    async def _send(self, call: Call[T]) -> T:
        async def content() -> AsyncIterator[bytes]:
            for piece in call.content():
                yield piece

        for attempt in itertools.count():
            try:
                async with self._pools.own().stream(
                    call.method,
                    call.path,
                    content=content(),
                    headers=call.headers,
                    extensions={"trace": note_async_socket},
                ) as response:
                    reply = Reply(response)
                    async for chunk in response.aiter_bytes():
                        reply.feed(chunk)
                pause = self._pause_after_reply(attempt, reply)
            except httpx.TransportError as error:
                pause = self._pause_after_error(attempt, error)
            if pause is None:
                break
            await asyncio.sleep(pause)
        return reply.finish(call)
