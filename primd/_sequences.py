"""Calls that share a graph's state."""

import asyncio
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from primd._calls import (
    NO_TENSORS,
    AsyncTransport,
    Call,
    Reply,
    TensorLike,
    Tensors,
    Transport,
    by_name,
)
from primd._errors import Error
from primd._results import Result, result_of
from primd.schemas.sequences import SequenceCall


class _BaseSequence:
    def __init__(self, call_of: Callable[[Tensors], Call], ending: Call) -> None:
        self.id = secrets.token_hex(16)
        self._call_of, self._ending = call_of, ending
        self._step, self._was_called, self._is_closed = 0, False, False

    def _next_call(self, inputs: Tensors, more: Tensors) -> Call:
        """One that fails does not count, so calling again with the same inputs is a retry."""
        if self._is_closed:
            raise Error("the sequence is closed; begin another", 404, "not_found")
        call, self._was_called = self._call_of(by_name(inputs, more)), True
        call.sequence = SequenceCall(self.id, start=not self._step, step=self._step)
        return call

    def _result(self, reply: Reply) -> Result:
        self._step += 1
        return result_of(reply)

    def _last_call(self) -> Call | None:
        is_open, self._is_closed = self._was_called and not self._is_closed, True
        self._ending.sequence = SequenceCall(self.id)
        return self._ending if is_open else None


class Sequence(_BaseSequence):
    """Call it as its model. The state begins as zeros, and is freed on closing."""

    def __init__(
        self, transport: Transport, call_of: Callable[[Tensors], Call], ending: Call
    ) -> None:
        super().__init__(call_of, ending)
        self._transport, self._lock = transport, threading.Lock()

    def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        with self._lock:
            return self._result(self._transport.handle(self._next_call(inputs, more)))

    def close(self) -> None:
        with self._lock, suppress(Error):  # it has ended, or will once it is idle
            if call := self._last_call():
                self._transport.handle(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSequence(_BaseSequence):
    """As `Sequence`, awaited."""

    def __init__(
        self, transport: AsyncTransport, call_of: Callable[[Tensors], Call], ending: Call
    ) -> None:
        super().__init__(call_of, ending)
        self._transport, self._lock = transport, asyncio.Lock()

    async def __call__(self, inputs: Tensors = NO_TENSORS, /, **more: TensorLike) -> Result:
        async with self._lock:
            return self._result(await self._transport.handle(self._next_call(inputs, more)))

    async def aclose(self) -> None:
        async with self._lock:
            with suppress(Error):
                if call := self._last_call():
                    await self._transport.handle(call)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
