"""The transports whose engine is in the caller's process. Importing this loads Numba."""

import asyncio
import math
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from primd._call_thread import CallThread
from primd._calls import Call, Options, Reply
from primd._errors import Error, closed, from_refusal
from primd._operations import Operations, Work
from primd.engine import forks
from primd.engine.cancellation import Cancellation, Cancelled
from primd.engine.deadlines import Deadlines
from primd.schemas.errors import Refusal, TimedOut, out_of_memory, timed_out
from primd.service.settings import settings_from_environment

T = TypeVar("T")
_ASYNC_THREADS = 32  # enough that short calls seldom queue behind long ones
_LONG_NS = 50_000_000  # Ctrl-C can wait for shorter work, which a change of thread would slow


class _BaseTransport:
    def __init__(self, options: Options) -> None:
        try:
            self._settings = settings_from_environment()
        except Refusal as refusal:
            raise Error(refusal.message, code="unreachable") from None
        # As a server reads `?verbose=`: 0, 1 and 2 may be numbers, and nothing means the default.
        self._verbose = "profile" if options.verbose in (None, "") else str(options.verbose)
        self._timeout = math.inf if options.timeout is None else options.timeout
        self._deadlines = Deadlines(min(self._timeout, self._settings.max_call_seconds))
        weakref.finalize(self, self._deadlines.stop).atexit = False  # exit handlers may yet call
        self._operations: Operations | None = None
        self._closed = False
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._opening = threading.Lock()

    def _open(self) -> Operations:
        with self._opening:
            if self._closed:
                raise closed()
            if self._operations is None:
                try:
                    self._operations = Operations(self._settings, self._verbose)
                except (ValueError, OSError, RuntimeError, Refusal) as error:
                    raise Error(f"the engine cannot start: {error}", code="unreachable") from error
            return self._operations

    def _finish(self, work: Work, cancellation: Cancellation) -> Reply:
        try:
            return self._deadlines.run(work.run, cancellation)
        except (Refusal, MemoryError, Cancelled) as error:
            raise self._translated(error) from None

    def _translated(self, error: Refusal | MemoryError | Cancelled) -> Exception:
        if not isinstance(error, Cancelled):
            return from_refusal(error if isinstance(error, Refusal) else out_of_memory())
        if self._closed:
            return closed()
        if self._timeout < self._settings.max_call_seconds:
            message = f"the call was stopped after {self._timeout} s; raise the client's `timeout`"
            return Error("; ".join([message, *error.args]), code="unreachable")
        message = timed_out(self._settings.max_call_seconds).message
        return from_refusal(TimedOut("; ".join([message, *error.args])))

    def _close(self, end_threads: Callable[[], None]) -> None:
        """Calls that are still running stop at their next checkpoint."""
        self._closed = True
        self._deadlines.close()
        end_threads()
        with self._opening:
            operations, self._operations = self._operations, None
        if operations:
            operations.close()


class InProcessTransport(_BaseTransport):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._open()
        self._call_thread = CallThread()
        weakref.finalize(self, self._call_thread.stop).atexit = False

    def handle(self, call: Call) -> Reply:
        try:
            outcome = (self._operations or self._open()).start(call)
        except (Refusal, MemoryError) as error:
            raise self._translated(error) from None
        if not isinstance(outcome, Work):
            return outcome
        is_long = outcome.nanoseconds > _LONG_NS and call.operation != "analyze_log"  # no kernel
        cancellation = Cancellation()
        if is_long and threading.current_thread() is threading.main_thread():  # for Ctrl-C
            finish = partial(self._finish, outcome, cancellation)
            return self._call_thread.run(finish, cancellation.cancel)
        return self._finish(outcome, cancellation)

    def close(self) -> None:
        self._close(self._call_thread.close)


class AsyncInProcessTransport(_BaseTransport):
    """All but the quickest work runs on its own threads. So does starting the engine."""

    def after_fork(self) -> None:
        super().after_fork()
        self._threads = ThreadPoolExecutor(_ASYNC_THREADS, "primd-call")

    async def handle(self, call: Call) -> Reply:
        if (operations := self._operations) is None:
            opening = self._submit(self._open)
            operations = await asyncio.wrap_future(opening)
        if progress := call.progress:  # on the caller's thread, as over HTTP
            loop = asyncio.get_running_loop()
            call = replace(call, progress=lambda size: loop.call_soon_threadsafe(progress, size))
        try:
            outcome = operations.start(call)
        except (Refusal, MemoryError) as error:
            raise self._translated(error) from None
        if not isinstance(outcome, Work):
            await asyncio.sleep(0)  # or a loop of quick calls would starve every other task
            return outcome
        cancellation = Cancellation()
        try:
            return await asyncio.wrap_future(
                self._submit(partial(self._finish, outcome, cancellation))
            )
        finally:
            cancellation.cancel()  # which stops the work of a task that was cancelled

    async def aclose(self) -> None:
        # Not on the loop's own executor, whose thread would stay behind.
        with ThreadPoolExecutor(1, "primd-close") as thread:
            await asyncio.wrap_future(thread.submit(self._close, self._threads.shutdown))

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        if self._closed:
            raise closed()
        return self._threads.submit(function)
