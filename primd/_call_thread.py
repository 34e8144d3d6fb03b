"""A thread that works for the main one, which handles no signal while it is inside a kernel.

A `KeyboardInterrupt` can come between any two lines, and one inside `concurrent.futures` or
`threading.Event` leaves a lock held. `SimpleQueue` is safe, as it is written in C.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from primd.engine import forks

T = TypeVar("T")
_POLL_SECONDS = 0.1  # a signal that another thread receives does not wake the main one
_STOP_SECONDS = 2  # for cancelled work to end, so that the interpreter does not exit under it


class _Job(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self.is_done = [work], False
        self._outcome: list[T | BaseException] = []
        self._wake: SimpleQueue[None] = SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome.append(self._work.pop()())
        except BaseException as error:
            self._outcome.append(error)
        self.is_done = True
        self._wake.put(None)

    def wait(self, seconds: float) -> None:
        if not self.is_done:
            with suppress(Empty):
                self._wake.get(timeout=seconds)

    def result(self) -> T:
        """The job then holds no array, though the idle thread still holds the job."""
        outcome = self._outcome.pop()
        if not isinstance(outcome, BaseException):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # or a cycle through its traceback would hold the inputs


class CallThread:
    def __init__(self) -> None:
        self.after_fork()
        self._start()
        forks.register(self)

    def after_fork(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._has_ended = False

    def run(self, work: Callable[[], T], cancel: Callable[[], None]) -> T:
        """Waits for `work`. If a signal's handler raises meanwhile, calls `cancel`."""
        if sys.is_finalizing():  # no other thread runs any more
            return work()
        if self._thread is None:
            self._start()
        job = _Job(work)
        try:
            self._jobs.put(job.run)
            while not (job.is_done or self._has_ended):
                job.wait(_POLL_SECONDS)
        except BaseException:
            cancel()
            job.wait(_STOP_SECONDS)
            raise
        return job.result() if job.is_done else work()

    def stop(self) -> None:
        """The thread ends after the work that it has been given."""
        self._jobs.put(None)

    def close(self) -> None:
        self.stop()
        if self._thread:
            self._thread.join()

    def _start(self) -> None:
        thread = threading.Thread(None, self._serve, "primd-call", daemon=True)
        thread.start()
        self._thread = thread

    def _serve(self) -> None:
        for run in iter(self._jobs.get, None):
            run()
        self._has_ended = True
