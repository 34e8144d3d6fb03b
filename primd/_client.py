"""The blocking and the async client."""

from abc import ABC, abstractmethod
from typing import Self

from primd import _calls
from primd._calls import (
    NO_TENSORS,
    AsyncTransport,
    Call,
    Log,
    Options,
    Progress,
    Reply,
    Spec,
    TensorLike,
    Tensors,
    Transport,
    Upload,
)
from primd._constants import batches, with_literals, with_uploads
from primd._graph import Graph
from primd._http import AsyncHTTPTransport, HTTPTransport
from primd._results import Result, StoredTensor
from primd._value import Value
from primd.schemas.wire import Json

_BUILDERS = (Graph, Value)


class _Handle:
    def __init__(self, description: Json) -> None:
        self.description = description
        self.id: str = description["id"]

    def __repr__(self) -> str:
        return f"<primd {self.description['kind']} {self.id}>"


class Primitive(_Handle):
    """A stored primitive. Call it as `p(src=x)`, or `p({"post_op.0.src1": b}, src=x)`."""

    def __init__(self, transport: Transport, description: Json) -> None:
        super().__init__(description)
        self._transport = transport

    def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        call = _calls.execute_stored(self.id, _by_name(inputs, more))
        return _result(self._transport.handle(call))

    def delete(self) -> None:
        self._transport.handle(Call("delete", self.id))


class AsyncPrimitive(_Handle):
    """As `Primitive`, awaited."""

    def __init__(self, transport: AsyncTransport, description: Json) -> None:
        super().__init__(description)
        self._transport = transport

    async def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        call = _calls.execute_stored(self.id, _by_name(inputs, more))
        return _result(await self._transport.handle(call))

    async def delete(self) -> None:
        await self._transport.handle(Call("delete", self.id))


class _BaseClient(ABC):
    def __init__(
        self,
        url: str | None = None,
        *,
        in_process: bool = False,
        api_key: str | None = None,
        timeout: float | None = 660,  # so that the server's own deadline comes first
        retries: int | None = None,
        verbose: str = "profile",
    ) -> None:
        """With `in_process`, runs the engine in this process. Otherwise, without a `url`, starts a
        private local server, and stops it on closing.

        `api_key` defaults to PRIMD_API_KEY. `retries`, 5 by default, follow a busy server or a lost
        connection. `verbose` selects the lines that replies carry.
        """
        if in_process:
            for name, value in (("url", url), ("api_key", api_key), ("retries", retries or None)):
                if value is not None:
                    raise ValueError(f"an in-process client has no server; leave out `{name}`")
        self._open(Options(url, in_process, api_key, timeout, retries, verbose))

    @abstractmethod
    def _open(self, options: Options) -> None: ...


