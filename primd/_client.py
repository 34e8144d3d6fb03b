"""The blocking and the async client."""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from primd import _calls
from primd._calls import (
    NO_TENSORS,
    AsyncTransport,
    Call,
    Log,
    Options,
    Progress,
    Spec,
    TensorLike,
    Tensors,
    Transport,
    Upload,
    by_name,
)
from primd._constants import split_for_model, upload_groups, with_literals, with_uploads
from primd._errors import from_refusal
from primd._graph import Graph
from primd._handles import AsyncModel, AsyncPrimitive, Model, Primitive
from primd._http import AsyncHTTPTransport, HTTPTransport
from primd._results import Result, StoredTensor, result_of
from primd._value import Value
from primd.schemas.errors import Refusal
from primd.schemas.names import check_name
from primd.schemas.wire import Json

ModelSource = str | os.PathLike[str] | Spec
_BUILDERS = (Graph, Value)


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
        call = _calls.execute(self._with_constants(spec), by_name(inputs, more))
        return result_of(self._transport.handle(call))

    def load(
        self,
        name: str,
        source: ModelSource,
        constants: Tensors = NO_TENSORS,
        *,
        exact: bool = False,
        max_batch: int | None = None,
        progress: Progress | None = None,
    ) -> Model:
        """Stores an ONNX file or a spec as the model's next version, and returns that version.

        `exact` keeps an ONNX file's convolutions direct. With `max_batch`, a server runs calls that
        wait together as one, up to that many rows. `progress` gets the bytes sent so far.
        """
        description = self._send(_load_call(name, source, constants, exact, max_batch, progress))
        return Model(self._transport, description, is_pinned=True)

    def model(self, name: str, version: int | None = None) -> Model:
        """Without a `version`, each call runs the one that is then the latest."""
        description = self._send(_calls.about_model("describe_model", name, version))
        return Model(self._transport, description, is_pinned=version is not None)

    def models(self) -> list[Json]:
        """A description of each model's latest version."""
        pages = [self._send(_calls.list_models(""))]
        while after := pages[-1]["next"]:
            pages.append(self._send(_calls.list_models(after)))
        return [item for page in pages for item in page["items"]]

    def delete_model(self, name: str, version: int | None = None) -> None:
        """One version, or else all."""
        self._send(_calls.about_model("delete_model", name, version))

    def upload(self, tensors: Upload, *, keep_dtypes: bool = False) -> dict[str, StoredTensor]:
        """Stores arrays by name, or the tensors of a `.safetensors`, `.npz` or `.npy` file.

        float64, int64 and bool are narrowed, unless `keep_dtypes`.
        """
        return _stored(self._send(_calls.upload(tensors, keep_dtypes)))

    def delete_tensor(self, tensor: StoredTensor | str) -> None:
        self._send(_calls.delete_tensor(tensor))

    def benchmark(self, spec: Spec, *, max_ms: float = 300, by_step: bool = False) -> Json:
        """Times a spec on generated data. `by_step` adds the time of each of a graph's steps."""
        spec = self._with_constants(spec)
        return self._send(_calls.about_spec("benchmark", spec, max_ms=max_ms, by_step=by_step))

    def compare(self, spec: Spec, *, max_ms: float = 300) -> Json:
        """Times a spec fused, and as the chain of separate primitives that it replaces."""
        return self._send(_calls.about_spec("compare", self._with_constants(spec), max_ms=max_ms))

    def verify(self, spec: Spec, inputs: Tensors, *, actual: Tensors) -> Json:
        """Judges your own outputs, `actual` by name, by the float64 reference."""
        return self._send(_calls.verify(self._with_constants(spec), inputs, actual))

    def explain(
        self, spec: Spec, *, asm: bool = False, isa: str | None = None, sweep_masks: bool = False
    ) -> Json:
        """Describes a spec and how it would run, here or on an `isa`, without storing it."""
        options = {"asm": asm, "isa": isa, "sweep_masks": sweep_masks}
        return self._send(_calls.about_spec("explain", self._with_constants(spec), **options))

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
        for group, keep_dtypes in upload_groups(spec, large):
            spec = with_uploads(spec, self.upload(group, keep_dtypes=keep_dtypes))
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
        call = _calls.execute(await self._with_constants(spec), by_name(inputs, more))
        return result_of(await self._transport.handle(call))

    async def load(
        self,
        name: str,
        source: ModelSource,
        constants: Tensors = NO_TENSORS,
        *,
        exact: bool = False,
        max_batch: int | None = None,
        progress: Progress | None = None,
    ) -> AsyncModel:
        description = await self._send(
            _load_call(name, source, constants, exact, max_batch, progress)
        )
        return AsyncModel(self._transport, description, is_pinned=True)

    async def model(self, name: str, version: int | None = None) -> AsyncModel:
        description = await self._send(_calls.about_model("describe_model", name, version))
        return AsyncModel(self._transport, description, is_pinned=version is not None)

    async def models(self) -> list[Json]:
        pages = [await self._send(_calls.list_models(""))]
        while after := pages[-1]["next"]:
            pages.append(await self._send(_calls.list_models(after)))
        return [item for page in pages for item in page["items"]]

    async def delete_model(self, name: str, version: int | None = None) -> None:
        await self._send(_calls.about_model("delete_model", name, version))

    async def upload(
        self, tensors: Upload, *, keep_dtypes: bool = False
    ) -> dict[str, StoredTensor]:
        return _stored(await self._send(_calls.upload(tensors, keep_dtypes)))

    async def delete_tensor(self, tensor: StoredTensor | str) -> None:
        await self._send(_calls.delete_tensor(tensor))

    async def benchmark(self, spec: Spec, *, max_ms: float = 300, by_step: bool = False) -> Json:
        spec = await self._with_constants(spec)
        return await self._send(
            _calls.about_spec("benchmark", spec, max_ms=max_ms, by_step=by_step)
        )

    async def compare(self, spec: Spec, *, max_ms: float = 300) -> Json:
        spec = await self._with_constants(spec)
        return await self._send(_calls.about_spec("compare", spec, max_ms=max_ms))

    async def verify(self, spec: Spec, inputs: Tensors, *, actual: Tensors) -> Json:
        return await self._send(_calls.verify(await self._with_constants(spec), inputs, actual))

    async def explain(
        self, spec: Spec, *, asm: bool = False, isa: str | None = None, sweep_masks: bool = False
    ) -> Json:
        spec = await self._with_constants(spec)
        options = {"asm": asm, "isa": isa, "sweep_masks": sweep_masks}
        return await self._send(_calls.about_spec("explain", spec, **options))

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
        for group, keep_dtypes in upload_groups(spec, large):
            spec = with_uploads(spec, await self.upload(group, keep_dtypes=keep_dtypes))
        return spec

    async def _send(self, call: Call) -> Json:
        return (await self._transport.handle(call))[0]


def _load_call(
    name: str,
    source: ModelSource,
    constants: Tensors,
    exact: bool,
    max_batch: int | None,
    progress: Progress | None,
) -> Call:
    try:
        check_name(name)  # here, as a name such as ".." would change the URL's route
    except Refusal as refusal:
        raise from_refusal(refusal) from None
    if isinstance(source, _BUILDERS):
        raise _not_a_spec()
    options = _calls.load_options(exact, None if max_batch is None else operator.index(max_batch))
    if isinstance(source, Mapping):
        return _calls.load_spec(name, *split_for_model(source, constants), options)
    if constants or not isinstance(source, str | os.PathLike):
        raise TypeError("a model is the path of an .onnx file, or a spec with its constants")
    return _calls.load_onnx(name, Path(os.path.expanduser(source)), options, progress)


def _not_a_spec() -> TypeError:
    return TypeError("a graph needs its outputs named; pass `graph.spec(y=value)`")


def _stored(document: Json) -> dict[str, StoredTensor]:
    entries = document["tensors"].items()
    return {name: StoredTensor(x["id"], x["datatype"], tuple(x["shape"])) for name, x in entries}
