"""The transports whose engine is in the caller's process."""

import asyncio
import math
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from pydantic import ValidationError

from primd._calls import Call, Reply
from primd._errors import Error, closed, from_refusal
from primd.engine import forks
from primd.engine.cancellation import Cancellation, Cancelled
from primd.engine.deadlines import Deadlines
from primd.schemas.errors import Refusal, out_of_memory, timed_out
from primd.service.settings import Settings, first_fault

if TYPE_CHECKING:
    from primd._operations import Operations, Work

_ASYNC_THREADS = 32  # enough that short calls seldom queue behind long ones
_importing = threading.RLock()


def _wait_for_imports() -> None:
    """A child cannot finish an import that another thread of its parent began."""
    if _importing.acquire(timeout=30):  # bounded, as other fork handlers hold locks by now
        _importing.release()


os.register_at_fork(before=_wait_for_imports)


class _BaseTransport:
    def __init__(self, timeout: float | None, verbose: str) -> None:
        try:
            self._settings = Settings()  # type: ignore[call-arg]
        except ValidationError as error:
            name, fault = first_fault(error)
            raise Error(f"PRIMD_{name.upper()}: {fault}", code="unreachable") from None
        self._verbose, self._timeout = verbose, math.inf if timeout is None else timeout
        self._deadlines = Deadlines(min(self._timeout, self._settings.max_call_seconds))
        weakref.finalize(self, self._deadlines.stop)
        self._operations: Operations | None = None
        self._closed = False
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._opening = threading.Lock()

    def _open(self) -> "Operations":
        with self._opening:
            if self._closed:
                raise closed()
            if self._operations is None:
                with _importing:
                    from primd._operations import Operations
                try:
                    self._operations = Operations(self._settings, self._verbose)
                except (ValueError, OSError, Refusal) as error:
                    raise Error(f"the engine cannot start: {error}", code="unreachable") from error
            return self._operations

    def _finish(self, work: "Work", cancellation: Cancellation) -> Reply:
        try:
            return self._deadlines.run(work, cancellation)
        except (Refusal, MemoryError, Cancelled) as error:
            raise self._translated(error) from None

    def _translated(self, error: Refusal | MemoryError | Cancelled) -> Exception:
        if not isinstance(error, Cancelled):
            return from_refusal(error if isinstance(error, Refusal) else out_of_memory())
        if self._closed:
            return closed()
        if self._timeout < self._settings.max_call_seconds:
            message = f"the call was stopped after {self._timeout} s; raise the client's `timeout`"
            return Error(message, code="unreachable")
        return from_refusal(timed_out(self._settings.max_call_seconds))

    def _close(self) -> None:
        """Calls that are still running stop at their next checkpoint."""
        self._closed = True
        self._deadlines.close()
        with self._opening:
            operations, self._operations = self._operations, None
        if operations:
            operations.close()


class InProcessTransport(_BaseTransport):
    def __init__(self, timeout: float | None, verbose: str) -> None:
        super().__init__(timeout, verbose)
        self._open()

    def handle(self, call: Call) -> Reply:
        try:
            reply = (self._operations or self._open()).start(call)
        except (Refusal, MemoryError) as error:
            raise self._translated(error) from None
        return reply if isinstance(reply, tuple) else self._finish(reply, Cancellation())

    def close(self) -> None:
        self._close()


class AsyncInProcessTransport(_BaseTransport):
    """All but the quickest work runs on its own threads. So does starting the engine."""

    def after_fork(self) -> None:
        super().after_fork()
        self._threads = ThreadPoolExecutor(_ASYNC_THREADS, "primd-call")

    async def handle(self, call: Call) -> Reply:
        if self._closed:
            raise closed()
        if (operations := self._operations) is None:
            opening = self._threads.submit(self._open)
            operations = await asyncio.wrap_future(opening)
        try:
            reply = operations.start(call)
        except (Refusal, MemoryError) as error:
            raise self._translated(error) from None
        if isinstance(reply, tuple):
            await asyncio.sleep(0)  # or a loop of quick calls would starve every other task
            return reply
        if self._closed:
            raise closed()
        cancellation = Cancellation()
        try:
            return await asyncio.wrap_future(
                self._threads.submit(self._finish, reply, cancellation)
            )
        finally:
            cancellation.cancel()  # which stops the work of a task that was cancelled

    async def aclose(self) -> None:
        def close() -> None:
            self._close()
            self._threads.shutdown()

        # Not on the loop's own executor, whose thread would stay behind.
        with ThreadPoolExecutor(1, "primd-close") as thread:
            await asyncio.wrap_future(thread.submit(close))