class Client(_BaseClient):
    """Threads and forked processes may share one."""

    _transport: Transport

    def _open(self, options: Options) -> None:
        if options.in_process:
            from primd._in_process import InProcessTransport  # which loads Numba

            self._transport = InProcessTransport(options)
        else:
            self._transport = HTTPTransport(options)

    def create(self, spec: Spec, constants: Tensors = NO_TENSORS) -> Primitive:
        """Creates and stores a primitive, with the arrays among its constants."""
        return Primitive(
            self._transport, self._send(_calls.create(self._with_constants(spec, constants)))
        )

    def primitive(self, id: str) -> Primitive:
        """A primitive that was stored earlier."""
        return Primitive(self._transport, self._send(Call("describe", id)))

    def execute(self, spec: Spec, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        """Creates and runs at once. Descriptors that `spec` leaves out are the tensors' own."""
        call = _calls.execute(self._with_constants(spec), _by_name(inputs, more))
        return _result(self._transport.handle(call))

    def upload(self, tensors: Upload) -> dict[str, StoredTensor]:
        """Stores arrays by name, or the tensors of a `.safetensors`, `.npz` or `.npy` file."""
        return _stored(self._send(_calls.upload(tensors)))

    def delete_tensor(self, tensor: StoredTensor | str) -> None:
        self._send(_calls.delete_tensor(tensor))

    def benchmark(self, spec: Spec, *, max_ms: float = 300) -> Json:
        """Times a spec on generated data."""
        return self._send(_calls.about_spec("benchmark", self._with_constants(spec), max_ms=max_ms))

    def compare(self, spec: Spec, *, max_ms: float = 300) -> Json:
        """Times a spec fused, and as the chain of separate primitives that it replaces."""
        return self._send(_calls.about_spec("compare", self._with_constants(spec), max_ms=max_ms))

    def verify(self, spec: Spec, inputs: Tensors, *, actual: Tensors) -> Json:
        """Judges your own outputs, `actual` by name, by the float64 reference."""
        return self._send(_calls.verify(self._with_constants(spec), inputs, actual))

    def explain(self, spec: Spec, *, asm: bool = False) -> Json:
        """Describes a spec and how it would run, without storing it."""
        return self._send(_calls.about_spec("explain", self._with_constants(spec), asm=asm))

    def analyze_log(self, log: Log, *, progress: Progress | None = None) -> Json:
        """Adds up a verbose log, as text or a `Path`. `progress` gets the bytes read so far."""
        return self._send(_calls.analyze_log(log, progress))

    def info(self) -> Json:
        return self._send(Call("info"))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_constants(self, spec: Spec, constants: Tensors = NO_TENSORS) -> Spec:
        if isinstance(spec, _BUILDERS):
            raise _not_a_spec()
        if not constants and "constants" not in spec:
            return spec
        spec, large = with_literals(spec, constants)
        for batch in batches(large):
            spec = with_uploads(spec, self.upload(batch))
        return spec

    def _send(self, call: Call) -> Json:
        return self._transport.handle(call)[0]


class AsyncClient(_BaseClient):
    """As `Client`, with every call awaited."""

    _transport: AsyncTransport

    def _open(self, options: Options) -> None:
        if options.in_process:
            from primd._in_process import AsyncInProcessTransport  # which loads Numba

            self._transport = AsyncInProcessTransport(options)
        else:
            self._transport = AsyncHTTPTransport(options)

    async def create(self, spec: Spec, constants: Tensors = NO_TENSORS) -> AsyncPrimitive:
        call = _calls.create(await self._with_constants(spec, constants))
        return AsyncPrimitive(self._transport, await self._send(call))

    async def primitive(self, id: str) -> AsyncPrimitive:
        return AsyncPrimitive(self._transport, await self._send(Call("describe", id)))

    async def execute(
        self, spec: Spec, inputs: Tensors = NO_TENSORS, /, **more: TensorLike
    ) -> Result:
        call = _calls.execute(await self._with_constants(spec), _by_name(inputs, more))
        return _result(await self._transport.handle(call))

    async def upload(self, tensors: Upload) -> dict[str, StoredTensor]:
        return _stored(await self._send(_calls.upload(tensors)))

    async def delete_tensor(self, tensor: StoredTensor | str) -> None:
        await self._send(_calls.delete_tensor(tensor))

    async def benchmark(self, spec: Spec, *, max_ms: float = 300) -> Json:
        spec = await self._with_constants(spec)
        return await self._send(_calls.about_spec("benchmark", spec, max_ms=max_ms))

    async def compare(self, spec: Spec, *, max_ms: float = 300) -> Json:
        spec = await self._with_constants(spec)
        return await self._send(_calls.about_spec("compare", spec, max_ms=max_ms))

    async def verify(self, spec: Spec, inputs: Tensors, *, actual: Tensors) -> Json:
        return await self._send(_calls.verify(await self._with_constants(spec), inputs, actual))

    async def explain(self, spec: Spec, *, asm: bool = False) -> Json:
        return await self._send(
            _calls.about_spec("explain", await self._with_constants(spec), asm=asm)
        )

    async def analyze_log(self, log: Log, *, progress: Progress | None = None) -> Json:
        return await self._send(_calls.analyze_log(log, progress))

    async def info(self) -> Json:
        return await self._send(Call("info"))

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _with_constants(self, spec: Spec, constants: Tensors = NO_TENSORS) -> Spec:
        if isinstance(spec, _BUILDERS):
            raise _not_a_spec()
        if not constants and "constants" not in spec:
            return spec
        spec, large = with_literals(spec, constants)
        for batch in batches(large):
            spec = with_uploads(spec, await self.upload(batch))
        return spec

    async def _send(self, call: Call) -> Json:
        return (await self._transport.handle(call))[0]


def _by_name(inputs: Tensors, more: Tensors) -> Tensors:
    if inputs is NO_TENSORS or inputs is None:
        return more
    if not hasattr(inputs, "keys"):  # which is all that `**` asks
        found = type(inputs).__name__
        raise TypeError(f"an input of type {found} has no name; pass it as in `src=x`")
    return {**inputs, **more}


def _not_a_spec() -> TypeError:
    return TypeError("a graph needs its outputs named; pass `graph.spec(y=value)`")


def _result(reply: Reply) -> Result:
    document, outputs = reply
    return Result(outputs, document["verbose"], document.get("assumed", ()))


def _stored(document: Json) -> dict[str, StoredTensor]:
    entries = document["tensors"].items()
    return {name: StoredTensor(x["id"], x["datatype"], tuple(x["shape"])) for name, x in entries}
