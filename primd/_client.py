"""The blocking and the async client."""

import asyncio
import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar

import httpx

from primd import _calls
from primd._calls import Call, Json, Log, Reply, Spec, TensorLike, Upload
from primd._embedded import EmbeddedServer
from primd._errors import Error
from primd._results import Result, StoredTensor

T = TypeVar("T")
Tensors = Mapping[str, TensorLike]
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=256)
_NONE: Tensors = MappingProxyType({})


class _Connection(ABC):
    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = 600,
        retries: int = 5,
        verbose: str = "profile",
    ) -> None:
        """Without a `url`, starts a private local server, and stops it on closing.

        `api_key` defaults to PRIMD_API_KEY. `retries` follow a busy server or a lost connection.
        `verbose` selects the lines that replies carry.
        """
        self._server = EmbeddedServer() if url is None else None
        self._url = url or "the embedded server"
        self._retries = retries
        key = api_key or os.environ.get("PRIMD_API_KEY")
        base = "http://primd" if url is None else url if "://" in url else f"http://{url}"
        self._options: dict[str, Any] = {
            "base_url": base,
            "params": {"verbose": verbose},
            "headers": {"authorization": f"Bearer {key}".encode()} if key and url else {},
            "limits": _LIMITS,
            "timeout": httpx.Timeout(timeout, connect=10),
        }
        self._open()

    @abstractmethod
    def _open(self) -> None: ...

    def _pause(self, attempt: int, outcome: httpx.Response | httpx.TransportError) -> float | None:
        """Seconds before another attempt, or None if the response stands."""
        if isinstance(outcome, httpx.Response):
            return _calls.pause_before_retry(attempt, outcome) if attempt < self._retries else None
        if self._server and (status := self._server.process.poll()) is not None:
            message = f"the embedded server ended with status {status}; see its message on stderr"
            raise Error(message, code="unreachable") from None
        if attempt >= self._retries or isinstance(
            outcome, httpx.ReadTimeout | httpx.UnsupportedProtocol
        ):
            cause = str(outcome) or type(outcome).__name__
            message = f"no answer from {self._url} ({cause}); check that `primd serve` runs there"
            raise Error(message, code="unreachable") from outcome
        return _calls.pause_before_retry(attempt, None)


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


class Client(_Connection):
    """A connection to a primd server. Threads may share one."""

    def _open(self) -> None:
        server = self._server
        transport = httpx.HTTPTransport(uds=server.socket, verify=False) if server else None
        self._http = httpx.Client(transport=transport, **self._options)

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
        self._http.close()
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
                with self._http.stream(
                    call.method, call.path, content=call.content(), headers=call.headers
                ) as response:
                    reply = Reply(response)
                    for chunk in response.iter_bytes():
                        reply.feed(chunk)
                pause = self._pause(attempt, response)
            except httpx.TransportError as error:
                pause = self._pause(attempt, error)
            if pause is None:
                break
            time.sleep(pause)
        return reply.finish(call)


class AsyncClient(_Connection):
    """As `Client`, with every call awaited."""

    def _open(self) -> None:
        server = self._server
        transport = httpx.AsyncHTTPTransport(uds=server.socket, verify=False) if server else None
        self._http = httpx.AsyncClient(transport=transport, **self._options)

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
        await self._http.aclose()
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
                async with self._http.stream(
                    call.method, call.path, content=content(), headers=call.headers
                ) as response:
                    reply = Reply(response)
                    async for chunk in response.aiter_bytes():
                        reply.feed(chunk)
                pause = self._pause(attempt, response)
            except httpx.TransportError as error:
                pause = self._pause(attempt, error)
            if pause is None:
                break
            await asyncio.sleep(pause)
        return reply.finish(call)
