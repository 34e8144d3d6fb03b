"""What a client returns for a stored primitive or a model: something to call."""

from primd import _calls
from primd._arrays import check_before_packing
from primd._calls import NO_TENSORS, AsyncTransport, Call, TensorLike, Tensors, Transport, by_name
from primd._results import Result, result_of
from primd._sequences import AsyncSequence, Sequence
from primd.schemas.wire import Json


class _Handle:
    def __init__(self, description: Json) -> None:
        self.description = description

    def _descriptor(self, name: str) -> Json:
        tensors = (*self.description["inputs"], *self.description["outputs"])
        return next((x.get("md", {}) for x in tensors if x["name"] == name), {})


class _PrimitiveHandle(_Handle):
    def __init__(self, description: Json) -> None:
        super().__init__(description)
        self.id: str = description["id"]

    def __repr__(self) -> str:
        return f"<primd {self.description['kind']} {self.id}>"

    def _call(self, inputs: Tensors) -> Call:
        check_before_packing(inputs, self._descriptor)
        return _calls.execute_stored(self.id, inputs)

    def _ending(self) -> Call:
        return Call("end_sequence", self.id)


class Primitive(_PrimitiveHandle):
    """A stored primitive. Call it as `p(src=x)`, or `p({"post_op.0.src1": b}, src=x)`."""

    def __init__(self, transport: Transport, description: Json) -> None:
        super().__init__(description)
        self._transport = transport

    def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        call = self._call(by_name(inputs, more))
        return result_of(self._transport.handle(call))

    def sequence(self) -> Sequence:
        """For a graph with state: `with model.sequence() as s: s(x=x)`."""
        return Sequence(self._transport, self._call, self._ending())

    def delete(self) -> None:
        self._transport.handle(Call("delete", self.id))


class AsyncPrimitive(_PrimitiveHandle):
    """As `Primitive`, awaited."""

    def __init__(self, transport: AsyncTransport, description: Json) -> None:
        super().__init__(description)
        self._transport = transport

    async def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        call = self._call(by_name(inputs, more))
        return result_of(await self._transport.handle(call))

    def sequence(self) -> AsyncSequence:
        return AsyncSequence(self._transport, self._call, self._ending())

    async def delete(self) -> None:
        await self._transport.handle(Call("delete", self.id))


class _ModelHandle(_Handle):
    def __init__(self, description: Json, *, is_pinned: bool) -> None:
        """Unless it is pinned to the version described, it means the latest at each call."""
        super().__init__(description)
        self.name: str = description["name"]
        self.version: int = description["version"]
        self._pinned = str(self.version) if is_pinned else None

    def __repr__(self) -> str:
        return f"<primd model {self.name}, version {self._pinned or 'latest'}>"

    def _call(self, inputs: Tensors) -> Call:
        check_before_packing(inputs, self._descriptor)
        return _calls.execute_model(self.name, self._pinned, inputs)

    def _ending(self) -> Call:
        return Call("end_model_sequence", self.name)


class Model(_ModelHandle):
    """A stored model. Call it as `m(input_ids=x)`, or `m({"input.1": x})`."""

    def __init__(self, transport: Transport, description: Json, *, is_pinned: bool) -> None:
        super().__init__(description, is_pinned=is_pinned)
        self._transport = transport

    def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        call = self._call(by_name(inputs, more))
        return result_of(self._transport.handle(call))

    def sequence(self) -> Sequence:
        """For a graph with state: `with model.sequence() as s: s(x=x)`."""
        return Sequence(self._transport, self._call, self._ending())

    def delete(self) -> None:
        """Its version; or all of them, if it means the latest."""
        self._transport.handle(Call("delete_model", self.name, version=self._pinned))


class AsyncModel(_ModelHandle):
    """As `Model`, awaited."""

    def __init__(self, transport: AsyncTransport, description: Json, *, is_pinned: bool) -> None:
        super().__init__(description, is_pinned=is_pinned)
        self._transport = transport

    async def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        call = self._call(by_name(inputs, more))
        return result_of(await self._transport.handle(call))

    def sequence(self) -> AsyncSequence:
        return AsyncSequence(self._transport, self._call, self._ending())

    async def delete(self) -> None:
        await self._transport.handle(Call("delete_model", self.name, version=self._pinned))
